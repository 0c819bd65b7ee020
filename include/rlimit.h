// librlimit: an exact, fast rate limiter for threads, processes and hosts.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// - A pointer is NULL, or valid for its type and length during the call. The library keeps none of them, but for `data`.
//   NULL where something is needed is LIBRLIMIT_ERROR_NULL. An empty key or array may be NULL.
// - A key is any bytes. Other text is UTF-8 that ends with a NUL.
// - A cost is from 0 to 2^48. Times are in nanoseconds.
// - A refusal is not an error: the status is LIBRLIMIT_OK, and `allowed` is false.
// - A call that fails charges nothing, unless Redis ran it and the reply was lost.
// - A message in `error` is cut to fit `error_size`, and always ends with a NUL.

#ifndef LIBRLIMIT_H
#define LIBRLIMIT_H

// Generated from src/ffi by `make header`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What an event loop watches: a file descriptor or, on Windows, a SOCKET.
#ifdef _WIN32
typedef uintptr_t rlimit_fd;
#else
typedef int rlimit_fd;
#endif

// The version of this header. `rlimit_version` returns that of the library.
#define LIBRLIMIT_VERSION "0.2.0"
#define LIBRLIMIT_VERSION_MAJOR 0
#define LIBRLIMIT_VERSION_MINOR 2
#define LIBRLIMIT_VERSION_PATCH 0

// A store error is the call's status. This is the default.
#define LIBRLIMIT_ON_ERROR_RAISE 0

// A store error admits the call, unless its cost could never fit.
#define LIBRLIMIT_ON_ERROR_ALLOW 1

// A store error refuses the call.
#define LIBRLIMIT_ON_ERROR_DENY 2

// After a store error the same limits answer, kept in this process.
#define LIBRLIMIT_ON_ERROR_LOCAL 3

// No span of one period holds more than the count.
#define LIBRLIMIT_SLIDING_WINDOW 0

// No window holds more than the count. Windows start at multiples of the period.
#define LIBRLIMIT_FIXED_WINDOW 1

// An estimate of the sliding window from the totals of two fixed windows.
#define LIBRLIMIT_SLIDING_COUNTER 2

// A bucket that starts full and gains the count each period.
#define LIBRLIMIT_TOKEN_BUCKET 3

// An even pace, with no bursts.
#define LIBRLIMIT_LEAKY_BUCKET 4

// A quota that starts afresh on the calendar, after `months` or else after the whole days of `period_ns`.
#define LIBRLIMIT_CALENDAR_WINDOW 5

// At most the count is in flight at once. It has no period.
#define LIBRLIMIT_CONCURRENT 6

// As a timeout: no timeout.
#define LIBRLIMIT_FOREVER UINT64_MAX

// As `retry_after_ns`: the cost can never fit.
#define LIBRLIMIT_NEVER UINT64_MAX

// A clock that moves only when it is told to, or when a wait would sleep. Safe to use from any thread.
typedef struct rlimit_clock rlimit_clock;

// One or more limits, and the store that counts each key's use of them. Safe to use from any thread.
typedef struct rlimit_limiter rlimit_limiter;

// An admitted call's hold on the concurrent limits. Safe to use from any thread, and may outlive its limiter's handle.
//
// It belongs to its process, and comes back when that dies. A forked child neither keeps nor releases it.
typedef struct rlimit_permit rlimit_permit;

// Drives any number of tasks, of any limiters, through one descriptor. Make one for each event loop.
//
// Safe to use from any thread, but not in a forked child.
typedef struct rlimit_reactor rlimit_reactor;

// A call in progress. Safe to use from any thread, but not in a forked child. It may outlive its limiter's handle.
typedef struct rlimit_task rlimit_task;

// A limiter's options. Zero in any field is the default.
typedef struct {
    // `sizeof(rlimit_options)`, so that fields can be added. Zero stands for the fields up to `track_refused`.
    size_t size;
    // Shares the limit with every limiter of this name: on this machine, unless `store` says otherwise.
    const char *name;
    // Where the state lives: "memory", "shared:/some/dir", or a Redis URL.
    const char *store;
    // A manual clock to take the time from. The limiter keeps it alive.
    const rlimit_clock *clock;
    // The bound on the state in memory; 256 MiB by default.
    uint64_t max_bytes;
    // One of `LIBRLIMIT_ON_ERROR_*`.
    int32_t on_error;
    // 1 keeps the keys that are refused most, for `rlimit_most_refused`. Otherwise keys are never stored.
    uint32_t track_refused;
} rlimit_options;

