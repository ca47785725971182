//! A session with a server. It outlasts a connection, and this process too.

use std::time::Duration;

use opcua_types::{
    AttributeId, CloseSessionRequest, DataValue, NodeId, ReadRequest, ReadValueId, RequestHeader,
    StatusCode, TimestampsToReturn,
};
use serde::{Deserialize, Serialize};

use super::channel::{Answer, Channel, PATIENCE, silence};
use super::services::{Service, header};
use super::value;
use crate::runtime::Trouble;

const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// What it takes to have the same session on a new channel, besides the login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub token: (u16, String),
    pub nonce: Vec<u8>,
}

pub struct Session {
    pub channel: Channel,
    pub token: NodeId,
    /// Absent if the session cannot safely be taken up again.
    pub ticket: Option<Ticket>,
    /// Whether it is the one that the last connection had.
    pub is_resumed: bool,
    pub batch: usize,
}

impl Session {
    /// Gives nothing if the server is silent for `patience`.
    pub async fn ask<S: Service>(
        &mut self,
        mut request: S,
        patience: Duration,
    ) -> Result<Option<Answer<S::Reply>>, Trouble> {
        *request.header() = RequestHeader {
            authentication_token: self.token.clone(),
            ..header()
        };
        self.channel.ask(request, patience).await
    }

    /// A refusal is an answer only if it is about this request.
    pub async fn try_call<S: Service>(&mut self, request: S) -> Result<Answer<S::Reply>, Trouble> {
        match self.ask(request, PATIENCE).await?.ok_or_else(silence)? {
            Err(status) if ends_session(status) => Err(failed::<S>(status)),
            // It has a limit that it does not state. The next connection asks for less.
            Err(status @ StatusCode::BadTooManyOperations) if self.batch > 1 => {
                self.batch /= 2;
                Err(failed::<S>(status))
            }
            answer => Ok(answer),
        }
    }

    pub async fn call<S: Service>(&mut self, request: S) -> Result<S::Reply, Trouble> {
        self.try_call(request).await?.map_err(failed::<S>)
    }

    /// One result for each node. If the server refuses a request, each of its nodes has that status.
    pub async fn read(
        &mut self,
        nodes: &[NodeId],
        attribute: AttributeId,
    ) -> Result<Vec<DataValue>, Trouble> {
        let mut all = Vec::new();
        let mut waiting = Vec::from_iter(nodes.chunks(self.batch).rev());
        while let Some(nodes) = waiting.pop() {
            let wanted = nodes
                .iter()
                .map(|it| ReadValueId::new(it.clone(), attribute));
            let request = ReadRequest {
                timestamps_to_return: TimestampsToReturn::Both,
                nodes_to_read: Some(wanted.collect()),
                ..Default::default()
            };
            let reply = self.try_call(request).await?;
            // One value may be the cause.
            if matches!(
                reply,
                Err(StatusCode::BadDecodingError | StatusCode::BadResponseTooLarge)
            ) && nodes.len() > 1
            {
                waiting.extend(nodes.chunks(nodes.len().div_ceil(2)).rev());
                continue;
            }
            let absent = DataValue {
                status: Some(
                    *reply
                        .as_ref()
                        .err()
                        .unwrap_or(&StatusCode::BadUnknownResponse),
                ),
                ..DataValue::null()
            };
            let mut results = reply.ok().and_then(|it| it.results).unwrap_or_default();
            results.resize(nodes.len(), absent);
            all.extend(results);
        }
        Ok(all)
    }

    /// Frees one of the server's few sessions. A subscription stays, to be transferred.
    pub async fn close(mut self) {
        let farewell = self.ask(CloseSessionRequest::default(), FAREWELL_TIME);
        _ = tokio::time::timeout(FAREWELL_TIME, farewell).await;
    }
}

pub fn failed<S: Service>(status: StatusCode) -> Trouble {
    Trouble::Outage(format!(
        "the server answers {} with {}",
        S::NAME,
        value::status(status)
    ))
}

fn ends_session(status: StatusCode) -> bool {
    let name = value::status(status);
    ["Session", "SecureChannel", "Shutdown", "ServerHalted"]
        .iter()
        .any(|word| name.contains(word))
}
