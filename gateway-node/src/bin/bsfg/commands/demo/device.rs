//! The demo's device: the edge node itself, on a thread, with a file for its flash.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream as BlockingStream;

use anyhow::{Context, Result};
use bsfg_edge::linux::{self, InstrumentLine, Line, Options};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::zone::Zone;

pub const NAME: &str = "scale-1";

pub struct Device {
    instrument: BufReader<UnixStream>,
}

impl Device {
    /// Adds the device to `plant`, and switches it on for as long as this process lives.
    pub async fn start(plant: &Zone, to: &Zone) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, provision) = (
            listener.local_addr()?.to_string(),
            plant.dir.with_file_name("device.block"),
        );
        plant
            .run(
                &[
                    "device",
                    "add",
                    NAME,
                    "--dial",
                    &address,
                    "--to",
                    to.name,
                    "--out",
                    &provision.to_string_lossy(),
                ],
                "",
            )
            .await?;

        let (ours, theirs) = BlockingStream::pair()?;
        let options = Options {
            provision,
            flash: plant.dir.with_file_name("device.flash"),
            size_mib: 1,
            line: Line::Listen(listener),
            instrument: InstrumentLine::Streams(theirs.try_clone()?.into(), theirs.into()),
            is_verbose: false,
        };
        std::thread::spawn(move || linux::run(options).map_err(linux::say));
        ours.set_nonblocking(true)?;
        Ok(Self {
            instrument: BufReader::new(UnixStream::from_std(ours)?),
        })
    }

    /// Hands it a line as an instrument would, and gives its answer.
    pub async fn ask(&mut self, request: &Value) -> Result<Value> {
        self.instrument
            .write_all(format!("{request}\n").as_bytes())
            .await?;
        let mut reply = String::new();
        self.instrument.read_line(&mut reply).await?;
        serde_json::from_str(&reply).context("the device stopped")
    }
}
