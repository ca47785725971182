//! Limits on connections and frames.
