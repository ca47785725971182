//! What all kinds share: trying again, the quarantine, marks, and telling the gateway how things are.
//!
//! A connector is one task. Nothing in it may block, or its reports would stop.

mod health;
mod intake;
mod link;
mod outlet;
mod trouble;

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bsfg_base::backoff::Backoff;
use bsfg_base::text::printable;
use bsfg_client::Gateway;
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep, timeout};

pub use self::intake::{Results, Source, input};
pub use self::link::Link;
pub use self::outlet::{Reading, Sink, Stored, Target, Verdicts, line, output};
pub use self::trouble::{OrOutage, Trouble, within};
use crate::keys::Flags;

const OUTAGE_PAUSE: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_secs(5);
const FAULT_PAUSE: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(15);
const CHECK_TIME_MAX: Duration = Duration::from_secs(45);
/// How many facts a check shows.
const SHOWN_MAX: usize = 5;

#[derive(Clone)]
pub struct Identity {
    /// An output's consumer has the same.
    pub name: String,
    pub is_output: bool,
    pub kind: String,
    pub stream: String,
    pub silent_after: Option<Duration>,
}

/// What to do about trouble that waiting alone will not mend.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFault {
    End,
    TryAgain,
}

/// A source or a sink, with its runner.
pub trait Work {
    /// Ends only at a fault, and only if the link says to.
    fn run<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Trouble>;
    fn check<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Result<(), Trouble>>;
}

pub struct Connector {
    identity: Identity,
    work: Box<dyn Work>,
    flags: Flags,
}

impl Connector {
    pub(crate) fn new(identity: Identity, work: Box<dyn Work>, flags: Flags) -> Self {
        Self {
            identity,
            work,
            flags,
        }
    }

    /// It is safe to drop this at any moment.
    pub async fn run(&self, gateway: Gateway, on_fault: OnFault) -> Result<Infallible> {
        let link = &Link::new(self, gateway, Some(on_fault));
        let work = async {
            loop {
                link.until_granted(true).await;
                tokio::select! {
                    fault = self.work.run(link) => return fault,
                    () = link.until_granted(false) => {}
                }
            }
        };
        let fault = tokio::select! {
            fault = work => fault,
            fault = link.report() => fault,
        };
        // Whoever looks at the gateway should learn the cause too.
        link.say_farewell(&fault).await;
        Err(anyhow!(self.flags.spell(&fault.to_string())))
    }

    /// Connects, and prints the first facts. Nothing is stored, acknowledged or delivered.
    pub async fn check(&self, gateway: Gateway) -> Result<()> {
        let link = Link::new(self, gateway.patience(Duration::ZERO), None);
        let checked = timeout(CHECK_TIME_MAX, self.work.check(&link)).await;
        let checked = checked.unwrap_or(Err(Trouble::Outage("the far end does not answer".into())));
        checked.map_err(|trouble| anyhow!(self.flags.spell(&trouble.to_string())))
    }
}

/// Nobody may be reading any more.
pub fn say(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Runs one session with the far end after another, with pauses that grow.
async fn persist(
    link: &Link<'_>,
    mut session: impl AsyncFnMut() -> Result<Infallible, Trouble>,
) -> Trouble {
    let (mut outages, mut faults) = (Backoff::new(OUTAGE_PAUSE), Backoff::new(FAULT_PAUSE));
    let progress = || {
        let health = link.health();
        health.facts + health.quarantined
    };
    loop {
        let (began, before) = (Instant::now(), progress());
        let Err(trouble) = session().await;
        if trouble.is_fault() && link.on_fault == Some(OnFault::End) {
            return trouble;
        }
        if began.elapsed() > OUTAGE_PAUSE.end || progress() > before {
            outages.reset();
            faults.reset();
        }
        link.note_trouble(&trouble);
        let pause = match trouble {
            Trouble::Outage(_) => outages.next_pause(),
            Trouble::Pause(_, time) => time.max(outages.next_pause()),
            Trouble::Fault(_) | Trouble::Refused(_) => faults.next_pause(),
        };
        sleep(pause).await;
    }
}
