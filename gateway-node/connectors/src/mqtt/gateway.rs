//! A connection to the gateway that outlasts its restarts.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bsfg_client::proto::Refusal;
use bsfg_client::{self as client, Client, NotRunning, Remote, explain};
use connectrpc::{ConnectError, ErrorCode};

use super::retry::{Retry, say};

pub struct Gateway {
    pub(super) dir: PathBuf,
    remote: Remote,
    client: Option<Client>,
    retry: Retry,
}

impl Gateway {
    pub fn new(dir: &Path, remote: &Remote) -> Self {
        Self {
            dir: dir.to_owned(),
            remote: remote.clone(),
            client: None,
            retry: Retry::default(),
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
                    if self.retry.reset() {
                        say("the gateway is taking calls again");
                    }
                    return Ok(reply);
                }
                Err(error) => error,
            };
            let is_transient = match Refusal::of(&error) {
                Some(refusal) => refusal.is_temporary(),
                None => !matches!(
                    error.code,
                    ErrorCode::InvalidArgument | ErrorCode::Unimplemented
                ),
            };
            if !is_transient {
                return Err(error.into());
            }
            self.retry.wait(explain(&error.into())).await;
        }
    }

    async fn connect(&mut self) -> Result<Client> {
        if let Some(client) = self.client.take() {
            return Ok(client);
        }
        loop {
            match client::connect(&self.dir, &self.remote).await {
                Ok(client) => return Ok(client),
                Err(error) if self.may_come_back(&error) => self.retry.wait(explain(&error)).await,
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
