//! The verbs that correct, pause, forget and reconfigure.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use super::answer::{read_ticket, rlimit_ticket, write_ticket};
use super::handle::{rlimit_limiter, run};
use super::input::{self, required};
use super::status::{Result, explain, guard, rlimit_status};
use crate::{Cost, Limiter, Stats};

/// How much a store holds.
#[repr(C)]
#[derive(Default)]
pub struct rlimit_statistics {
    /// The keys that have usage, a pause or a booking.
    pub keys: u64,
    /// The size of the state.
    pub bytes: u64,
    /// The keys that a full store forgot while they still had usage.
    pub evicted: u64,
    /// The calls of this limiter, in this process, that the store failed.
    pub store_errors: u64,
    /// Room for later versions; zero.
    pub reserved: [u64; 4],
}

/// Sets the cost of an admitted call once it is known, and updates the ticket. A cost of 0 refunds it all.
///
/// Tickets come from `rlimit_hit_ex`, `rlimit_reserve_ex`, `rlimit_wait_ex` and tasks. Extra cost is charged now,
/// even into debt. A refund returns to the window it was taken from, if that still counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rlimit_settle(
    limiter: Option<&rlimit_limiter>,
    ticket: *mut rlimit_ticket,
    cost: u64,
) -> rlimit_status {
    // SAFETY: unless NULL, `ticket` is writable.
    run(limiter, |limiter| unsafe { settle(limiter, ticket, &cost.into()) })
}

/// Refuses the key for this long: a ban, or an upstream's Retry-After. It never shortens a pause.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rlimit_pause(
    limiter: Option<&rlimit_limiter>,
    key: *const c_char,
    key_len: usize,
    duration_ns: u64,
) -> rlimit_status {
    let duration = Duration::from_nanos(duration_ns);
    // SAFETY: unless NULL, `key` has its stated length.
    run(limiter, |limiter| Ok(limiter.pause(unsafe { input::key(key, key_len) }?, duration)?))
}

/// Forgets a key's usage, bookings and pause.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rlimit_reset(
    limiter: Option<&rlimit_limiter>,
    key: *const c_char,
    key_len: usize,
) -> rlimit_status {
    // SAFETY: unless NULL, `key` has its stated length.
    run(limiter, |limiter| Ok(limiter.reset(unsafe { input::key(key, key_len) }?)?))
}

/// Forgets every key.
#[unsafe(no_mangle)]
pub extern "C" fn rlimit_clear(limiter: Option<&rlimit_limiter>) -> rlimit_status {
    run(limiter, |limiter| Ok(limiter.clear()?))
}

/// Changes the limits while other threads go on calling. On failure the reason is in `error`, which may be NULL.
///
/// Usage carries over when only a count, a burst or a capacity changes. A limit with another label, algorithm,
/// period, offset, refill or `dry_run` starts afresh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rlimit_set_limits(
    limiter: Option<&rlimit_limiter>,
    limits: *const c_char,
    error: *mut c_char,
    error_size: usize,
) -> rlimit_status {
    // SAFETY: unless NULL, `limits` ends with a NUL; `error` is writable.
    unsafe {
        let set = guard(|| {
            Ok(required(limiter, "limiter")?.limiter.set_limits(&*input::text(limits, "limits")?)?)
        });
        run(limiter, |_| set.clone());
        explain(set, error, error_size)
    }
}

/// Counts what the store holds, which takes time in proportion.
#[unsafe(no_mangle)]
pub extern "C" fn rlimit_stats(
    limiter: Option<&rlimit_limiter>,
    out: Option<&mut MaybeUninit<rlimit_statistics>>,
) -> rlimit_status {
    let out = out.map(|out| out.write(rlimit_statistics::default()));
    run(limiter, |limiter| {
        let out = required(out, "out")?;
        let Stats { keys, bytes, evicted, store_errors } = limiter.stats()?;
        *out = rlimit_statistics { keys, bytes, evicted, store_errors, reserved: [0; 4] };
        Ok(())
    })
}

/// Lets go of the store now. Waiters and later calls get `LIBRLIMIT_ERROR_CLOSED`.
///
/// Unlike `rlimit_free`, which must still follow, it is safe while other threads are in calls.
#[unsafe(no_mangle)]
pub extern "C" fn rlimit_close(limiter: Option<&rlimit_limiter>) -> rlimit_status {
    run(limiter, |limiter| {
        limiter.close();
        Ok(())
    })
}

/// # Safety
/// `ticket` is NULL or points to a whole ticket.
pub(super) unsafe fn settle(limiter: &Limiter, ticket: *mut rlimit_ticket, cost: &Cost<'_>) -> Result {
    // SAFETY: `ticket` is a whole ticket, since reading it refuses NULL.
    unsafe {
        let mut settled = read_ticket(ticket)?;
        limiter.settle_receipt(&mut settled, cost)?;
        write_ticket(&settled, ticket);
    }
    Ok(())
}
