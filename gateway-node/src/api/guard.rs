//! What is refused before a request's body is read, or before it is decoded.

use connectrpc::interceptor::{Next, UnaryRequest, UnaryResponse};
use connectrpc::{CodecFormat, ConnectError, Interceptor, RequestHead, StreamType, async_trait};
use http::header::CONTENT_LENGTH;

use super::budget::{Unanswered, check_json};
use super::{Caller, MESSAGE_BYTES_MAX, forbidden, rights};
use crate::proto::{BOUNDARY_SERVICE_SERVICE_NAME, Refusal};
use crate::zone::Zone;

pub struct Guard(pub Zone);

#[async_trait]
impl Interceptor for Guard {
    async fn intercept_head(&self, head: &mut RequestHead<'_>) -> Result<(), ConnectError> {
        let caller: &Caller = head
            .extensions()
            .get()
            .expect("every connection has a caller");
        // BoundaryService goes on to check streams, destinations and consumers, call by call.
        // Anything else, present or future, is an operator's.
        let right = match head.path().trim_start_matches('/').split_once('/') {
            Some((BOUNDARY_SERVICE_SERVICE_NAME, "AppendFact" | "AppendFacts" | "PutObject")) => {
                rights::any_append
            }
            Some((BOUNDARY_SERVICE_SERVICE_NAME, _)) => rights::any_consume,
            _ => rights::operate,
        };
        right(&self.0.layout().config, caller).map_err(forbidden)?;
        // The library's own refusal of this could be mistaken for `stream_full`.
        let length = head
            .header(CONTENT_LENGTH)
            .and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
        let unary = head
            .spec()
            .is_some_and(|spec| spec.stream_type == StreamType::Unary);
        if unary && length > Some(MESSAGE_BYTES_MAX) {
            let why = format!(
                "the request exceeds the limit of {MESSAGE_BYTES_MAX} bytes; send smaller batches"
            );
            return Err(Refusal::new("too_large", why).into());
        }
        if let Some(unanswered) = head.extensions().get::<Unanswered>() {
            unanswered.check(length.unwrap_or(0).min(MESSAGE_BYTES_MAX))?;
        }
        Ok(())
    }

    async fn intercept_unary(
        &self,
        request: UnaryRequest,
        next: Next<'_>,
    ) -> Result<UnaryResponse, ConnectError> {
        if request.payload.format() == CodecFormat::Json {
            check_json(request.payload.bytes())?;
        }
        next.run(request).await
    }
}
