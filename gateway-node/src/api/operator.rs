//! `OperatorService`: status, look-ups and repairs.

use std::sync::Arc;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::storage::StorageError;
use bsfg_proto::*;
use bsfg_zone::config::Difference;
use bsfg_zone::{Change, Probe, Reader, Zone};
use connectrpc::{RequestContext, Response, ServiceRequest, ServiceResult};
use tokio::sync::{mpsc, oneshot};

use super::{caller, consume, names, objects, quarantine, refused};
use crate::link::peers::Connections;
use crate::link::ping::ping;
use crate::monitor::status;
use crate::{evidence, trace};

/// A request to put `bsfg.toml` in force. It goes to the service, whose network must change too.
/// The reply says what has changed.
pub type Reload = (Change, oneshot::Sender<anyhow::Result<Vec<Difference>>>);

/// The guard has checked the caller's right before any call gets here.
pub struct Operator {
    pub zone: Arc<Zone>,
    pub reloads: mpsc::Sender<Reload>,
    pub connections: Connections,
}

impl Operator {
    /// Does `work` in the caller's name, on a thread that may block.
    async fn operate<R: Send + 'static>(
        &self,
        context: RequestContext,
        work: impl FnOnce(&Zone, &str) -> Result<R, Refusal> + Send + 'static,
    ) -> ServiceResult<R> {
        let by = caller(&context).name().into_owned();
        Response::ok(
            self.zone
                .blocking(move |zone| work(zone, &by))
                .await
                .map_err(refused)?,
        )
    }

    async fn request_reload(&self, change: Change) -> anyhow::Result<Vec<Difference>> {
        let (reply, outcome) = oneshot::channel();
        self.reloads.send((change, reply)).await?;
        outcome.await?
    }
}

#[allow(
    refining_impl_trait,
    reason = "the generated trait returns `impl Encodable`"
)]
impl OperatorService for Operator {
    async fn status(
        &self,
        context: RequestContext,
        _: ServiceRequest<'_, StatusRequest>,
    ) -> ServiceResult<StatusResponse> {
        let status_json = |zone: &Zone| serde_json::to_string(&status(zone)).expect("plain data");
        self.operate(context, move |zone, _| {
            Ok(StatusResponse {
                status_json: status_json(zone),
            })
        })
        .await
    }

    async fn ping(
        &self,
        _: RequestContext,
        request: ServiceRequest<'_, PingRequest>,
    ) -> ServiceResult<PingResponse> {
        let PingRequest { to_zone, stream } = request.to_owned_message();
        let stream = names::stream(&stream).map_err(refused)?;
        self.zone.layout().stream(&stream).map_err(refused)?;
        let to = to_zone.parse();
        let probe = Probe {
            stream,
            from: self.zone.name().parse().expect("checked with bsfg.toml"),
            to: to.map_err(|why: String| refused(Refusal::new(Code::NoRoute, why)))?,
            hops: 0,
        };
        let ping = ping(&self.zone, &self.connections, probe).await;
        Response::ok(PingResponse {
            ping_json: serde_json::to_string(&ping).expect("plain data"),
        })
    }

    async fn trace(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, TraceRequest>,
    ) -> ServiceResult<TraceResponse> {
        let request = request.to_owned_message();
        self.operate(context, move |zone, _| {
            Ok(TraceResponse {
                trace_json: trace::query(zone, &request)?,
            })
        })
        .await
    }

    async fn list_unanswered(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ListUnansweredRequest>,
    ) -> ServiceResult<ListUnansweredResponse> {
        let request = request.to_owned_message();
        let stream = names::stream(&request.stream).map_err(refused)?;
        self.operate(context, move |zone, _| {
            trace::unanswered(zone, &stream, &request)
        })
        .await
    }

    async fn close_batch(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, CloseBatchRequest>,
    ) -> ServiceResult<CloseBatchResponse> {
        let id = request.to_owned_message().correlation_id;
        self.operate(context, move |zone, by| evidence::close(zone, &id, by))
            .await
    }

    async fn export_evidence(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ExportEvidenceRequest>,
    ) -> ServiceResult<ExportEvidenceResponse> {
        let request = request.to_owned_message();
        self.operate(context, move |zone, _| evidence::export(zone, &request))
            .await
    }

    async fn list_objects(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ListObjectsRequest>,
    ) -> ServiceResult<ListObjectsResponse> {
        let request = request.to_owned_message();
        self.operate(context, move |zone, _| objects::list(zone, &request))
            .await
    }

