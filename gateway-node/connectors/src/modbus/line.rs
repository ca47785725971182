//! Reaching devices, over TCP or a serial line, so that a reply is never taken for another request's.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};
use tokio_serial::{SerialPortBuilderExt, StopBits};

use super::pending::Pending;
use super::wire::{self, Outcome, Reply, Request};
use crate::dial::{Address, Stream};
use crate::keys;
use crate::runtime::{OrOutage, Trouble, within};

const WHO: &str = "the device";
const GARBLED: &str =
    "the device does not speak Modbus TCP; for RTU frames, start --endpoint with rtu+tcp://";
/// With its start, parity and stop bits.
const BITS_PER_BYTE: u32 = 11;
/// The silence between frames: of so many bytes, and at least so long.
const PAUSE_BYTES: u32 = 4;
const PAUSE_MIN: Duration = Duration::from_millis(2);
/// A late reply ends one probe's wait, and the probe's own may then take another.
const PROBES_MAX: usize = 4;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Parity {
    Even,
    Odd,
    None,
}

#[derive(clap::Args)]
#[group(id = "line")]
pub struct Options {
    #[arg(long, conflicts_with_all = ["serial", "baud", "parity", "stop_bits"])]
    endpoint: Option<String>,
    #[arg(long)]
    serial: Option<PathBuf>,
    #[arg(long, default_value_t = 19_200, value_parser = clap::value_parser!(u32).range(50..))]
    baud: u32,
    #[arg(long, default_value = "even", ignore_case = true)]
    parity: Parity,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    stop_bits: u8,
    #[arg(long, default_value = "1s", value_parser = keys::duration)]
    timeout: Duration,
}

pub struct Line {
    options: Options,
    /// Absent for a serial port.
    address: Option<Address>,
    /// With RTU frames. It outlasts a connection, as a late reply may.
    pending: Option<RefCell<Pending>>,
}

pub struct Connection<'a> {
    line: &'a Line,
    stream: Box<dyn Stream>,
    incoming: BytesMut,
    transaction: u16,
    /// The last RTU frame that was sent, until its echo has come.
    sent: Option<Vec<u8>>,
}

impl Line {
    pub fn new(options: Options) -> Result<Self> {
        let (address, is_rtu) = match (options.endpoint.as_deref().map(str::trim), &options.serial)
        {
            (Some(url), _) => {
                ensure!(!url.contains('@'), "--endpoint takes no user or password");
                let (scheme, rest) = url.split_once("://").unwrap_or(("tcp", url));
                ensure!(
                    ["tcp", "rtu+tcp"].contains(&scheme) && !rest.starts_with('/'),
                    "--endpoint is tcp://HOST[:PORT] or rtu+tcp://HOST[:PORT]; a port such as /dev/ttyUSB0 goes in --serial"
                );
                let authority = rest.trim_end_matches('/').parse().context("--endpoint")?;
                (
                    Some(Address::new(&authority, 502).context("--endpoint")?),
                    scheme != "tcp",
                )
            }
            (None, Some(_)) => (None, true),
            (None, None) => bail!("it needs --endpoint, or else --serial"),
        };
        Ok(Self {
            options,
            address,
            pending: is_rtu.then(RefCell::default),
        })
    }

    pub fn is_rtu(&self) -> bool {
        self.pending.is_some()
    }

    pub async fn connect(&self) -> Result<Connection<'_>, Trouble> {
        let mut connection = Connection {
            line: self,
            stream: match &self.address {
                Some(address) => address.dial(None, WHO).await?,
                None => self.open_port().await?,
            },
            incoming: BytesMut::new(),
            transaction: u16::from_le_bytes(bsfg_base::random()),
            sent: None,
        };
        if self.is_rtu() {
            // An earlier process may have left a request.
            connection.listen(self.options.timeout).await?;
        }
        Ok(connection)
    }

    async fn open_port(&self) -> Result<Box<dyn Stream>, Trouble> {
        let Options {
            baud,
            parity,
            stop_bits,
            ..
        } = self.options;
        let path = self.options.serial.clone().unwrap_or_default();
        let settings = tokio_serial::new(path.to_string_lossy(), baud)
            .parity(match parity {
                Parity::Even => tokio_serial::Parity::Even,
                Parity::Odd => tokio_serial::Parity::Odd,
                Parity::None => tokio_serial::Parity::None,
            })
            .stop_bits(if stop_bits == 2 {
                StopBits::Two
            } else {
                StopBits::One
            });
        let port = tokio::task::spawn_blocking(|| settings.open_native_async()).await;
        let port = port.expect("it does not panic");
        Ok(Box::new(
            port.or_outage(format!("cannot open {}", path.display()))?,
        ))
    }

    /// How long so many bytes take on a serial port.
    fn time_of(&self, bytes: u32) -> Duration {
        match self.address {
            Some(_) => Duration::ZERO,
            None => Duration::from_secs(1) * bytes * BITS_PER_BYTE / self.options.baud,
        }
    }
}

