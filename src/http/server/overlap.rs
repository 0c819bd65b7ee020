//! Two helpers on one request, whose limits count in the same place.

use std::sync::Arc;

use super::headers::capacity;
use crate::{Limiter, Limits};

/// Returns the limits that stand for both, if a charge to each limiter would count twice in some limit.
///
/// They are the outer's limits, each replaced by the inner's of the same identity if that is tighter, and then the
/// inner's others. So if they equal the outer's, its charge is enough. Otherwise take that back, and charge these.
///
/// ```
/// let api = rlimit::Limiter::new("5/second; 100/minute")?;
/// let joint = |route| rlimit::http::server::joint_limits(&api, &api.with_limits(route).unwrap());
/// assert_eq!(joint("10/minute; 50/day"), Some("5/second; 10/minute; 50/day".parse()?));
/// assert_eq!(joint("500/minute"), Some(api.limits()));
/// assert_eq!(joint("search: 10/minute"), None);
/// # Ok::<(), rlimit::Error>(())
/// ```
pub fn joint_limits(outer: &Limiter, inner: &Limiter) -> Option<Limits> {
    let (ours, theirs) = (outer.limits.load(), inner.limits.load());
    let places = || {
        theirs.entries.iter().map(|entry| ours.entries.iter().position(|it| it.identity == entry.identity))
    };
    if places().all(|place| place.is_none()) || !have_one_state(outer, inner) {
        return None;
    }
    let mut joint = ours.limits.to_vec();
    for (limit, place) in theirs.limits.iter().zip(places()) {
        match place.map(|place| &mut joint[place]) {
            Some(own) if limit.count() < own.count() || capacity(limit) < capacity(own) => *own = *limit,
            Some(_) => {}
            None => joint.push(*limit),
        }
    }
    // Too many for one call are charged apart, which errs on the safe side.
    Limits::new(joint).ok()
}

fn have_one_state(one: &Limiter, other: &Limiter) -> bool {
    Arc::ptr_eq(&one.core, &other.core)
        || !one.is_private() && one.name() == other.name() && one.store() == other.store()
}
