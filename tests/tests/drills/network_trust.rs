//! Which keys and certificates are trusted.
