//! The API's client side, as the commands and adapters use it.

mod batch;
mod connect;
mod lines;
mod remote;

pub use batch::{Appended, Batch};
pub use bsfg_proto as proto;
use bsfg_proto::{BoundaryServiceClient, GapView, OperatorServiceClient, TraceRequest};
pub use connect::{NotRunning, Remote, Transport, connect, connect_local};
use connectrpc::ConnectError;
use connectrpc::client::{CallOptions, ClientConfig};
pub use lines::LineWriter;
pub use remote::dial_api;

/// Room for the largest trace, whose JSON is several times the size of its facts.
const TRACE_BYTES_MAX: usize = 1 << 30;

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

    /// Asks a gateway for a trace, as JSON.
    pub async fn trace(&self, request: TraceRequest) -> anyhow::Result<String> {
        let options = CallOptions::default().with_max_message_size(TRACE_BYTES_MAX);
        let response = self.operator().trace_with_options(request, options).await?;
        Ok(response.view().trace_json.to_owned())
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
