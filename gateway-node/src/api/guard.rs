//! What is refused before a request's body is read, or before it is decoded.

use std::sync::Arc;

use bsfg_proto::health::HEALTH_SERVICE_NAME;
use bsfg_proto::{
    BATCH_HEADER, BOUNDARY_SERVICE_SERVICE_NAME, CONNECTOR_SERVICE_SERVICE_NAME, MESSAGE_BYTES_MAX,
    Refusal,
};
use bsfg_zone::Zone;
use connectrpc::interceptor::{Next, UnaryRequest, UnaryResponse};
use connectrpc::{CodecFormat, ConnectError, Interceptor, RequestHead, StreamType, async_trait};
use http::header::CONTENT_LENGTH;

use super::budget::{Permit, too_large};
use super::order::BatchTicket;
use super::{ConnectionState, forbidden, rights, weight};
use crate::monitor::Counters;

pub struct Guard {
    pub zone: Arc<Zone>,
    pub counters: Arc<Counters>,
}

#[async_trait]
impl Interceptor for Guard {
    async fn intercept_head(&self, head: &mut RequestHead<'_>) -> Result<(), ConnectError> {
        let caller = &ConnectionState::of(head.extensions()).caller;
        // BoundaryService goes on to check streams, destinations, consumers and artifacts, call by call.
        // Anything else, present or future, is an operator's.
        let right = match head.path().trim_start_matches('/').split_once('/') {
            Some((BOUNDARY_SERVICE_SERVICE_NAME, "AppendFact" | "AppendFacts" | "PutObject")) => {
                rights::any_append
            }
            Some((BOUNDARY_SERVICE_SERVICE_NAME, "GetObject")) => rights::any_get,
            Some((CONNECTOR_SERVICE_SERVICE_NAME, _)) => rights::any_connector,
            Some((HEALTH_SERVICE_NAME, _)) => |_: &_, _: &_| Ok(()),
            Some((BOUNDARY_SERVICE_SERVICE_NAME, _)) => rights::any_consume,
            _ => rights::operate,
        };
        right(&self.zone.layout().config, caller).map_err(forbidden)?;
        let length = head
            .header(CONTENT_LENGTH)
            .and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
        let unary = head
            .spec()
            .is_some_and(|spec| spec.stream_type == StreamType::Unary);
        if unary && length > Some(MESSAGE_BYTES_MAX) {
            return Err(too_large().into());
        }
        if let Some(permit) = head.extensions().get::<Permit>() {
            permit.grow_to(length.unwrap_or(0).min(MESSAGE_BYTES_MAX))?;
        }
        Ok(())
    }

    async fn intercept_unary(
        &self,
        mut request: UnaryRequest,
        next: Next<'_>,
    ) -> Result<UnaryResponse, ConnectError> {
        // It waits before it is decoded, when it takes no more than its bytes.
        let sequence = &ConnectionState::of(request.ctx.extensions()).sequence;
        let turn = match request.ctx.header(BATCH_HEADER) {
            Some(header) => Some(sequence.turn(header).await?),
            None => None,
        };
        if let Some(turn) = &turn {
            request.ctx.extensions_mut().insert(turn.clone());
        }
        let response = match self.weigh(&request) {
            Ok(()) => next.run(request).await,
            Err(refusal) => Err(refusal.into()),
        };
        turn.inspect(BatchTicket::pass);
        response
    }
}

impl Guard {
    fn weigh(&self, request: &UnaryRequest) -> Result<(), Refusal> {
        let is_batch = request
            .ctx
            .path()
            .is_some_and(|path| path.ends_with("/AppendFacts"));
        let weight = match request.payload.format() {
            CodecFormat::Json => weight::of_json(request.payload.bytes()),
            _ if is_batch => weight::of_batch(request.payload.bytes()),
            _ => Ok(0),
        };
        let permit = request.ctx.extensions().get::<Permit>();
        let charged =
            weight.and_then(|bytes| permit.map_or(Ok(()), |permit| permit.grow_by(bytes)));
        if let Err(refusal) = &charged
            && is_batch
        {
            self.counters.turned_away();
            self.counters.refused(&refusal.code);
        }
        charged
    }
}