// `LIBRLIMIT_OK`, or the cause of a failure. The numbers never change, and later versions may add more.
typedef int32_t rlimit_status;

// The status and message of a call that was made through `rlimit_with_error`. There is nothing to free.
typedef struct {
    // Holds the handle that `rlimit_with_error` returns.
    uint64_t opaque[16];
    // `LIBRLIMIT_OK` until a call fails.
    rlimit_status status;
    // Empty until a call fails. It always ends with a NUL.
    char message[508];
} rlimit_error;

// The answer to a call. After an error every field is zero, so `allowed` is false.
typedef struct {
    // Whether the call was admitted or, from a peek, would be.
    bool allowed;
    // Whether `on_error` gave the answer in the store's place.
    bool degraded;
    // The limit that binds, for `rlimit_limit_at`: the longest wait in a refusal, otherwise the least remaining.
    uint32_t limit_index;
    // The whole units that this limit would admit right after the call. A leaky bucket returns 1 or 0.
    uint64_t remaining;
    // The time until the same call would be admitted: 0 if it was, `LIBRLIMIT_NEVER` if it never can be.
    uint64_t retry_after_ns;
    // The time until this limit has forgotten the key.
    uint64_t reset_after_ns;
    // From a reservation, the time until the booked turn; otherwise 0.
    uint64_t delay_ns;
    // 1 if the call was admitted, but a limit that is a dry run would have refused it; otherwise 0.
    uint32_t would_refuse;
    // The first such limit, for `rlimit_limit_at`.
    uint32_t would_refuse_index;
    // Room for later versions; zero.
    uint64_t reserved[2];
} rlimit_decision;

// What a call was charged, for `rlimit_settle`. It owns nothing, so there is nothing to free.
//
// It is good only with the limiter that wrote it. It may be moved with `memcpy`, but settle one copy only.
typedef struct {
    // Only the part in use is written.
    uint64_t opaque[200];
} rlimit_ticket;

// How much a store holds.
typedef struct {
    // The keys that have usage, a pause or a booking.
    uint64_t keys;
    // The size of the state.
    uint64_t bytes;
    // The keys that a full store forgot while they still had usage.
    uint64_t evicted;
    // The calls of this limiter, in this process, that the store failed.
    uint64_t store_errors;
    // Room for later versions; zero.
    uint64_t reserved[4];
} rlimit_statistics;

// The key for the limits that have a label.
typedef struct {
    // NULL, in an array of one, stands for every limit.
    const char *label;
    // Any bytes.
    const char *key;
    // Their number.
    size_t key_len;
} rlimit_key;

// The cost for the limits that have a label.
typedef struct {
    // NULL, in an array of one, stands for every limit.
    const char *label;
    // From 0 to 2^48.
    uint64_t cost;
} rlimit_cost;

// A count per period, under one algorithm. An option that is zero has its default, or does not apply.
typedef struct {
    // The units allowed each period.
    uint64_t count;
    // The period, which is rounded to the nearest microsecond. With `months` it is nominal, and is ignored.
    uint64_t period_ns;
    // How much later a fixed window's windows start.
    uint64_t offset_ns;
    // The most that a token bucket holds.
    uint64_t burst;
    // The most units that may queue in a leaky bucket.
    uint64_t capacity;
    // `LIBRLIMIT_SLIDING_WINDOW` or another algorithm.
    int32_t algorithm;
    // Not zero if a token bucket gains its count all at once, at each multiple of the period.
    int32_t refill_interval;
    // On Redis, how soon a dead holder's permits come back to a concurrent limit.
    uint64_t lease_ns;
    // The months in a calendar window; a year is 12.
    uint32_t months;
    // Not zero if the limit is counted, but never enforced.
    int32_t dry_run;
    // Room for later versions; zero.
    uint64_t reserved[1];
    // The label, or empty.
    char label[72];
    // The whole limit as text that `rlimit_new` reads, such as "tokens: 90000/minute".
    // A calendar window's zone and anchor are only here.
    char text[256];
} rlimit_limit;

