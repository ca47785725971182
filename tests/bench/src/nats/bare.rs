//! Publishing straight to a socket, as [`crate::http1`] calls BSFG: no task of the client's own, and
//! a connection for each call in flight.

use std::cell::RefCell;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::STREAM;
use crate::facts::Fact;

/// The idle connections to one server.
#[derive(Default)]
pub struct Connections(RefCell<Vec<Connection>>);

impl Connections {
    /// Gives JetStream's acknowledgement.
    pub async fn publish(&self, address: SocketAddr, fact: &Fact) -> Result<String> {
        let idle = self.0.borrow_mut().pop();
        let mut connection = match idle {
            Some(idle) => idle,
            None => Connection::open(address).await?,
        };
        let reply = connection.publish(fact).await?;
        self.0.borrow_mut().push(connection);
        Ok(reply)
    }
}

struct Connection {
    socket: BufReader<TcpStream>,
    inbox: String,
}

impl Connection {
    async fn open(address: SocketAddr) -> Result<Self> {
        let mut socket = BufReader::new(TcpStream::connect(address).await?);
        socket.get_ref().set_nodelay(true)?;
        let inbox = format!("inbox.{}", socket.get_ref().local_addr()?.port());
        let options = r#"{"verbose":false,"headers":true}"#;
        let hello = format!("CONNECT {options}\r\nSUB {inbox} 1\r\n");
        socket.write_all(hello.as_bytes()).await?;
        Ok(Self { socket, inbox })
    }

    async fn publish(&mut self, fact: &Fact) -> Result<String> {
        let headers = format!("NATS/1.0\r\nNats-Msg-Id: {}\r\n\r\n", fact.id());
        let (inbox, object) = (&self.inbox, fact.object());
        let (head, all) = (headers.len(), headers.len() + object.len());
        let message = format!("HPUB {STREAM} {inbox} {head} {all}\r\n{headers}{object}\r\n");
        self.socket.write_all(message.as_bytes()).await?;
        loop {
            let line = self.line().await?;
            match line.split_whitespace().next() {
                Some("MSG") => return self.line().await,
                Some("PING") => self.socket.write_all(b"PONG\r\n").await?,
                verb => ensure!(verb == Some("INFO"), "NATS said {line:?}"),
            }
        }
    }

    async fn line(&mut self) -> Result<String> {
        let line = (&mut self.socket).lines().next_line().await?;
        line.context("disconnected")
    }
}
