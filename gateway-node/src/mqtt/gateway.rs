//! A connection to the gateway that outlasts its restarts.

use std::path::{Path, PathBuf};

use anyhow::Result;
use connectrpc::{ConnectError, ErrorCode};

use super::{Backoff, say};
use crate::client::{self, Client, NotRunning, Remote, explain};
use crate::proto::Refusal;

pub struct Gateway {
    pub(super) dir: PathBuf,
    remote: Remote,
    client: Option<Client>,
    backoff: Backoff,
}

impl Gateway {
    pub fn new(dir: &Path, remote: &Remote) -> Self {
        Self {
            dir: dir.to_owned(),
            remote: remote.clone(),
            client: None,
            backoff: Backoff::default(),
        }
    }

    /// Repeats `call` until it succeeds, or fails in a way that waiting cannot mend.
    pub(super) async fn call<T, F>(&mut self, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        loop {
            let client = self.connect().await?;
            let error = match call(client.clone()).await {
                Ok(reply) => {
                    self.client = Some(client);
                    if self.backoff.reset() {
                        say("the gateway is taking calls again");
                    }
                    return Ok(reply);
                }
                Err(error) => error,
            };
            let passing = match Refusal::of(&error) {
                Some(refusal) => refusal.is_temporary(),
                None => !matches!(
                    error.code,
                    ErrorCode::InvalidArgument | ErrorCode::Unimplemented
                ),
            };
            if !passing {
                return Err(error.into());
            }
            self.backoff.wait(explain(&error.into())).await;
        }
    }

    async fn connect(&mut self) -> Result<Client> {
        if let Some(client) = self.client.take() {
            return Ok(client);
        }
        loop {
            match client::connect(&self.dir, &self.remote).await {
                Ok(client) => return Ok(client),
                Err(error) if self.may_come_back(&error) => {
                    self.backoff.wait(explain(&error)).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn may_come_back(&self, error: &anyhow::Error) -> bool {
        let credentials = self.remote.credentials.as_deref();
        let remote = !self.remote.addresses.is_empty() && credentials.is_some_and(Path::exists);
        remote || error.is::<NotRunning>() || error.is::<hyper::Error>()
    }
}
