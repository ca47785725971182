//! `ConnectorService`: from its requests to the zone's terms.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::{Code, Refusal};
use bsfg_proto::*;
use bsfg_zone::Zone;
use bsfg_zone::connectors::{self, Name, Report};
use connectrpc::{RequestContext, Response, ServiceRequest, ServiceResult};

use super::{ConnectionState, caller, names, refused};

const LOSSES_MAX: usize = 16;

pub struct Connectors(pub Arc<Zone>);

impl Connectors {
    /// Does `work` for the caller's connector of this name, on a thread that may block.
    async fn serve<R: Send + 'static>(
        &self,
        (context, name): (&RequestContext, &str),
        work: impl FnOnce(&Zone, &Name) -> Result<R, Refusal> + Send + 'static,
    ) -> ServiceResult<R> {
        let name = Name::new(caller(context).client(), name).map_err(refused)?;
        let outcome = self.0.blocking(move |zone| work(zone, &name)).await;
        Response::ok(outcome.map_err(refused)?)
    }
}

#[allow(refining_impl_trait)]
impl ConnectorService for Connectors {
    async fn report(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ConnectorReport>,
    ) -> ServiceResult<ConnectorOrders> {
        let session = ConnectionState::of(context.extensions()).session.clone();
        let report = report(request.to_owned_message()).map_err(refused)?;
        self.serve((&context, request.name), move |zone, name| {
            let orders = zone.report_connector(name, report, &session)?;
            let granted = orders.is_some();
            let retry = orders.into_iter().flat_map(|orders| orders.retry);
            let retry = retry.map(|(kept, content)| Rejected {
                id: kept.id,
                content,
                ..Default::default()
            });
            Ok(ConnectorOrders {
                granted,
                zone: zone.name(),
                retry: retry.collect(),
            })
        })
        .await
    }

    async fn keep(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, KeepRequest>,
    ) -> ServiceResult<KeepResponse> {
        let KeepRequest {
            name,
            rejected,
            lost,
            marks,
            mut revision,
        } = request.to_owned_message();
        self.serve((&context, &name), move |zone, name| {
            let rejected = rejected.into_iter().map(|it| connectors::Rejected {
                reason: it.reason,
                message_id: it.message_id,
                content: it.content,
            });
            if rejected.len() > 0 {
                zone.keep_rejected(name, &rejected.collect::<Vec<_>>())?;
            }
            (lost.iter().take(LOSSES_MAX)).try_for_each(|what| zone.note_loss(name, what))?;
            if !marks.is_empty() {
                let marks: Vec<_> = marks.into_iter().map(|it| (it.key, it.value)).collect();
                revision = zone.set_marks(name, revision, &marks)?;
            }
            Ok(KeepResponse { revision })
        })
        .await
    }

    async fn list_marks(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, ListMarksRequest>,
    ) -> ServiceResult<ListMarksResponse> {
        let after = request.after.to_owned();
        self.serve((&context, request.name), move |zone, name| {
            let (revision, marks) = zone.marks(name, &after)?;
            let marks = marks.into_iter().map(|(key, value)| Mark { key, value });
            Ok(ListMarksResponse {
                marks: marks.collect(),
                revision,
            })
        })
        .await
    }
}

fn report(given: ConnectorReport) -> Result<Report, Refusal> {
    let unknown = |_| {
        Refusal::new(
            Code::InvalidConfig,
            "the connector is newer than its gateway",
        )
    };
    let outcome = |it: Rejected| (it.id, Some(it.reason).filter(|why| !why.is_empty()));
    Ok(Report {
        instance: given.instance,
        kind: given.kind,
        is_output: given.is_output,
        stream: names::stream(&given.stream)?.into(),
        state: given.state.parse().map_err(unknown)?,
        trouble: given.trouble,
        trouble_for: Duration::from_millis(given.trouble_ms),
        notice: given.notice,
        unread: given.unread,
        facts: given.facts,
        silent_after: (given.silent_after_ms > 0)
            .then(|| Duration::from_millis(given.silent_after_ms)),
        retried: given.retried.into_iter().map(outcome).collect(),
    })
}
