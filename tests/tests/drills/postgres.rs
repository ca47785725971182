//! Zones kept in PostgreSQL.
