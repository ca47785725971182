//! No gateway runs on Windows, so no folder has a socket.

use std::io;
use std::path::Path;

use tokio::net::TcpStream;

pub async fn connect(_: &Path) -> io::Result<TcpStream> {
    let why = "the gateway does not run on Windows; reach one with --remote and --credentials";
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}
