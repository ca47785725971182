//! The API over HTTP/1.1, where a call is a plain POST and each one in flight has a connection.

use std::cell::RefCell;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bsfg_base::os::socket;
use buffa::Message;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

pub const APPEND_FACT: &str = "/bsfg.v1.BoundaryService/AppendFact";
pub const FETCH_FACTS: &str = "/bsfg.v1.BoundaryService/FetchFacts";

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Polled by the call itself, which saves waking a task.
    driver: http1::Connection<TokioIo<UnixStream>, Full<Bytes>>,
}

/// The idle connections to one gateway.
#[derive(Default)]
pub struct Connections(RefCell<Vec<Connection>>);

impl Connections {
    /// Gives the reply, in protobuf.
    pub async fn post(&self, dir: &Path, path: &'static str, call: &impl Message) -> Result<Bytes> {
        let idle = self.0.borrow_mut().pop();
        let Connection {
            mut sender,
            mut driver,
        } = match idle {
            Some(idle) => idle,
            None => {
                let stream = TokioIo::new(socket::connect(dir).await?);
                let (sender, driver) = http1::handshake(stream).await?;
                Connection { sender, driver }
            }
        };
        let request = Request::post(hyper::Uri::from_static(path))
            .header(HOST, HeaderValue::from_static("localhost"))
            .header(CONTENT_TYPE, HeaderValue::from_static("application/proto"))
            .body(Full::from(call.encode_to_vec()))?;
        let exchange = async {
            sender.ready().await?;
            let response = sender.send_request(request).await?;
            let status = response.status();
            let reply = response.collect().await?.to_bytes();
            ensure!(status.is_success(), "{status}: {reply:?}");
            Ok(reply)
        };
        let reply = tokio::select! {
            biased;
            reply = exchange => reply?,
            _ = &mut driver => bail!("the connection to the gateway was lost"),
        };
        self.0.borrow_mut().push(Connection { sender, driver });
        Ok(reply)
    }
}
