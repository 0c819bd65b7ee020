//! The answers to requests that do not reach the service.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{Method, Response};

use super::{Options, ResponseBody};
use crate::clock::{nanos, uptime_ns};
use crate::http::server::{Headers, Problem};
use crate::{Decision, Error};

const ERROR_INTERVAL: Duration = Duration::from_secs(10);
const GRPC: &str = "application/grpc";
const NO_PEER: &str = "The rate limiter cannot tell the client's address. In axum, serve \
    app.into_make_service_with_connect_info::<SocketAddr>() and turn on librlimit's feature axum; in tonic, turn on \
    its feature tonic; elsewhere, use RateLimitLayer::peer.";

pub(super) enum Rejection {
    Refused(Box<Headers>),
    Failed(Error),
    NoPeer,
}

impl From<Decision> for Rejection {
    fn from(refusal: Decision) -> Self {
        Self::Refused(Box::new(Headers::new(&refusal)))
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Options {
    pub(super) fn reject<B>(&self, request: &Parts, rejection: Rejection) -> Response<ResponseBody<B>> {
        let log = |cause: &dyn std::fmt::Display| {
            if self.error_log.is_due(ERROR_INTERVAL) {
                log::error!(target: "rlimit", "{cause}");
            }
        };
        match rejection {
            Rejection::Refused(headers) => {
                let mut response =
                    answer(request, Ok(Problem::Refused { retry_after: headers.retry_after() }));
                if self.shows_headers {
                    super::headers::add(&headers, false, &mut response);
                }
                // So that a layer further out does not show what it has left.
                response.extensions_mut().insert(*headers);
                response
            }
            Rejection::Failed(error) => {
                log(&error);
                let is_store = error.kind().is_store();
                answer(
                    request,
                    is_store.then_some(Problem::StoreDown).ok_or("The rate limit cannot be applied."),
                )
            }
            Rejection::NoPeer => {
                log(&NO_PEER);
                answer(request, Err(NO_PEER))
            }
        }
    }
}

/// The response for a problem, or else for a mistake in the server, which is a 500.
fn answer<B>(request: &Parts, problem: Result<Problem, &'static str>) -> Response<ResponseBody<B>> {
    let mut response = Response::builder().header(CACHE_CONTROL, "no-store");
    if let Ok(problem) = problem {
        response = response.extension(problem);
        if let Some(seconds) = problem.retry_after() {
            response = response.header(RETRY_AFTER, seconds);
        }
    }
    let content_type = request.headers.get(CONTENT_TYPE).filter(|_| request.method == Method::POST);
    let (response, body) =
        match (content_type.filter(|it| it.as_bytes().starts_with(GRPC.as_bytes())), problem) {
            // A gRPC client would report a 429 as UNAVAILABLE, with no message.
            (Some(content_type), _) => {
                let (status, message) = match problem {
                    Ok(refusal @ Problem::Refused { .. }) => (8, refusal.detail()), // RESOURCE_EXHAUSTED
                    Ok(other) => (14, other.detail()),                              // UNAVAILABLE
                    Err(mistake) => (13, mistake.into()),                           // INTERNAL
                };
                let response = response.header(CONTENT_TYPE, content_type);
                (response.header("grpc-status", status).header("grpc-message", message), None)
            }
            (None, Ok(problem)) => (
                response.status(problem.status().0).header(CONTENT_TYPE, Problem::CONTENT_TYPE),
                Some(problem.body()),
            ),
            (None, Err(mistake)) => {
                (response.status(500).header(CONTENT_TYPE, "text/plain"), Some(mistake.into()))
            }
        };
    response.body(ResponseBody::own(body)).expect("the status and headers are valid")
}

/// Keeps one kind of message from flooding the log.
#[derive(Default)]
pub(super) struct LogInterval {
    quiet_until: AtomicU64,
}

impl LogInterval {
    /// Returns `true` at most once in each interval.
    pub(super) fn is_due(&self, interval: Duration) -> bool {
        let now = uptime_ns();
        self.quiet_until
            .fetch_update(Relaxed, Relaxed, |until| (until <= now).then(|| now + nanos(interval)))
            .is_ok()
    }

    pub(super) fn postpone(&self, interval: Duration) {
        self.quiet_until.store(uptime_ns() + nanos(interval), Relaxed);
    }
}
