//! A small, bounded HTTP/1 server, for the console and for the metrics listener.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::os::descriptors;
use bsfg_base::os::places::Places;
use bsfg_base::os::tcp::next_caller;
use bytes::Bytes;
use http::{StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;

const REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
/// A connection carries one request, and is given this long for all of it.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(120);
/// Nothing runs or loads but what the page's own server sends as a script, a style or an image.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub type Request = http::Request<Incoming>;
pub type Reply = http::Response<Full<Bytes>>;

/// Serves until it is dropped.
pub async fn serve<A>(listener: TcpListener, answer: impl Fn(Request) -> A + Clone + Send + 'static)
where
    A: Future<Output = Reply> + Send + 'static,
{
    let (places, mut connections) = (Places::new(descriptors::for_web()), JoinSet::new());
    loop {
        let (stream, _, place) = next_caller(&listener, &places).await;
        while connections.try_join_next().is_some() {}
        let place = Arc::new(place);
        let (answer, asking) = (answer.clone(), place.clone());
        let service = service_fn(move |request| {
            asking.mark_used();
            let reply = answer(request);
            async { Ok::<_, Infallible>(reply.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME_MAX)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections
            .spawn(async move { _ = place.hold(timeout(CONNECTION_TIME_MAX, connection)).await });
    }
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    http::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::REFERRER_POLICY, "no-referrer")
        .header(header::CACHE_CONTROL, "no-store")
        .body(Full::new(body.into()))
        .expect("constant headers")
}

pub fn text(status: StatusCode, line: &str) -> Reply {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}
