//! Status, traces, metrics and the console.
