//! Opens the byte stream to a device: a serial port, or TCP.

use std::time::Duration;

use anyhow::{Context, Result};
use bsfg_zone::config::Device;
use tokio::net::TcpStream;
use tokio_serial::{SerialPortBuilderExt, SerialStream};
use tokio_util::either::Either;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Line = Either<SerialStream, TcpStream>;

pub fn transport(device: &Device) -> &'static str {
    if device.serial.is_some() {
        "serial"
    } else {
        "tcp"
    }
}

pub async fn open(device: &Device) -> Result<Line> {
    if let Some(path) = &device.serial {
        // 8N1 with no flow control, and locked against a second user.
        let settings = tokio_serial::new(path.to_string_lossy(), device.baud);
        let port = tokio::task::spawn_blocking(|| settings.open_native_async()).await?;
        return port
            .map(Either::Left)
            .with_context(|| format!("cannot open {}", path.display()));
    }
    let address = device.dial.as_deref().unwrap_or_default();
    let dial = async {
        let socket = tokio::time::timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await??;
        socket.set_nodelay(true).map(|()| Either::Right(socket))
    };
    dial.await
        .with_context(|| format!("cannot reach {address}"))
}
