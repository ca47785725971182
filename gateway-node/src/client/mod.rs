//! The API's client side, as the commands and adapters use it.

mod batch;
mod connect;
mod lines;

use connectrpc::ConnectError;
use connectrpc::client::ClientConfig;

pub use batch::{Appended, Batch};
pub use connect::{NotRunning, Remote, Transport, connect, connect_local};
pub use lines::LineWriter;

use crate::proto::{BoundaryServiceClient, GapView, OperatorServiceClient};

/// One connection to a gateway. Clones share it; once it breaks, connect again.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    config: ClientConfig,
}

impl Client {
    pub fn boundary(&self) -> BoundaryServiceClient<Transport> {
        BoundaryServiceClient::new(self.transport.clone(), self.config.clone())
    }

    pub fn operator(&self) -> OperatorServiceClient<Transport> {
        OperatorServiceClient::new(self.transport.clone(), self.config.clone())
    }
}

/// An error and its causes in one line. A refusal is named by our code, not by Connect's.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(ConnectError {
            message: Some(message),
            ..
        }) = cause.downcast_ref()
        {
            parts.push(message.clone());
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

pub fn describe_gap(gap: &GapView<'_>) -> String {
    format!(
        "gap: offsets {} to {} are gone ({})",
        gap.first_offset, gap.last_offset, gap.reason
    )
}