// What one key has used of one limit.
typedef struct {
    // The limit.
    rlimit_limit limit;
    // The whole units that count against the key, bookings included. It is above the count if the key is in debt.
    uint64_t used;
    // The whole units that the limit would admit now.
    uint64_t remaining;
    // The time until the limit has forgotten the key.
    uint64_t reset_after_ns;
    // The time until a pause ends; 0 if there is none.
    uint64_t paused_for_ns;
    // Room for later versions; zero.
    uint64_t reserved[2];
} rlimit_limit_usage;

// How often a limit refused, or a key was refused.
typedef struct {
    // A limit's identity, such as "tokens: */minute", or a key. A NUL follows it, but a key may hold others.
    const char *name;
    // Its length in bytes.
    size_t name_len;
    // The number of refusals.
    uint64_t count;
} rlimit_refusals;

// What `rlimit_usage`, `rlimit_counters` or `rlimit_most_refused` found. The other verbs' fields are zero.
//
// The library allocates it, and may add fields at its end. `rlimit_report_free` frees it and all that it points to.
typedef struct {
    // From `rlimit_usage`: one for each limit, in order.
    const rlimit_limit_usage *usage;
    // Their number.
    size_t usage_count;
    // From `rlimit_counters`: by limit, the refusals that it bound or, in a dry run, would have made.
    // From `rlimit_most_refused`: by key, most first.
    const rlimit_refusals *refusals;
    // Their number.
    size_t refusals_count;
    // From `rlimit_counters`: the calls that were admitted, in every process that shares the store.
    uint64_t admitted;
    // The calls that were refused, in the same processes.
    uint64_t refused;
    // The keys that a full store forgot while they still had usage.
    uint64_t evicted;
    // The calls of this limiter, in this process, that the store failed.
    uint64_t store_errors;
} rlimit_report;

// Receives a warning, which is valid until it returns, and the `data` that came with the hook.
typedef void (*rlimit_warning_hook)(const char *message, void *data);

// The call worked, whether it admitted or refused.
#define LIBRLIMIT_OK 0

// A pointer that is needed is NULL.
#define LIBRLIMIT_ERROR_NULL 1

// A limit, or its text, is not valid.
#define LIBRLIMIT_ERROR_LIMIT 2

// A name, a store's text or another option is not valid.
#define LIBRLIMIT_ERROR_OPTION 3

// A label is unknown, repeated or missing.
#define LIBRLIMIT_ERROR_LABEL 4

// A cost, time, length or index is outside its range.
#define LIBRLIMIT_ERROR_RANGE 5

// The ticket is not that of a call this limiter admitted, or cannot take that cost.
#define LIBRLIMIT_ERROR_SETTLE 6

// The limiter was closed.
#define LIBRLIMIT_ERROR_CLOSED 7

// The store has no room, and no key that it may evict.
#define LIBRLIMIT_ERROR_STORE_FULL 8

// The store did not answer in time.
#define LIBRLIMIT_ERROR_STORE_TIMEOUT 9

// The store cannot be reached, opened or trusted.
#define LIBRLIMIT_ERROR_STORE_UNAVAILABLE 10

// From `rlimit_task_step`: the task is not over yet.
#define LIBRLIMIT_WOULD_BLOCK 11

// The task was cancelled.
#define LIBRLIMIT_ERROR_CANCELLED 12

// The system would not open a descriptor for a task or a reactor.
#define LIBRLIMIT_ERROR_SYSTEM 13

// A fault in the library was caught. Please report it.
#define LIBRLIMIT_ERROR_PANIC 14

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a limiter from text such as "100/minute". `options` may be NULL.
//
// On failure it returns NULL, and the reason in `error`, which may be NULL.
rlimit_limiter *rlimit_new(const char *limits, const rlimit_options *options, char *error, size_t error_size);

// `rlimit_new` with a status, to tell a mistake in the arguments from a store that cannot be opened.
rlimit_status rlimit_open(const char *limits,
                          const rlimit_options *options,
                          rlimit_limiter **out,
                          char *error,
                          size_t error_size);

