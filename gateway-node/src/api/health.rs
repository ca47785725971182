//! `grpc.health.v1`: whether this gateway is ready, as `/readyz` has it.

use std::sync::Arc;
use std::time::Duration;

use bsfg_proto::health::health_check_response::ServingStatus;
use bsfg_proto::health::{Health, HealthCheckRequest, HealthCheckResponse};
use bsfg_proto::{BOUNDARY_SERVICE_SERVICE_NAME, OPERATOR_SERVICE_SERVICE_NAME};
use bsfg_zone::Zone;
use connectrpc::{
    ConnectError, RequestContext, Response, ServiceRequest, ServiceResult, ServiceStream,
};
use futures::{StreamExt, stream};

use crate::monitor::storage_failure;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A standby has no zone.
#[derive(Clone)]
pub struct Readiness(pub Option<Arc<Zone>>);

impl Readiness {
    fn of(&self, service: &str) -> ServingStatus {
        match (service, &self.0) {
            ("" | BOUNDARY_SERVICE_SERVICE_NAME | OPERATOR_SERVICE_SERVICE_NAME, zone) => {
                match zone
                    .as_ref()
                    .is_some_and(|zone| storage_failure(zone).is_none())
                {
                    true => ServingStatus::SERVING,
                    false => ServingStatus::NOT_SERVING,
                }
            }
            _ => ServingStatus::SERVICE_UNKNOWN,
        }
    }
}

fn response(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse {
        status: status.into(),
    }
}

#[allow(
    refining_impl_trait,
    reason = "the generated trait returns `impl Encodable`"
)]
impl Health for Readiness {
    async fn check(
        &self,
        _: RequestContext,
        request: ServiceRequest<'_, HealthCheckRequest>,
    ) -> ServiceResult<HealthCheckResponse> {
        match self.of(request.service) {
            ServingStatus::SERVICE_UNKNOWN => Err(ConnectError::not_found("no such service")),
            status => Response::ok(response(status)),
        }
    }

    async fn watch(
        &self,
        _: RequestContext,
        request: ServiceRequest<'_, HealthCheckRequest>,
    ) -> ServiceResult<ServiceStream<HealthCheckResponse>> {
        let start = (self.clone(), request.service.to_owned(), None);
        let changes = stream::unfold(start, async |(readiness, service, told)| {
            loop {
                let status = readiness.of(&service);
                if told != Some(status) {
                    return Some((Ok(response(status)), (readiness, service, Some(status))));
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Response::ok(changes.boxed())
    }
}
