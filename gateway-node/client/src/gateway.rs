//! A zone's gateway, as a connection that outlasts its restarts.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::Code;
use bsfg_base::backoff::Backoff;
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::text::printable;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::remote::Unreachable;
use crate::{Client, Error, NotRunning, Notice, Remote, connect, explain};

const PAUSES: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_secs(1);

/// One stream of a zone, reached through its gateway. Clones share a connection.
#[derive(Clone)]
pub struct Gateway {
    place: Arc<(PathBuf, Remote)>,
    connection: Arc<Mutex<Option<Client>>>,
    pub(crate) stream: String,
    patience: Option<Duration>,
    waits_out_refusals: bool,
    observer: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Gateway {
    /// The gateway whose socket is in this zone's folder.
    pub fn local(dir: impl Into<PathBuf>) -> Self {
        Self::at(dir.into(), Remote::default())
    }

    /// The first to answer of a gateway and its standbys, each as `HOST:PORT`. `credentials` is the
    /// file that `bsfg client add` issued, and is read again for each connection.
    pub fn remote(
        addresses: impl IntoIterator<Item: Into<String>>,
        credentials: impl Into<PathBuf>,
    ) -> Self {
        let remote = Remote {
            addresses: addresses.into_iter().map(Into::into).collect(),
            credentials: Some(credentials.into()),
        };
        Self::at(PathBuf::new(), remote)
    }

    #[doc(hidden)]
    pub fn at(dir: PathBuf, remote: Remote) -> Self {
        Self {
            place: Arc::new((dir, remote)),
            connection: Arc::default(),
            stream: DEFAULT_STREAM.into(),
            patience: None,
            waits_out_refusals: true,
            observer: Arc::new(|notice| {
                _ = writeln!(io::stderr(), "{}", printable(&notice.to_string()))
            }),
        }
    }

    /// Uses this stream, and not `operational`.
    #[must_use]
    pub fn stream(self, name: impl Into<String>) -> Self {
        Self {
            stream: name.into(),
            ..self
        }
    }

    /// Gives a call up once it has been failing for so long. Otherwise it is tried for ever.
    #[must_use]
    pub fn patience(self, time: Duration) -> Self {
        Self {
            patience: Some(time),
            ..self
        }
    }

    /// Tells `observer` of gaps, outages and takeovers, in place of standard error.
    #[must_use]
    pub fn on_notice(self, observer: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self {
            observer: Arc::new(observer),
            ..self
        }
    }

    /// Waits for a gateway that is away, but not for a log that is full or has failed.
    #[doc(hidden)]
    #[must_use]
    pub fn stop_at_refusals(self) -> Self {
        Self {
            waits_out_refusals: false,
            ..self
        }
    }

    /// The same gateway, over a connection of its own.
    #[doc(hidden)]
    #[must_use]
    pub fn apart(&self) -> Self {
        Self {
            connection: Arc::default(),
            ..self.clone()
        }
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.observer)(notice);
    }

    /// The present connection, or else one attempt at a new one.
    #[doc(hidden)]
    pub async fn connect(&self) -> Result<Client, Error> {
        let (mut connection, (dir, remote)) = (self.connection.lock().await, &*self.place);
        if let Some(client) = connection.as_ref().filter(|it| !it.transport.is_closed()) {
            return Ok(client.clone());
        }
        let client = connect(dir, remote).await.map_err(|error| {
            match error.is::<NotRunning>()
                || error.is::<Unreachable>()
                || error.is::<hyper::Error>()
            {
                true => Error::Unavailable(explain(&error)),
                false => Error::Unusable(explain(&error)),
            }
        })?;
        Ok(connection.insert(client).clone())
    }

    /// Has the next call connect again, unless another has done so already.
    #[doc(hidden)]
    pub async fn forget(&self, client: &Client) {
        self.connection
            .lock()
            .await
            .take_if(|it| it.id == client.id);
    }

    /// Repeats `call` until it succeeds, or fails in a way that waiting cannot mend.
    #[doc(hidden)]
    pub async fn call<T, F>(&self, mut call: impl FnMut(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut retry = self.retry();
        loop {
            match self.attempt(&mut call).await {
                Ok(reply) => return Ok(retry.succeed(reply)),
                Err(error) => retry.wait(error).await?,
            }
        }
    }

    pub(crate) async fn attempt<T, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let client = self.connect().await?;
        let outcome = call(client.clone()).await;
        if matches!(outcome, Err(Error::Unavailable(_))) {
            self.forget(&client).await;
        }
        outcome
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry {
            gateway: self,
            backoff: Backoff::new(PAUSES),
            since: None,
            told: Vec::new(),
            was_away: false,
        }
    }
}

/// The failures of one call.
pub(crate) struct Retry<'a> {
    gateway: &'a Gateway,
    backoff: Backoff,
    since: Option<Instant>,
    /// Each kind of failure is told once: a refusal by its code, and any other by its words.
    told: Vec<String>,
    was_away: bool,
}

impl Retry<'_> {
    /// Pauses before the next attempt, or gives the error back if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<(), Error> {
        let (gateway, is_away) = (self.gateway, matches!(error, Error::Unavailable(_)));
        self.was_away |= is_away;
        // A gateway that is taking over says `storage_failed`.
        let may_pass = is_away
            || error.is(Code::Busy)
            || (error.is(Code::StorageFailed) && (self.was_away || gateway.waits_out_refusals))
            || (error.is(Code::StreamFull) && gateway.waits_out_refusals);
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if !may_pass || gateway.patience.is_some_and(|patience| waited >= patience) {
            return Err(error);
        }
        let kind = error.code().map_or_else(|| error.to_string(), String::from);
        if !self.told.contains(&kind) {
            self.told.push(kind);
            gateway.notify(Notice::Retrying(error.to_string()));
        }
        sleep(self.backoff.next_pause()).await;
        Ok(())
    }

    /// Notes progress, though the trouble may not be over.
    pub fn hurry(&mut self) {
        self.backoff.reset();
        self.since = None;
    }

    pub fn succeed<T>(self, reply: T) -> T {
        if !self.told.is_empty() {
            self.gateway.notify(Notice::Resumed);
        }
        reply
    }
}
