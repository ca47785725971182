//! The messages, servers and clients of package `bsfg.v1`, generated from `proto/`.

pub mod facts;
mod refusal;

mod generated {
    connectrpc::include_generated!();
}

pub use generated::bsfg::v1::*;
