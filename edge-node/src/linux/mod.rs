//! The same node as a Linux process: a file for flash, and one thread that waits on its ports.

mod image;
mod instrument;
mod ports;
mod serial;

use std::cell::RefCell;
use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use embedded_storage::nor_flash::ReadNorFlash;

use crate::{Board, Memory, Node, Provisioning};
use image::Image;
pub use instrument::InstrumentLine;
use instrument::InstrumentPort;
pub use ports::Line;
use ports::{Connector, Stream};

/// How often a port that has closed is looked at.
const IDLE_MS: u64 = 100;
/// Two bytes of index for a small fact.
const FLASH_BYTES_PER_INDEX_BYTE: usize = 64;

/// What a node runs on.
pub struct Options {
    /// The provisioning block.
    pub provision: PathBuf,
    /// The flash image.
    pub flash: PathBuf,
    /// The image's size, should it have to be created.
    pub size_mib: u32,
    /// The way to the gateway.
    pub line: Line,
    /// The way to the instrument.
    pub instrument: InstrumentLine,
    /// Whether to tell standard error when the link comes and goes.
    pub is_verbose: bool,
}

/// Runs a node for good: it goes on forwarding after the instrument's input has ended.
pub fn run(options: Options) -> io::Result<Infallible> {
    let mut block = Vec::new();
    std::fs::File::open(&options.provision)
        .and_then(|file| {
            file.take(Provisioning::BYTES_MAX as u64)
                .read_to_end(&mut block)
        })
        .map_err(about(&options.provision))?;
    let provisioning = Provisioning::parse(&block).map_err(about(&options.provision))?;
    let (mut connector, mut gateway) = Connector::new(options.line, provisioning.baud)?;
    let mut instrument = InstrumentPort::open(options.instrument, provisioning.instrument)?;
    let image = Image::open(&options.flash, options.size_mib).map_err(about(&options.flash))?;
    let mut memory = Memory::new(vec![0; image.capacity() / FLASH_BYTES_PER_INDEX_BYTE]);
    let (layout, flash) = (image.layout(), RefCell::new(image));
    let board = Linux {
        started: Instant::now(),
    };
    let mut node = Node::mount(provisioning, &flash, layout, board, &mut memory)
        .map_err(about(&options.flash))?;

    let mut reported = (false, None);
    loop {
        let is_linked = node.device.uplink.is_up();
        if let Some(stream) = connector.reconnect(&gateway, is_linked) {
            gateway = stream;
        }
        let link = node
            .poll_link(&mut gateway)
            .and_then(|is_busy| gateway.write_out().map(|()| is_busy));
        let is_link_busy = link.unwrap_or_else(|_| {
            gateway = Stream::default();
            true
        });
        let is_instrument_busy = instrument.serve(&mut node);

        let state = (node.device.uplink.is_up(), node.device.uplink.fault);
        if std::mem::replace(&mut reported, state) != state && options.is_verbose {
            match state {
                (true, _) => say("linked to the gateway"),
                (false, Some(fault)) => say(format_args!("no link: {fault}")),
                (false, None) => say("no link"),
            }
        }
        if !is_link_busy && !is_instrument_busy {
            let clogged = instrument.stream.clogged();
            let inputs = [
                gateway.input(),
                instrument.stream.input().filter(|_| clogged.is_none()),
                connector.listener(&gateway, state.0),
            ];
            // A clogged instrument is not served, so its deadline may have passed.
            let idle_ms = match clogged {
                Some(_) => IDLE_MS,
                None => (node.device.deadline_ms()).saturating_sub(node.device.board.now_ms()),
            };
            ports::wait(inputs.into_iter().flatten(), clogged, idle_ms.min(IDLE_MS));
        }
    }
}

/// Writes a line to standard error, whose being closed must not stop the node.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "bsfg-edge: {message}");
}

fn about<E: Display>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

struct Linux {
    started: Instant,
}

impl Board for Linux {
    fn now_ms(&mut self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn random(&mut self) -> Option<[u8; 32]> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).ok().map(|()| bytes)
    }

    fn reset_cause(&self) -> &str {
        "process start"
    }

    fn unix_ms(&mut self) -> Option<u64> {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .ok()
            .map(|elapsed| elapsed.as_millis() as u64)
    }
}