// Makes another handle over the same state, store and options, with other limits. Free it with `rlimit_free`.
//
// It is cheap enough for every request, and holds no descriptor. Usage carries over wherever a limit's identity is
// the same. Closing either limiter closes both. `rlimit_set_limits` on the new one is an error.
rlimit_status rlimit_with_limits(const rlimit_limiter *limiter, const char *limits, rlimit_limiter **out);

// Frees a limiter, once no other thread is in a call on it. NULL is ignored. A name's state stays.
void rlimit_free(rlimit_limiter *limiter);

// Deletes the state of a named limiter, if there is any. `store` and `error` may be NULL.
rlimit_status rlimit_remove(const char *name, const char *store, char *error, size_t error_size);

// Charges the cost if it fits now, and returns 1; otherwise 0. This is the fastest verb.
//
// Any error returns 0 too, so that `if (rlimit_allow(...))` fails closed.
int rlimit_allow(const rlimit_limiter *limiter, const char *key, size_t key_len, uint64_t cost);

// `rlimit_allow` that tells an error from a refusal. After an error `*allowed` is false.
rlimit_status rlimit_allow_checked(const rlimit_limiter *limiter,
                                   const char *key,
                                   size_t key_len,
                                   uint64_t cost,
                                   bool *allowed);

// `rlimit_allow_checked` through `rlimit_with_error`, in one call, which is faster. `error` may be NULL.
rlimit_status rlimit_allow_with_error(const rlimit_limiter *limiter,
                                      const char *key,
                                      size_t key_len,
                                      uint64_t cost,
                                      bool *allowed,
                                      rlimit_error *error);

// `rlimit_allow` for each of `count` keys in order, but faster: lookups overlap, and Redis takes one round trip.
//
// If the store fails part of the way, `allowed` is true for just the keys that were charged.
rlimit_status rlimit_allow_many(const rlimit_limiter *limiter,
                                const char *const *keys,
                                const size_t *key_lens,
                                size_t count,
                                uint64_t cost,
                                bool *allowed);

// Charges the cost if it fits now, and returns the figures. Several limits are all charged, or none is.
rlimit_status rlimit_hit(const rlimit_limiter *limiter,
                         const char *key,
                         size_t key_len,
                         uint64_t cost,
                         rlimit_decision *out);

// What `rlimit_hit` would answer, without charging.
rlimit_status rlimit_peek(const rlimit_limiter *limiter,
                          const char *key,
                          size_t key_len,
                          uint64_t cost,
                          rlimit_decision *out);

// Books the earliest turn at which the cost fits, and returns the time until then as `delay_ns`.
//
// It is refused if the turn is past the timeout, or a leaky bucket is full. Until the turn the key refuses hits.
rlimit_status rlimit_reserve(const rlimit_limiter *limiter,
                             const char *key,
                             size_t key_len,
                             uint64_t cost,
                             uint64_t timeout_ns,
                             rlimit_decision *out);

// Blocks until the call is admitted. If that cannot be within the timeout, it returns a refusal, not an error.
//
// Waiters on one key leave in the order in which they came. Signals do not end the wait; `rlimit_close` does.
// For a wait that can be cancelled by itself, see `rlimit_wait_start`.
rlimit_status rlimit_wait(const rlimit_limiter *limiter,
                          const char *key,
                          size_t key_len,
                          uint64_t cost,
                          uint64_t timeout_ns,
                          rlimit_decision *out);

// Sets the cost of an admitted call once it is known, and updates the ticket. A cost of 0 refunds it all.
//
// Tickets come from `rlimit_hit_ex`, `rlimit_reserve_ex`, `rlimit_wait_ex` and tasks. Extra cost is charged now,
// even into debt. A refund returns to the window it was taken from, if that still counts.
rlimit_status rlimit_settle(const rlimit_limiter *limiter, rlimit_ticket *ticket, uint64_t cost);

// Refuses the key for this long: a ban, or an upstream's Retry-After. It never shortens a pause.
rlimit_status rlimit_pause(const rlimit_limiter *limiter, const char *key, size_t key_len, uint64_t duration_ns);

