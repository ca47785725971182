//! Files that travel with facts.
