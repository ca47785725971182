//! Shaping proxies.
