//! The gateway that the console reads. It may restart, freeze, or give way to a standby.

use std::time::Duration;

use anyhow::{Context as _, Result};
use bsfg_client::{Client, Gateway};
use bsfg_proto::StatusRequest;
use bsfg_proto::status::Status;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use crate::advice::Release;
use crate::context::Context;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);
const SILENT: &str = "the gateway does not answer";

pub struct Source(Gateway);

impl Source {
    pub fn new(context: &Context) -> Self {
        Self(context.gateway())
    }

    pub async fn client(&self) -> Result<Client> {
        let connected = timeout(ANSWER_TIME_MAX, self.0.connect()).await;
        Ok(connected.context(SILENT)??)
    }

    pub async fn status(&self) -> Result<Status> {
        Ok(self.status_and_release().await?.0)
    }

    /// After a failure, the next call looks for the active gateway afresh.
    pub async fn status_and_release(&self) -> Result<(Status, Release)> {
        let client = self.client().await?;
        let ask = async {
            let response = client.operator().status(StatusRequest::default()).await?;
            let json = response.view().status_json;
            anyhow::Ok((serde_json::from_str(json)?, release_of(json)?))
        };
        let status = timeout(ANSWER_TIME_MAX, ask).await;
        let status = status.context(SILENT).flatten();
        if status.is_err() {
            self.0.forget(&client).await;
        }
        status
    }
}

/// [`Status`] fills in what release 0.1.0 leaves out, as if there were nothing to tell.
fn release_of(status_json: &str) -> Result<Release> {
    #[derive(Deserialize)]
    struct Keys {
        zones: Option<IgnoredAny>,
    }
    Ok(match serde_json::from_str::<Keys>(status_json)?.zones {
        Some(_) => Release::Current,
        None => Release::First,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_that_cannot_tell_of_zones_is_not_taken_for_one_that_has_none() {
        assert_eq!(release_of(r#"{"zone":"A"}"#).unwrap(), Release::First);
        assert_eq!(release_of(r#"{"zones":[]}"#).unwrap(), Release::Current);
    }
}
