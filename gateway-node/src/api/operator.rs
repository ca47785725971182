//! `OperatorService`: status, look-ups and repairs.