// Forgets a key's usage, bookings and pause.
rlimit_status rlimit_reset(const rlimit_limiter *limiter, const char *key, size_t key_len);

// Forgets every key.
rlimit_status rlimit_clear(const rlimit_limiter *limiter);

// Changes the limits while other threads go on calling. On failure the reason is in `error`, which may be NULL.
//
// Usage carries over when only a count, a burst or a capacity changes. A limit with another label, algorithm,
// period, offset, refill or `dry_run` starts afresh.
rlimit_status rlimit_set_limits(const rlimit_limiter *limiter, const char *limits, char *error, size_t error_size);

// Counts what the store holds, which takes time in proportion.
rlimit_status rlimit_stats(const rlimit_limiter *limiter, rlimit_statistics *out);

// Lets go of the store now. Waiters and later calls get `LIBRLIMIT_ERROR_CLOSED`.
//
// Unlike `rlimit_free`, which must still follow, it is safe while other threads are in calls.
rlimit_status rlimit_close(const rlimit_limiter *limiter);

// `rlimit_hit` with keys and costs by label, and a ticket for `rlimit_settle`. `ticket` may be NULL.
//
// `keys` names every label; NULL and 0 is the empty key. A label left out of `costs` costs 1; so does NULL and 0.
// The same holds for each `_ex` and `_start` function, unless it says otherwise.
rlimit_status rlimit_hit_ex(const rlimit_limiter *limiter,
                            const rlimit_key *keys,
                            size_t key_count,
                            const rlimit_cost *costs,
                            size_t cost_count,
                            rlimit_decision *out,
                            rlimit_ticket *ticket);

// `rlimit_allow_checked` with keys and costs by label.
rlimit_status rlimit_allow_ex(const rlimit_limiter *limiter,
                              const rlimit_key *keys,
                              size_t key_count,
                              const rlimit_cost *costs,
                              size_t cost_count,
                              bool *allowed);

// `rlimit_allow_many` with costs by label.
rlimit_status rlimit_allow_many_ex(const rlimit_limiter *limiter,
                                   const char *const *keys,
                                   const size_t *key_lens,
                                   size_t count,
                                   const rlimit_cost *costs,
                                   size_t cost_count,
                                   bool *allowed);

// `rlimit_peek` with keys and costs by label.
rlimit_status rlimit_peek_ex(const rlimit_limiter *limiter,
                             const rlimit_key *keys,
                             size_t key_count,
                             const rlimit_cost *costs,
                             size_t cost_count,
                             rlimit_decision *out);

// `rlimit_reserve` with costs by label, and a ticket. A reservation has one key for all its limits.
rlimit_status rlimit_reserve_ex(const rlimit_limiter *limiter,
                                const char *key,
                                size_t key_len,
                                const rlimit_cost *costs,
                                size_t cost_count,
                                uint64_t timeout_ns,
                                rlimit_decision *out,
                                rlimit_ticket *ticket);

// `rlimit_wait` with keys and costs by label, and a ticket.
rlimit_status rlimit_wait_ex(const rlimit_limiter *limiter,
                             const rlimit_key *keys,
                             size_t key_count,
                             const rlimit_cost *costs,
                             size_t cost_count,
                             uint64_t timeout_ns,
                             rlimit_decision *out,
                             rlimit_ticket *ticket);

// `rlimit_settle` with costs by label. A label left out keeps its cost, and `costs` cannot be NULL.
rlimit_status rlimit_settle_ex(const rlimit_limiter *limiter,
                               rlimit_ticket *ticket,
                               const rlimit_cost *costs,
                               size_t cost_count);

// `rlimit_pause` with keys by label, which need not name every label.
rlimit_status rlimit_pause_ex(const rlimit_limiter *limiter,
                              const rlimit_key *keys,
                              size_t key_count,
                              uint64_t duration_ns);

// `rlimit_reset` with keys by label, which need not name every label.
rlimit_status rlimit_reset_ex(const rlimit_limiter *limiter, const rlimit_key *keys, size_t key_count);

