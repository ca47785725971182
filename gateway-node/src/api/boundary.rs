//! `BoundaryService`: the whole contract with applications.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::Code;
use bsfg_core::Offset;
use bsfg_proto::PAGE_FACTS_MAX;
use bsfg_proto::*;
use bsfg_zone::{Fetch, LogRef, Receipt, Zone};
use connectrpc::{
    ConnectError, Encodable, InboundStream, RequestContext, Response, ServiceRequest,
    ServiceResult, ServiceStream,
};

use super::{ConnectionState, append, caller, forbidden, names, objects, refused, rights};
use crate::monitor::Counters;

const PAGE_FACTS_DEFAULT: u32 = 100;
const WAIT_MAX: Duration = Duration::from_secs(60);

pub struct Boundary {
    pub zone: Arc<Zone>,
    pub counters: Arc<Counters>,
}

impl Boundary {
    /// The log that a request names, if the caller may read it as `consumer`.
    fn log(
        &self,
        context: &RequestContext,
        stream: &str,
        outbox: &str,
        consumer: &str,
    ) -> Result<LogRef, Refusal> {
        let (log, consumer) = (names::log(stream, outbox)?, names::consumer(consumer)?);
        let config = &self.zone.layout().config;
        rights::consume(config, caller(context), &log.stream, consumer).map_err(forbidden)?;
        Ok(log)
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

#[allow(refining_impl_trait)]
impl BoundaryService for Boundary {
    async fn append_fact(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, AppendFactRequest>,
    ) -> ServiceResult<AppendFactResponse> {
        let append = append::Request {
            counters: &self.counters,
            caller: caller(&context),
            stream: request.stream,
            bytes: request.bytes().len(),
            turn: context.extensions().get(),
            has_deadline: context.deadline().is_some(),
        };
        let fact = [(&*request.envelope, &*request.fact)];
        let appended = append
            .append(&self.zone, fact.into_iter())
            .await?
            .next()
            .expect("one result")?;
        Response::ok(AppendFactResponse {
            offset: appended.offset.0,
            duplicate: appended.duplicate,
        })
    }

    async fn append_facts(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, AppendFactsRequest>,
    ) -> ServiceResult<AppendFactsResponse> {
        fn parts<'a>(new: &'a NewFactView<'a>) -> (&'a EnvelopeView<'a>, &'a FactView<'a>) {
            (&new.envelope, &new.fact)
        }
        let append = append::Request {
            counters: &self.counters,
            caller: caller(&context),
            stream: request.stream,
            bytes: request.bytes().len(),
            turn: context.extensions().get(),
            has_deadline: context.deadline().is_some(),
        };
        let results = append
            .append(&self.zone, request.facts.iter().map(parts))
            .await?
            .map(|result| match result {
                Ok(appended) => AppendResult {
                    offset: appended.offset.0,
                    duplicate: appended.duplicate,
                    ..Default::default()
                },
                Err(refusal) => AppendResult {
                    refusal: refusal.into(),
                    ..Default::default()
                },
            });
        Response::ok(AppendFactsResponse {
            results: results.collect(),
        })
    }

    async fn fetch_facts(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, FetchFactsRequest>,
    ) -> ServiceResult<impl Encodable<FetchFactsResponse> + Send + use<>> {
        let fetch = Fetch {
            log: self.log(
                &context,
                request.stream,
                request.outbox,
                request.consumer_name,
            )?,
            consumer: given(request.consumer_name),
            after: request.after.map(Offset),
            limit: match request.limit {
                0 => PAGE_FACTS_DEFAULT,
                limit @ ..=PAGE_FACTS_MAX => limit,
                _ => {
                    return Err(Refusal::new(
                        Code::TooLarge,
                        format!("limit: a page is at most {PAGE_FACTS_MAX} facts"),
                    )
                    .into());
                }
            } as usize,
            wait: Duration::from_millis(request.wait_ms.into()).min(WAIT_MAX),
        };
        let ConnectionState {
            replies, shutdown, ..
        } = ConnectionState::of(context.extensions());
        self.counters.fetched();
        let reply = shutdown
            .run_until_cancelled(replies.fetch(&self.zone, fetch))
            .await;
        let reply = reply.ok_or_else(|| ConnectError::unavailable("the gateway is stopping"))?;
        Response::ok(reply.map_err(refused)?)
    }

    async fn confirm_receipt(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ConfirmReceiptRequest>,
    ) -> ServiceResult<ConfirmReceiptResponse> {
        let log = self.log(
            &context,
            request.stream,
            request.outbox,
            request.consumer_name,
        )?;
        // A consumer holds its log back, and a full outbox stops all that goes to that peer.
        if log.outbox.is_some() && !self.zone.has_consumer(&log, request.consumer_name) {
            rights::add_outbox_consumer(&self.zone.layout().config, caller(&context))
                .map_err(forbidden)?;
        }
        let receipt = match (request.offset, request.position) {
            (Some(offset), "") => Receipt::Offset(Offset(offset)),
            (None, "") | (Some(_), _) => {
                return Err(
                    Refusal::new(Code::InvalidOffset, "give either offset or position").into(),
                );
            }
            (None, position) => Receipt::Position(
                position
                    .parse()
                    .map_err(|why| Refusal::new(Code::InvalidOffset, why))?,
            ),
        };
        self.counters.confirmed();
        let cursor = self
            .zone
            .confirm(log, request.consumer_name.to_owned(), receipt)
            .await
            .map_err(refused)?;
        Response::ok(ConfirmReceiptResponse { cursor: cursor.0 })
    }

    async fn put_object(
        &self,
        _: RequestContext,
        requests: InboundStream<PutObjectRequest>,
    ) -> ServiceResult<PutObjectResponse> {
        Response::ok(objects::put(&self.zone, requests).await?)
    }

    async fn get_object(
        &self,
        _: RequestContext,
        request: ServiceRequest<'_, GetObjectRequest>,
    ) -> ServiceResult<ServiceStream<GetObjectResponse>> {
        Response::ok(objects::get(&self.zone, request.to_owned_message()).await?)
    }
}
