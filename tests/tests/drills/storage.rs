//! Damaged, full and failing storage.