// Makes a task of `rlimit_wait_ex`. It joins the queue, and its timeout starts, at its first step.
//
// Each `_start` function copies its arguments, and returns a task to free with `rlimit_task_free`, or NULL.
rlimit_status rlimit_wait_start(const rlimit_limiter *limiter,
                                const rlimit_key *keys,
                                size_t key_count,
                                const rlimit_cost *costs,
                                size_t cost_count,
                                uint64_t timeout_ns,
                                rlimit_task **out);

// Makes a task of `rlimit_hit_ex`, so that an event loop need not wait for Redis.
rlimit_status rlimit_hit_start(const rlimit_limiter *limiter,
                               const rlimit_key *keys,
                               size_t key_count,
                               const rlimit_cost *costs,
                               size_t cost_count,
                               rlimit_task **out);

// Makes a task of `rlimit_peek_ex`.
rlimit_status rlimit_peek_start(const rlimit_limiter *limiter,
                                const rlimit_key *keys,
                                size_t key_count,
                                const rlimit_cost *costs,
                                size_t cost_count,
                                rlimit_task **out);

// Makes a task of `rlimit_reserve_ex`.
rlimit_status rlimit_reserve_start(const rlimit_limiter *limiter,
                                   const char *key,
                                   size_t key_len,
                                   const rlimit_cost *costs,
                                   size_t cost_count,
                                   uint64_t timeout_ns,
                                   rlimit_task **out);

// Makes a task of `rlimit_settle_ex`. To settle again, use the ticket that the task's last step returns.
rlimit_status rlimit_settle_start(const rlimit_limiter *limiter,
                                  const rlimit_ticket *ticket,
                                  const rlimit_cost *costs,
                                  size_t cost_count,
                                  rlimit_task **out);

// Makes a task of `rlimit_pause_ex`.
rlimit_status rlimit_pause_start(const rlimit_limiter *limiter,
                                 const rlimit_key *keys,
                                 size_t key_count,
                                 uint64_t duration_ns,
                                 rlimit_task **out);

// Makes a task of `rlimit_reset_ex`.
rlimit_status rlimit_reset_start(const rlimit_limiter *limiter,
                                 const rlimit_key *keys,
                                 size_t key_count,
                                 rlimit_task **out);

// Does what can be done now, and never blocks. `out` and `ticket` may be NULL.
//
// While it returns `LIBRLIMIT_WOULD_BLOCK`, call it again when `rlimit_task_fd` is readable, or when
// `rlimit_reactor_next` returns the task. Any other status is that of the verb, and later steps repeat it. A verb
// that has no decision leaves `out` zeroed. `ticket` is written only with `LIBRLIMIT_OK`.
rlimit_status rlimit_task_step(const rlimit_task *task, rlimit_decision *out, rlimit_ticket *ticket);

// A descriptor for poll, epoll or an event library, readable when the task wants a step.
//
// The task owns it: do not read or close it, and stop watching it before `rlimit_task_free`. It returns
// `(rlimit_fd)-1` if `task` is NULL, or runs on a reactor.
rlimit_fd rlimit_task_fd(const rlimit_task *task);

// Steps the task on this thread until it is over, or another thread cancels it.
rlimit_status rlimit_task_finish(const rlimit_task *task, rlimit_decision *out, rlimit_ticket *ticket);

// The task's own status and message so far: `LIBRLIMIT_WOULD_BLOCK` until it is over. It makes no step.
rlimit_status rlimit_task_error(const rlimit_task *task, char *error, size_t error_size);

// Attaches a pointer of the caller's, such as the request that waits, to a task. The library never follows it.
rlimit_status rlimit_task_set_data(const rlimit_task *task, void *data);

// The pointer from `rlimit_task_set_data`, or NULL.
void *rlimit_task_data(const rlimit_task *task);

// Ends a task with `LIBRLIMIT_ERROR_CANCELLED`, unless it is over already.
//
// A cancelled wait, acquire, hit or reserve is refunded. Any other verb that is on its way to Redis may still take effect.
rlimit_status rlimit_task_cancel(const rlimit_task *task);

// Cancels a task if it is not over, and frees it, once no other thread is in a call on it. NULL is ignored.
//
// Free a task that runs on a reactor from the thread that calls `rlimit_reactor_next`, which might return it.
void rlimit_task_free(rlimit_task *task);