impl Connection<'_> {
    /// Gives nothing if no answer comes in time.
    pub async fn read(&mut self, request: Request) -> Result<Option<Outcome>, Trouble> {
        match self.try_read(request).await {
            // Many devices close a connection that has been idle.
            Err(_) if self.line.address.is_some() => {
                *self = self.line.connect().await?;
                self.try_read(request).await
            }
            outcome => outcome,
        }
    }

    async fn try_read(&mut self, request: Request) -> Result<Option<Outcome>, Trouble> {
        let Some(pending) = &self.line.pending else {
            return self.exchange(request).await;
        };
        for _ in 0..PROBES_MAX {
            self.listen(self.line.time_of(PAUSE_BYTES).max(PAUSE_MIN))
                .await?;
            let probe = pending.borrow().probe_before(request);
            pending.borrow_mut().add(probe.unwrap_or(request));
            let outcome = self.exchange(probe.unwrap_or(request)).await?;
            if probe.is_none() || outcome.is_none() {
                return Ok(outcome);
            }
        }
        Ok(None)
    }

    async fn exchange(&mut self, request: Request) -> Result<Option<Outcome>, Trouble> {
        self.transaction = self.transaction.wrapping_add(1);
        let timeout = self.line.options.timeout;
        let frame = match self.line.is_rtu() {
            true => request.rtu_frame(),
            false => request.tcp_frame(self.transaction),
        };
        self.sent = self.line.is_rtu().then(|| frame.clone());
        let write = async {
            self.stream
                .write_all(&frame)
                .await
                .or_outage("cannot reach the device")
        };
        within(timeout, WHO, write).await?;
        let bytes = frame.len() + request.data_bytes() + 5;
        let deadline = Instant::now() + timeout + self.line.time_of(bytes as u32);
        while let Some(reply) = self.next_reply(deadline).await? {
            if request.may_have(&reply) {
                return Ok(Some(reply.outcome));
            }
        }
        Ok(None)
    }

    /// Passes over what comes for so long.
    async fn listen(&mut self, time: Duration) -> Result<(), Trouble> {
        let deadline = Instant::now() + time;
        while self.next_reply(deadline).await?.is_some() {}
        Ok(())
    }

    /// Over TCP, only one to the latest request.
    async fn next_reply(&mut self, deadline: Instant) -> Result<Option<Reply>, Trouble> {
        let mut is_last_read = false;
        loop {
            if let Some(pending) = &self.line.pending {
                let may_be_echo = wire::take_echo(&mut self.incoming, &mut self.sent);
                if (!may_be_echo || is_last_read)
                    && let Some(reply) = wire::take_rtu(&mut self.incoming)
                {
                    pending.borrow_mut().settle(&reply);
                    return Ok(Some(reply));
                }
            } else {
                while let Some((transaction, reply)) = wire::take_tcp(&mut self.incoming)
                    .map_err(|_| Trouble::Outage(GARBLED.into()))?
                {
                    if transaction == self.transaction {
                        return Ok(Some(reply));
                    }
                }
            }
            // Noise without end must not put the deadline off.
            if std::mem::replace(&mut is_last_read, Instant::now() >= deadline) {
                return Ok(None);
            }
            self.incoming.reserve(1024);
            match timeout_at(deadline, self.stream.read_buf(&mut self.incoming)).await {
                Ok(Ok(0)) => return Err(Trouble::Outage("the device has hung up".into())),
                Ok(read) => drop(read.or_outage("cannot reach the device")?),
                Err(_) => is_last_read = true,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::{Table, rtu_reply, take_rtu};
    use super::*;

    /// The answer comes a byte at a time.
    async fn read(request: Request, answer: Vec<u8>) -> Option<Outcome> {
        let options = Options {
            endpoint: Some("rtu+tcp://localhost".into()),
            serial: None,
            baud: 19_200,
            parity: Parity::Even,
            stop_bits: 1,
            timeout: Duration::from_secs(2),
        };
        let (line, (ours, mut theirs)) = (Line::new(options).unwrap(), tokio::io::duplex(1));
        let mut connection = Connection {
            line: &line,
            stream: Box::new(ours),
            incoming: BytesMut::new(),
            transaction: 0,
            sent: None,
        };
        let device = async {
            theirs.read_exact(&mut [0; 8]).await.unwrap();
            theirs.write_all(&answer).await.unwrap();
            std::future::pending().await
        };
        tokio::select! {
            outcome = connection.try_read(request) => outcome.ok().flatten(),
            never = device => never,
        }
    }

    #[tokio::test]
    async fn an_echo_that_could_pass_for_the_reply_is_not_taken_for_it() {
        for (table, count) in [(Table::Coil, 20), (Table::Holding, 1)] {
            let mut requests = (0..1024).map(|address| Request {
                unit_id: 4,
                table,
                address,
                count,
            });
            let echoed = |it: &Request| take_rtu(&mut it.rtu_frame()[..].into());
            let request = requests.find(|it| echoed(it).is_some_and(|echo| it.may_have(&echo)));
            let request = request.unwrap();
            let answer = [request.rtu_frame(), rtu_reply(request, 7)].concat();
            let data = vec![7; request.data_bytes()];
            assert_eq!(read(request, answer).await, Some(Ok(data)));
            if table == Table::Holding {
                // With no echo, the true reply may be the start of the request.
                let answer = request.rtu_frame()[..7].to_vec();
                let data = answer[3..5].to_vec();
                assert_eq!(read(request, answer).await, Some(Ok(data)));
            }
        }
    }
}
