// The C side of the benchmark.

#include "verbs.h"

#define PASS(name, worked) \
    size_t name(const rlimit_limiter *limiter) { \
        size_t count = 0; \
        for (int i = 0; i < KEYS; i++) count += (worked); \
        return count; \
    }
#define KEY keys[i], key_lens[i]
#define ADMITS(call) ((call) == LIBRLIMIT_OK && out.allowed)

static rlimit_decision out;
static rlimit_ticket ticket;

static bool hit_as_task(const rlimit_limiter *limiter, int i) {
    rlimit_task *task;
    rlimit_hit_start(limiter, &(rlimit_key){NULL, KEY}, 1, NULL, 0, &task);
    bool admitted = ADMITS(rlimit_task_finish(task, &out, NULL));
    rlimit_task_free(task);
    return admitted;
}

PASS(c_allow, rlimit_allow(limiter, KEY, 1))
PASS(c_hit, ADMITS(rlimit_hit(limiter, KEY, 1, &out)))
PASS(c_peek, ADMITS(rlimit_peek(limiter, KEY, 1, &out)))
PASS(c_reserve, ADMITS(rlimit_reserve(limiter, KEY, 1, LIBRLIMIT_FOREVER, &out)))
PASS(c_wait, ADMITS(rlimit_wait(limiter, KEY, 1, LIBRLIMIT_FOREVER, &out)))
PASS(c_hit_by_label, ADMITS(rlimit_hit_ex(limiter, (rlimit_key[]){{"user", KEY}, {"ip", KEY}}, 2, NULL, 0, &out, NULL)))
PASS(c_hit_and_settle, ADMITS(rlimit_hit_ex(limiter, &(rlimit_key){NULL, KEY}, 1, NULL, 0, &out, &ticket)) &&
                           rlimit_settle(limiter, &ticket, 2) == LIBRLIMIT_OK)
PASS(c_pause, rlimit_pause(limiter, KEY, 60000000000) == LIBRLIMIT_OK)
PASS(c_reset, rlimit_reset(limiter, KEY) == LIBRLIMIT_OK)
PASS(c_task, hit_as_task(limiter, i))

size_t c_allow_many(const rlimit_limiter *limiter) {
    size_t count = 0;
    bool allowed[BATCH];
    for (int i = 0; i < KEYS; i += BATCH) {
        rlimit_allow_many(limiter, keys + i, key_lens + i, BATCH, 1, allowed);
        for (int j = 0; j < BATCH; j++) count += allowed[j];
    }
    return count;
}
