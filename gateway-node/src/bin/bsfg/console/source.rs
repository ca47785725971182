//! The gateway that the console reads. It may restart, freeze, or give way to a standby.

use std::time::Duration;

use anyhow::{Context as _, Result};
use bsfg_client::{Client, Gateway};
use bsfg_proto::StatusRequest;
use bsfg_proto::status::Status;
use tokio::time::timeout;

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

    /// After a failure, the next call looks for the active gateway afresh.
    pub async fn status(&self) -> Result<Status> {
        let client = self.client().await?;
        let ask = async {
            let response = client.operator().status(StatusRequest::default()).await?;
            anyhow::Ok(serde_json::from_str(response.view().status_json)?)
        };
        let status = timeout(ANSWER_TIME_MAX, ask).await;
        let status = status.context(SILENT).flatten();
        if status.is_err() {
            self.0.forget(&client).await;
        }
        status
    }
}
