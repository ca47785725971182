//! Slow, lossy and filtered links.
