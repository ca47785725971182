//! `BoundaryService`: the whole contract with applications.

use std::sync::Arc;

use bsfg_proto::*;
use bsfg_zone::Zone;
use connectrpc::{
    ConnectError, Encodable, InboundStream, RequestContext, Response, ServiceRequest,
    ServiceResult, ServiceStream,
};

use super::{ConnectionState, append, caller, consume, objects, refused};
use crate::monitor::Counters;

pub struct Boundary {
    pub zone: Arc<Zone>,
    pub counters: Arc<Counters>,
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
            halts_on_refusal: false,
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
            halts_on_refusal: request.halt_on_refusal,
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
        let fetch = consume::fetch(&self.zone, caller(&context), request.to_owned_message());
        let fetch = fetch.map_err(refused)?;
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
        self.counters.confirmed();
        let confirmed = consume::confirm(&self.zone, caller(&context), request.to_owned_message());
        Response::ok(confirmed.await.map_err(refused)?)
    }

    async fn lease_consumer(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, LeaseConsumerRequest>,
    ) -> ServiceResult<LeaseConsumerResponse> {
        let ConnectionState {
            caller, session, ..
        } = ConnectionState::of(context.extensions());
        let leased = consume::lease(&self.zone, (caller, session), request.to_owned_message());
        Response::ok(leased.await.map_err(refused)?)
    }

    async fn put_object(
        &self,
        context: RequestContext,
        requests: InboundStream<PutObjectRequest>,
    ) -> ServiceResult<PutObjectResponse> {
        Response::ok(objects::put(&self.zone, caller(&context), requests).await?)
    }

    async fn get_object(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, GetObjectRequest>,
    ) -> ServiceResult<ServiceStream<GetObjectResponse>> {
        let request = request.to_owned_message();
        Response::ok(objects::get(&self.zone, caller(&context), request).await?)
    }
}
