//! A response's body, with the permit that lasts as long.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::Permit;

pin_project! {
    /// The body of a response from [`RateLimit`](super::RateLimit). Any permit is released when it ends or is dropped.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        // `None` if the layer has answered.
        #[pin]
        inner: Option<B>,
        own: Option<Bytes>,
        permit: Option<Arc<Mutex<Permit>>>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn new(inner: B, permit: Option<Arc<Mutex<Permit>>>) -> Self {
        Self { inner: Some(inner), own: None, permit }
    }

    pub(super) fn own(text: Option<String>) -> Self {
        Self { inner: None, own: text.map(Bytes::from), permit: None }
    }
}

/// An empty body, for the layers that need to make one.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(None)
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.own.take().map(|text| Ok(Frame::data(text))));
        };
        let frame = ready!(inner.poll_frame(context));
        if !matches!(frame, Some(Ok(_))) {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.own.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let own = || SizeHint::with_exact(self.own.as_ref().map_or(0, Bytes::len) as u64);
        self.inner.as_ref().map_or_else(own, B::size_hint)
    }
}
