//! A PostgreSQL server of our own, on loopback.
