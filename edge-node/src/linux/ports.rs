//! File descriptors as the node's ports.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write as _};
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Parity;

/// A pipe that polls as writable has room for this much.
const WRITE_BYTES_MAX: usize = 4096;
pub const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// A gateway that takes nothing for this long is gone.
const WRITE_TIMEOUT_MS: u64 = 2_000;

/// A source and a sink. Without them it is silent and discards what it is given, as a loose wire does.
#[derive(Default)]
pub struct Stream {
    input: Option<BufReader<File>>,
    output: Option<File>,
    /// Held until `flush`, so that a reply is one write.
    written: Vec<u8>,
    /// Whether the end of the input is an error, as when an adapter is unplugged in mid-line.
    pub is_endless: bool,
    /// Whether the sink has been waited for, and has taken nothing since.
    is_stalled: bool,
}

impl Stream {
    pub fn new(input: OwnedFd, output: OwnedFd) -> Self {
        Self {
            input: Some(BufReader::new(input.into())),
            output: Some(output.into()),
            ..Self::default()
        }
    }

    pub fn input(&self) -> Option<BorrowedFd<'_>> {
        self.input.as_ref().map(|input| input.get_ref().as_fd())
    }

    /// The sink, while it has yet to take something.
    pub fn clogged(&self) -> Option<BorrowedFd<'_>> {
        let output = self.output.as_ref().filter(|_| !self.written.is_empty());
        output.map(File::as_fd)
    }

    /// Waits until a sink that does not block has taken everything. Once it has stalled, as a USB or
    /// virtual port does that nobody reads, what it does not take is lost as on a wire.
    pub fn write_out(&mut self) -> io::Result<()> {
        let written = std::mem::take(&mut self.written);
        let mut rest = &written[..];
        while let Some(output) = self.output.as_mut().filter(|_| !rest.is_empty()) {
            match output.write(rest) {
                Ok(len @ 1..) => (rest, self.is_stalled) = (&rest[len..], false),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ if std::mem::replace(&mut self.is_stalled, true) => break,
                _ => _ = wait([], Some(output.as_fd()), WRITE_TIMEOUT_MS),
            }
        }
        Ok(())
    }
}

/// A pipe to `sink`. A terminal can block even when it polls as writable, and standard output is
/// shared with other processes, so it is not ours to make non-blocking.
pub fn pipe_to(sink: OwnedFd) -> io::Result<OwnedFd> {
    let (mut reader, writer) = io::pipe()?;
    // As a trait object it is never spliced, which would hold the pipe's lock while the sink waits.
    let copy = move || io::copy(&mut reader as &mut dyn io::Read, &mut File::from(sink));
    std::thread::Builder::new().spawn(copy)?;
    Ok(writer.into())
}

/// Waits until any of `inputs` can be read or `output` written, for at most `timeout_ms`.
pub fn wait<'a>(
    inputs: impl IntoIterator<Item = BorrowedFd<'a>>,
    output: Option<BorrowedFd<'a>>,
    timeout_ms: u64,
) -> bool {
    let inputs = inputs
        .into_iter()
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let output = output.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT));
    let mut ports: Vec<_> = inputs.chain(output).collect();
    let timeout = Timespec::try_from(Duration::from_millis(timeout_ms)).ok();
    poll(&mut ports, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

impl ErrorType for Stream {
    type Error = io::Error;
}

impl ReadReady for Stream {
    fn read_ready(&mut self) -> io::Result<bool> {
        let is_ready = |input: &BufReader<File>| {
            !input.buffer().is_empty() || wait([input.get_ref().as_fd()], None, 0)
        };
        Ok(self.input.as_ref().is_some_and(is_ready))
    }
}

impl Read for Stream {
    /// The end of input reads as a newline, since a file's last line may lack its own.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(input) = &mut self.input else {
            return Ok(0);
        };
        if input.fill_buf()?.is_empty() {
            self.input = None;
            if self.is_endless {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            return io::Read::read(&mut &b"\n"[..], buffer);
        }
        io::Read::read(input, buffer)
    }
}

impl WriteReady for Stream {
    fn write_ready(&mut self) -> io::Result<bool> {
        Ok(true)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.output.is_some() {
            self.written.extend(bytes);
        }
        Ok(bytes.len())
    }

    /// Writes what the sink takes without waiting, if it is a pipe.
    fn flush(&mut self) -> io::Result<()> {
        while let Some(output) = &mut self.output
            && !self.written.is_empty()
            && wait([], Some(output.as_fd()), 0)
        {
            let bytes = output.write(&self.written[..self.written.len().min(WRITE_BYTES_MAX)])?;
            self.written.drain(..bytes);
        }
        Ok(())
    }
}

/// Where the gateway is to be found.
pub enum Line {
    Listen(TcpListener),
    Serial(PathBuf),
}

/// Keeps a stream to the gateway open.
pub struct Connector {
    line: Line,
    baud: u32,
    tried_at: Instant,
}

impl Connector {
    /// Fails if a serial port cannot be opened now, which is most likely a mistake in its name.
    pub fn new(line: Line, baud: u32) -> io::Result<(Self, Stream)> {
        let stream = match &line {
            Line::Listen(listener) => listener.set_nonblocking(true).map(|()| Stream::default())?,
            Line::Serial(path) => open_serial(path, baud).map_err(|error| {
                io::Error::other(format!("cannot open {}: {error}", path.display()))
            })?,
        };
        Ok((
            Self {
                line,
                baud,
                tried_at: Instant::now(),
            },
            stream,
        ))
    }

    /// What to wait on for a new connection. A working link is never given up for a stranger's.
    pub fn listener(&self, stream: &Stream, is_linked: bool) -> Option<BorrowedFd<'_>> {
        match &self.line {
            Line::Listen(listener) if !is_linked || stream.input.is_none() => {
                Some(listener.as_fd())
            }
            _ => None,
        }
    }

    pub fn reconnect(&mut self, stream: &Stream, is_linked: bool) -> Option<Stream> {
        match &self.line {
            Line::Listen(listener) => {
                self.listener(stream, is_linked)?;
                let (socket, _) = listener.accept().ok()?;
                socket.set_nodelay(true).ok()?;
                socket.set_nonblocking(true).ok()?;
                Some(Stream::new(socket.try_clone().ok()?.into(), socket.into()))
            }
            Line::Serial(path)
                if stream.input.is_none() && self.tried_at.elapsed() >= REOPEN_AFTER =>
            {
                self.tried_at = Instant::now();
                open_serial(path, self.baud).ok()
            }
            Line::Serial(_) => None,
        }
    }
}

fn open_serial(path: &Path, baud: u32) -> io::Result<Stream> {
    let port = super::serial::open(path, baud, (8, Parity::None))?;
    rustix::io::ioctl_fionbio(&port, true)?;
    Ok(Stream::new(port.try_clone()?, port))
}
