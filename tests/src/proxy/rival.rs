//! Somebody else's download through a proxy's queue: a QUIC stream under quinn's CUBIC.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use quinn::congestion::CubicConfig;
use quinn::{ClientConfig, Endpoint, ServerConfig, TransportConfig};
use rustls::RootCertStore;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::task::JoinSet;

use super::Proxy;
use crate::harness::free_address;

const NAME: &str = "rival";
/// Large enough that only congestion limits the flow.
const WINDOW_BYTES: u32 = 8 << 20;
static LOAD: [u8; 1 << 16] = [0; 1 << 16];

/// Sends towards the dialler until it is dropped.
pub struct Rival {
    /// Counts this flow's traffic alone.
    pub proxy: Proxy,
    ends: JoinSet<Result<()>>,
}

impl Rival {
    pub async fn start(beside: &Proxy) -> Result<Self> {
        let mut transport = TransportConfig::default();
        transport
            .congestion_controller_factory(Arc::new(CubicConfig::default()))
            .stream_receive_window(WINDOW_BYTES.into());
        let transport = Arc::new(transport);
        let own = rcgen::generate_simple_self_signed([NAME.into()])?;
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
        let mut server = ServerConfig::with_single_cert(vec![own.cert.der().clone()], key.into())?;
        server.transport_config(transport.clone());
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone())?;
        let mut client = ClientConfig::with_root_certificates(Arc::new(roots))?;
        client.transport_config(transport);

        let listener = Endpoint::server(server, free_address())?;
        let proxy = beside.beside(listener.local_addr()?);
        let dialling =
            Endpoint::client(free_address())?.connect_with(client, proxy.address(), NAME)?;
        let sender = listener.accept().await.context("closed")?.await?;
        let receiver = dialling.await?;

        let mut ends = JoinSet::new();
        ends.spawn(async move {
            let mut stream = sender.open_uni().await?;
            loop {
                stream.write_chunk(Bytes::from_static(&LOAD)).await?;
            }
        });
        ends.spawn(async move {
            let mut stream = receiver.accept_uni().await?;
            while stream.read_chunk(usize::MAX, false).await?.is_some() {}
            Ok(())
        });
        Ok(Self { proxy, ends })
    }

    /// Fails if the flow has broken off.
    pub fn stop(mut self) -> Result<()> {
        self.ends.try_join_next().unwrap_or(Ok(Ok(())))?
    }
}
