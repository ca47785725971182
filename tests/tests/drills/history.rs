//! Restored, wiped and cloned zones.