// Makes a reactor, which holds two descriptors. On failure it returns NULL, and the reason in `error`.
rlimit_reactor *rlimit_reactor_new(char *error, size_t error_size);

// Frees this handle to a reactor; limiters and tasks that use the reactor keep it. NULL is ignored.
void rlimit_reactor_free(rlimit_reactor *reactor);

// Makes another handle for the same limiter, whose tasks run on the reactor and have no descriptor of their own.
//
// Free it with `rlimit_free`, before or after `limiter`.
rlimit_status rlimit_with_reactor(const rlimit_limiter *limiter, const rlimit_reactor *reactor, rlimit_limiter **out);

// The descriptor to watch. When it is readable, call `rlimit_reactor_next`. Do not read or close it.
//
// It returns `(rlimit_fd)-1` if `reactor` is NULL.
rlimit_fd rlimit_reactor_fd(const rlimit_reactor *reactor);

// Steps the tasks that are ready, and returns one that is over, or NULL. Call it until it returns NULL.
//
// It never blocks, and returns each task once, unless that was freed first. The task is still the caller's:
// `rlimit_task_step` returns its result, and `rlimit_task_data` tells whose it is.
rlimit_task *rlimit_reactor_next(const rlimit_reactor *reactor);

// Waits as `rlimit_wait` does, and takes a permit of each concurrent limit along with the other costs.
//
// `*permit` is NULL after a refusal or an error; otherwise pass it to `rlimit_permit_free` when the work is done.
// `out` may be NULL. With a concurrent limit no other verb admits calls. With none, the permit holds nothing.
rlimit_status rlimit_acquire(const rlimit_limiter *limiter,
                             const char *key,
                             size_t key_len,
                             uint64_t cost,
                             uint64_t timeout_ns,
                             rlimit_decision *out,
                             rlimit_permit **permit);

// `rlimit_acquire` with keys and costs by label, and a ticket. Settling leaves concurrent limits alone.
rlimit_status rlimit_acquire_ex(const rlimit_limiter *limiter,
                                const rlimit_key *keys,
                                size_t key_count,
                                const rlimit_cost *costs,
                                size_t cost_count,
                                uint64_t timeout_ns,
                                rlimit_decision *out,
                                rlimit_ticket *ticket,
                                rlimit_permit **permit);

// Makes a task of `rlimit_acquire_ex`. Once it is over, `rlimit_task_take_permit` returns the permit.
rlimit_status rlimit_acquire_start(const rlimit_limiter *limiter,
                                   const rlimit_key *keys,
                                   size_t key_count,
                                   const rlimit_cost *costs,
                                   size_t cost_count,
                                   uint64_t timeout_ns,
                                   rlimit_task **out);

// Takes the permit out of a task that was admitted; otherwise NULL. One that is left is freed with the task.
rlimit_permit *rlimit_task_take_permit(const rlimit_task *task);

// Whether the permit was taken away while it was held: by a reset or a clear, or on Redis when its lease ran out.
//
// It never blocks, so on Redis it learns of a reset elsewhere only when the lease is next renewed.
bool rlimit_permit_lost(const rlimit_permit *permit);

// Releases the concurrent limits, and waits until the store has them back. Doing so again does nothing.
//
// A store that fails is no error: the release is tried again, or on Redis the lease runs out.
rlimit_status rlimit_permit_release(const rlimit_permit *permit);

// Releases a permit and frees it. It never blocks: on Redis the release follows shortly. NULL is ignored.
void rlimit_permit_free(rlimit_permit *permit);

// What a key has used of each limit. On Redis it takes one round trip. After an error `*out` is NULL.
rlimit_status rlimit_usage(const rlimit_limiter *limiter, const char *key, size_t key_len, rlimit_report **out);

// `rlimit_usage` with keys by label.
rlimit_status rlimit_usage_ex(const rlimit_limiter *limiter,
                              const rlimit_key *keys,
                              size_t key_count,
                              rlimit_report **out);

// The decisions of every process that shares the store. It visits no key. A wait counts once, and a peek not at all.
rlimit_status rlimit_counters(const rlimit_limiter *limiter, rlimit_report **out);

// The `count` keys that were refused most in about the last minute. It is approximate, and needs `track_refused`.
rlimit_status rlimit_most_refused(const rlimit_limiter *limiter, size_t count, rlimit_report **out);

