//! Charging a request, once however many layers count it in one limit.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use http::Response;
use http::request::Parts;
use smallvec::SmallVec;

use super::client::Client;
use super::rejection::Rejection;
use super::{Options, ResponseBody, headers};
use crate::http::server::{Headers, default_wait, joint_limits};
use crate::{Cost, Decision, ErrorKind, Limiter, Permit};

/// What one layer asks of its limiter.
pub(super) struct Call {
    options: Arc<Options>,
    /// In the place of the layer's limiter.
    plan: Option<Limiter>,
    client: Client,
    cost: Cost<'static>,
}

/// An admitted call, with all that it takes to undo it.
pub(super) struct Charge {
    call: Call,
    decision: Decision,
    permit: Weak<Mutex<Permit>>,
}

/// On a request: what the layers further out have done.
#[derive(Default)]
struct OuterLayers {
    charges: SmallVec<[Charge; 1]>,
    have_headers: bool,
}

/// A copy of a request, such as a retry or a part of a batch, has not been paid for.
impl Clone for OuterLayers {
    fn clone(&self) -> Self {
        Self { charges: SmallVec::new(), have_headers: self.have_headers }
    }
}

/// What an admitted request takes along to its response.
#[derive(Default)]
pub(super) struct Admission {
    headers: Option<Headers>,
    has_outer_headers: bool,
    permit: Option<Arc<Mutex<Permit>>>,
}

pub(super) enum Progress {
    Admitted(Admission),
    /// It needs the network, a turn or a lock that another process holds, or it replaces these charges.
    Pending(Call, Vec<Charge>),
}

impl Call {
    /// Goes as far as it can without waiting.
    #[inline]
    pub(super) fn begin(options: &Arc<Options>, request: &mut Parts) -> Result<Progress, Rejection> {
        if options.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return Ok(Progress::Admitted(Admission::default()));
        }
        let plan = options.limits.as_ref().and_then(|limits| limits(request));
        let plan = plan.map(|text| options.limiter.with_limits(text)).transpose()?;
        let client = options.client_of(request, plan.as_ref().unwrap_or(&options.limiter))?;
        let cost = options.cost.as_ref().map_or(Cost::One(1), |cost| cost(request));
        let mut call = Self { options: options.clone(), plan, client, cost };

        let (outer, mut replaced) = (request.extensions.get_or_insert_default::<OuterLayers>(), Vec::new());
        for index in (0..outer.charges.len()).rev() {
            let Charge { call: other, decision, .. } = &outer.charges[index];
            if (other.client.key(), &other.cost) == (call.client.key(), &call.cost)
                && let Some(joint) = joint_limits(other.limiter(), call.limiter())
            {
                if joint == other.limiter().limits() {
                    return Ok(Progress::Admitted(outer.admission(options, Headers::new(decision), None)));
                }
                call.plan = Some(call.limiter().with_limits(joint)?);
                replaced.push(outer.charges.remove(index));
            }
        }
        if replaced.is_empty() { call.try_admit(outer) } else { Ok(Progress::Pending(call, replaced)) }
    }

    #[inline]
    fn try_admit(self, outer: &mut OuterLayers) -> Result<Progress, Rejection> {
        let limiter = self.limiter();
        if self.max_wait().is_zero() && !limiter.needs_permit() && !limiter.is_remote() {
            match limiter.hit(self.client.key(), &self.cost) {
                Ok(decision) if decision.allowed() => {
                    return Ok(Progress::Admitted(outer.add(self, decision, None)));
                }
                Ok(refusal) => return Err(refusal.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        } else if let Some(permit) = limiter.try_acquire(&self.client.key(), &self.cost)? {
            return Ok(Progress::Admitted(outer.add_permit(self, permit)));
        }
        Ok(Progress::Pending(self, Vec::new()))
    }

    /// The rest of a pending call.
    pub(super) async fn admit(
        self,
        replaced: Vec<Charge>,
        request: &mut Parts,
    ) -> Result<Admission, Rejection> {
        for Charge { call, mut decision, permit } in replaced {
            call.limiter().settle_async(&mut decision, 0).await?;
            if let Some(permit) = permit.upgrade() {
                let release = permit.lock().unwrap_or_else(PoisonError::into_inner).release_task();
                release.await?;
            }
        }
        let task = self.limiter().acquire_task(self.client.key(), (&self.cost).into(), Some(self.max_wait()));
        let permit = task.await??;
        Ok(request.extensions.get_or_insert_default::<OuterLayers>().add_permit(self, permit))
    }

    fn limiter(&self) -> &Limiter {
        self.plan.as_ref().unwrap_or(&self.options.limiter)
    }

    fn max_wait(&self) -> Duration {
        let by_default = || self.plan.as_ref().map_or(self.options.default_wait, default_wait);
        self.options.max_wait.unwrap_or_else(by_default)
    }
}

impl OuterLayers {
    fn add_permit(&mut self, call: Call, mut permit: Permit) -> Admission {
        self.add(call, permit.take_decision(), permit.is_held().then(|| Arc::new(permit.into())))
    }

    #[inline(always)]
    fn add(&mut self, call: Call, decision: Decision, permit: Option<Arc<Mutex<Permit>>>) -> Admission {
        let weak = permit.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let admission = self.admission(&call.options, Headers::new(&decision), permit);
        self.charges.push(Charge { call, decision, permit: weak });
        admission
    }

    #[inline(always)]
    fn admission(
        &mut self,
        options: &Options,
        headers: Headers,
        permit: Option<Arc<Mutex<Permit>>>,
    ) -> Admission {
        let has_outer_headers = self.have_headers;
        self.have_headers |= options.shows_headers;
        Admission { headers: options.shows_headers.then_some(headers), has_outer_headers, permit }
    }
}

impl Admission {
    /// Adds the headers to the response, and has its body hold any permit.
    #[inline]
    pub(super) fn finish<B>(&mut self, mut response: Response<B>) -> Response<ResponseBody<B>> {
        if let Some(headers) = &self.headers {
            headers::add(headers, self.has_outer_headers, &mut response);
        }
        response.map(|body| ResponseBody::new(body, self.permit.take()))
    }
}
