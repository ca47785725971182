//! Keeps the line to the instrument open, and serves it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use embedded_io::Write as _;
use embedded_storage::nor_flash::NorFlash;

use super::ports::{self, REOPEN_AFTER, Stream};
use super::{say, serial};
use crate::{Board, Instrument, Node};

/// A port that brings a byte this soon after it is opened may have been opened in mid-line.
const QUIET_MS: u64 = 50;

/// Where the instrument is to be found.
pub enum InstrumentLine {
    /// What it sends, and where replies go.
    Streams(OwnedFd, OwnedFd),
    /// A serial port, which is set up as the provisioning block says.
    Serial(PathBuf),
}

pub struct InstrumentPort<'a> {
    pub stream: Stream,
    settings: Instrument<'a>,
    /// The serial port, and when it was last opened or tried.
    serial: Option<(PathBuf, Instant)>,
    /// Whether input may have been missed, and the node is yet to be told.
    has_missed: bool,
}

impl<'a> InstrumentPort<'a> {
    /// Fails if a serial port cannot be opened now, which is most likely a mistake in its name.
    pub fn open(line: InstrumentLine, settings: Instrument<'a>) -> io::Result<Self> {
        let mut port = Self {
            stream: Stream::default(),
            settings,
            serial: None,
            has_missed: false,
        };
        match line {
            InstrumentLine::Streams(input, output) => {
                port.stream = Stream::new(input, ports::pipe_to(output)?);
            }
            InstrumentLine::Serial(path) => {
                port.open_serial(&path).map_err(|error| {
                    io::Error::other(format!("cannot open {}: {error}", path.display()))
                })?;
                port.serial = Some((path, Instant::now()));
            }
        }
        Ok(port)
    }

    /// Does a step of the instrument's work, and says whether there was any.
    pub fn serve(&mut self, node: &mut Node<'_, impl NorFlash, impl Board>) -> bool {
        if let Some((path, tried_at)) = &mut self.serial
            && self.stream.input().is_none()
            && tried_at.elapsed() >= REOPEN_AFTER
        {
            *tried_at = Instant::now();
            let path = path.clone();
            if self.open_serial(&path).is_ok() {
                say("the instrument port is open again");
            }
        }
        let stream = &mut self.stream;
        let served = match stream.clogged() {
            // An instrument that leaves a reply unread holds up its own requests, and never the link.
            Some(_) => stream.flush().map(|()| stream.clogged().is_none()),
            None if std::mem::take(&mut self.has_missed) => {
                node.device.serve_instrument(&[0], stream).map(|_| true)
            }
            None => node.poll_instrument(stream),
        };
        served.unwrap_or_else(|error| {
            say(format_args!("the instrument port is closed: {error}"));
            (self.stream, self.has_missed) = (Stream::default(), true);
            true
        })
    }

    fn open_serial(&mut self, path: &Path) -> io::Result<()> {
        let framing = (self.settings.data_bits, self.settings.parity);
        let port = serial::open(path, self.settings.baud, framing)?;
        // Part of a JSON request is never taken for a whole one, as part of a reading would be.
        self.has_missed |=
            self.settings.lines.is_some() && ports::wait([port.as_fd()], None, QUIET_MS);
        self.stream = Stream::new(port.try_clone()?, ports::pipe_to(port)?);
        self.stream.is_endless = true;
        Ok(())
    }
}