// Makes a task of `rlimit_usage_ex`. Once it is over, `rlimit_task_report` returns the result.
rlimit_status rlimit_usage_start(const rlimit_limiter *limiter,
                                 const rlimit_key *keys,
                                 size_t key_count,
                                 rlimit_task **out);

// Makes a task of `rlimit_counters`.
rlimit_status rlimit_counters_start(const rlimit_limiter *limiter, rlimit_task **out);

// Makes a task of `rlimit_most_refused`.
rlimit_status rlimit_most_refused_start(const rlimit_limiter *limiter, size_t count, rlimit_task **out);

// A new report of what a task found, for the caller to free. It is NULL until then, and for other verbs.
rlimit_report *rlimit_task_report(const rlimit_task *task);

// Frees a report. NULL is ignored.
void rlimit_report_free(rlimit_report *report);

// Clears `*error`, and returns a handle for the same limiter whose calls write their failure there.
//
// `rlimit_hit(rlimit_with_error(limiter, &error), ...)` thus has its own message, whatever other threads do.
// The handle lies in `*error`: do not free it, and use it from one thread at a time, while both arguments stay
// where they are. If either argument is NULL, this returns `limiter`.
const rlimit_limiter *rlimit_with_error(const rlimit_limiter *limiter, rlimit_error *error);

// The status and the message of the latest call on this limiter that failed, in any thread; else `LIBRLIMIT_OK`.
//
// It is for logs. For the message of one call, see `rlimit_with_error` and `rlimit_task_error`.
rlimit_status rlimit_last_error(const rlimit_limiter *limiter, char *error, size_t error_size);

// Has `hook` told when a full store evicts keys, at most once a minute for each limiter. By default nothing is told.
//
// It runs inside the call that evicted them, on any thread, with no lock held. A process sets it once and for good,
// so `hook` and `data` must stay valid. Setting it again is `LIBRLIMIT_ERROR_OPTION`.
rlimit_status rlimit_set_warning_hook(rlimit_warning_hook hook, void *data);

// Makes a clock that shows `start_ns`, in nanoseconds since the Unix epoch. It returns NULL if that is past 2^62.
rlimit_clock *rlimit_clock_new(uint64_t start_ns);

// Frees this handle to a clock; limiters that use the clock keep it. NULL is ignored.
void rlimit_clock_free(rlimit_clock *clock);

// The time, in nanoseconds since the Unix epoch; `LIBRLIMIT_NEVER` if `clock` is NULL.
uint64_t rlimit_clock_now(const rlimit_clock *clock);

// Sets the time. Moving it back, or past 2^62, is `LIBRLIMIT_ERROR_RANGE`.
rlimit_status rlimit_clock_set(const rlimit_clock *clock, uint64_t now_ns);

// Moves the time forward.
rlimit_status rlimit_clock_advance(const rlimit_clock *clock, uint64_t duration_ns);

// The number of limits in use; 0 if `limiter` is NULL.
size_t rlimit_limit_count(const rlimit_limiter *limiter);

// One of the limits now in use, counted from 0 in the order of their text. A decision's `limit_index` fits here.
rlimit_status rlimit_limit_at(const rlimit_limiter *limiter, size_t index, rlimit_limit *out);

// Checks a limit that the caller has zeroed and filled in, and writes its `text` and its defaults.
//
// On failure the limit stays as it is, and the reason is in `error`, which may be NULL.
rlimit_status rlimit_limit_format(rlimit_limit *limit, char *error, size_t error_size);

// `rlimit_limit_format` that also sets a calendar window's zone and anchor. NULL keeps the one that `text` has.
//
// A zone is a name such as "Europe/Berlin", and an anchor a local "2026-01-31" or "2026-01-31T09:30".
rlimit_status rlimit_limit_set_calendar(rlimit_limit *limit,
                                        const char *zone,
                                        const char *anchor,
                                        char *error,
                                        size_t error_size);

// What a status means, as static text. Never NULL.
const char *rlimit_strerror(rlimit_status status);

// The version of the library that is loaded, such as "0.1.0", as static text.
const char *rlimit_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* LIBRLIMIT_H */
