//! Edge nodes against a real gateway.