    async fn reload(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ReloadRequest>,
    ) -> ServiceResult<ReloadResponse> {
        let ReloadRequest { force, note } = request.to_owned_message();
        let change = Change {
            force,
            note,
            by: caller(&context).name().into(),
        };
        let changes =
            self.request_reload(change).await.map_err(|error| {
                let error = error
                    .downcast::<StorageError>()
                    .map_or_else(|error| error, |error| Refusal::from(error).into());
                refused(error.downcast::<Refusal>().unwrap_or_else(|error| {
                    Refusal::new(Code::InvalidConfig, format!("{error:#}"))
                }))
            })?;
        Response::ok(ReloadResponse {
            changes: changes.iter().map(ToString::to_string).collect(),
        })
    }

    async fn add_consumer(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, AddConsumerRequest>,
    ) -> ServiceResult<CursorResponse> {
        let request = request.to_owned_message();
        let reader = reader(&context, &request.consumer)?;
        let (start, wanted) = consume::settings(&request.settings).map_err(refused)?;
        self.operate(context, move |zone, _| {
            let added = zone.add_consumer(&reader, start, &wanted)?;
            Ok(CursorResponse {
                cursor: added.cursor.0,
                added: added.is_new,
            })
        })
        .await
    }

    async fn rewind_consumer(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, RewindConsumerRequest>,
    ) -> ServiceResult<CursorResponse> {
        let request = request.to_owned_message();
        let (reader, to) = (reader(&context, &request.consumer)?, Offset(request.cursor));
        self.operate(context, move |zone, _| {
            Ok(CursorResponse {
                cursor: zone.rewind_consumer(&reader, to, request.since_unix_ms)?.0,
                added: false,
            })
        })
        .await
    }

    async fn remove_consumer(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, RemoveConsumerRequest>,
    ) -> ServiceResult<RemoveConsumerResponse> {
        let request = request.to_owned_message();
        let reader = reader(&context, &request.consumer)?;
        self.operate(context, move |zone, _| {
            Ok(RemoveConsumerResponse {
                unconfirmed: zone.remove_consumer(&reader, request.force)?,
            })
        })
        .await
    }

    async fn list_quarantine(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, QuarantineRequest>,
    ) -> ServiceResult<QuarantineResponse> {
        let ids = request.to_owned_message().ids;
        self.operate(context, move |zone, _| quarantine::list(zone, &ids))
            .await
    }

    async fn retry_quarantine(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, QuarantineRequest>,
    ) -> ServiceResult<QuarantineResponse> {
        let ids = request.to_owned_message().ids;
        self.operate(context, move |zone, by| quarantine::retry(zone, &ids, by))
            .await
    }

    async fn drop_quarantine(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, QuarantineRequest>,
    ) -> ServiceResult<QuarantineResponse> {
        let QuarantineRequest { ids, force } = request.to_owned_message();
        self.operate(context, move |zone, by| {
            quarantine::discard(zone, &ids, force, by)
        })
        .await
    }

    async fn forget_connector(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ForgetConnectorRequest>,
    ) -> ServiceResult<ForgetConnectorResponse> {
        let ForgetConnectorRequest { name, force } = request.to_owned_message();
        self.operate(context, move |zone, by| {
            zone.forget_connector(&name, force, by)?;
            Ok(ForgetConnectorResponse {})
        })
        .await
    }

    async fn drop_held(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, DropHeldRequest>,
    ) -> ServiceResult<DropHeldResponse> {
        let DropHeldRequest {
            stream,
            siding,
            force,
        } = request.to_owned_message();
        let log = names::log(&stream, &siding).map_err(refused)?;
        self.operate(context, move |zone, by| {
            Ok(DropHeldResponse {
                discarded: zone.drop_held((&log.stream, &siding), force, by)?,
            })
        })
        .await
    }

    async fn acknowledge_alerts(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, AcknowledgeAlertsRequest>,
    ) -> ServiceResult<AcknowledgeAlertsResponse> {
        let which = request.to_owned_message().alerts;
        self.operate(context, move |zone, by| {
            let ids = zone
                .acknowledge(&which, by)?
                .into_iter()
                .map(|alert| alert.id)
                .collect();
            Ok(AcknowledgeAlertsResponse { ids })
        })
        .await
    }
}

fn reader(context: &RequestContext, named: &ConsumerName) -> Result<Reader, bsfg_proto::Refusal> {
    let log = names::log(&named.stream, &named.outbox)?;
    Ok(caller(context).reader(log, names::consumer(&named.name)?))
}
