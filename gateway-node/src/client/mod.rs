//! The API's client side, as the commands and adapters use it.

mod connect;

use connectrpc::client::ClientConfig;

pub use connect::{NotRunning, Remote, Transport, connect, connect_local};

use crate::proto::BoundaryServiceClient;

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
}
