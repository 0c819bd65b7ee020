// Runs the table of decisions that every language shares.

#include "check.h"

typedef struct {
    bool given;
    uint64_t value;
} Expected;

typedef struct {
    const char *id;
    size_t index;
    const char *limits, *op;
    uint64_t t_ns;
    rlimit_key keys[4];
    size_t key_count;
    rlimit_cost costs[4];
    size_t cost_count;
    uint64_t settles, duration_ns;
    const char *new_limits;
    Expected allowed, remaining, retry_after_ns, delay_ns;
} Step;

static const Step steps[] = {
#include "cases.inc"
};
static rlimit_ticket tickets[COUNT(steps)];

// Redis counts in microseconds.
static uint64_t in_store_units(uint64_t ns) {
    return on_redis() && ns != LIBRLIMIT_NEVER ? (ns + 999) / 1000 * 1000 : ns;
}

static void run(const rlimit_limiter *limiter, const Step *step) {
    rlimit_decision got = {0};
    rlimit_ticket *ticket = &tickets[step->index];
    if (strcmp(step->op, "hit") == 0) {
        OK(rlimit_hit_ex(limiter, step->keys, step->key_count, step->costs, step->cost_count, &got, ticket));
    } else if (strcmp(step->op, "reserve") == 0) {
        OK(rlimit_reserve_ex(limiter, step->keys[0].key, step->keys[0].key_len, step->costs, step->cost_count,
                             LIBRLIMIT_FOREVER, &got, ticket));
    } else if (strcmp(step->op, "settle") == 0) {
        OK(rlimit_settle_ex(limiter, &tickets[step->settles], step->costs, step->cost_count));
    } else if (strcmp(step->op, "pause") == 0) {
        OK(rlimit_pause_ex(limiter, step->keys, step->key_count, step->duration_ns));
    } else {
        CHECK(strcmp(step->op, "set_limits") == 0);
        OK(rlimit_set_limits(limiter, step->new_limits, NULL, 0));
    }
    if (step->allowed.given) EQUAL(got.allowed, step->allowed.value);
    if (step->remaining.given) EQUAL(got.remaining, step->remaining.value);
    if (step->retry_after_ns.given) EQUAL(got.retry_after_ns, in_store_units(step->retry_after_ns.value));
    if (step->delay_ns.given) EQUAL(got.delay_ns, in_store_units(step->delay_ns.value));
}

int main(int argc, char **argv) {
    take_store(argc, argv);
    for (const Step *step = steps, *end = steps + COUNT(steps); step < end;) {
        rlimit_clock *clock = rlimit_clock_new(0);
        rlimit_limiter *limiter = open_limiter(step->limits, clock);
        do {
            static char where[128];
            snprintf(where, sizeof where, "in %s, step %zu", step->id, step->index);
            context = where;
            OK(rlimit_clock_set(clock, step->t_ns));
            run(limiter, step++);
        } while (step < end && step->index > 0);
        rlimit_free(limiter);
        rlimit_clock_free(clock);
    }
    return 0;
}
