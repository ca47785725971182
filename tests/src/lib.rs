//! Support for the drills and the benchmark.
