//! Charging a request, and passing it on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::charge::{Admission, Call, Progress};
use super::{Options, ResponseBody};

/// The service that [`RateLimitLayer`](super::RateLimitLayer) makes.
#[derive(Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) options: Arc<Options>,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let state = match Call::begin(&self.options, &mut head) {
            Ok(Progress::Admitted(admission)) => {
                State::Called { future: self.inner.call(Request::from_parts(head, body)), admission }
            }
            Ok(Progress::Pending(call, replaced)) => {
                // The service that is ready goes with the request.
                let spare = self.clone();
                let Self { mut inner, options } = mem::replace(self, spare);
                let future = async move {
                    Ok(match call.admit(replaced, &mut head).await {
                        Ok(mut admission) => {
                            admission.finish(inner.call(Request::from_parts(head, body)).await?)
                        }
                        Err(rejection) => options.reject(&head, rejection),
                    })
                };
                State::Pending { future: Box::pin(future) }
            }
            Err(rejection) => State::Rejected { response: Some(self.options.reject(&head, rejection)) },
        };
        ResponseFuture { state }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> fmt::Debug for RateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("limiter", &self.options.limiter).finish_non_exhaustive()
    }
}

type Answer<B, E> = Result<Response<ResponseBody<B>>, E>;

pin_project! {
    /// The future of [`RateLimit`]. Dropping it leaves the queue, or releases the permit.
    pub struct ResponseFuture<F, B, E> {
        #[pin]
        state: State<F, B, E>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, B, E> {
        Called { #[pin] future: F, admission: Admission },
        Pending { future: Pin<Box<dyn Future<Output = Answer<B, E>> + Send>> },
        Rejected { response: Option<Response<ResponseBody<B>>> },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ResponseFuture<F, B, E> {
    type Output = Answer<B, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            Projected::Called { future, admission } => Poll::Ready(match ready!(future.poll(context)) {
                Ok(response) => Ok(admission.finish(response)),
                Err(error) => {
                    *admission = Admission::default();
                    Err(error)
                }
            }),
            Projected::Pending { future } => future.as_mut().poll(context),
            Projected::Rejected { response } => Poll::Ready(Ok(response.take().expect("a future ends once"))),
        }
    }
}
