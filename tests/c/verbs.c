// Each verb reaches the core with its arguments whole, and brings back every figure.

#include "check.h"

static rlimit_clock *clock;
static rlimit_decision got;
static rlimit_ticket ticket;

static void figures(void) {
    rlimit_limiter *limiter = open_limiter("10/second; 3/minute", clock);
    OK(rlimit_hit(limiter, KEY("a"), 2, &got));
    CHECK(got.allowed && !got.degraded && got.retry_after_ns == 0 && got.delay_ns == 0);
    EQUAL(got.remaining, 1);
    EQUAL(got.reset_after_ns, 60 * SECOND);

    rlimit_limit binding;
    OK(rlimit_limit_at(limiter, got.limit_index, &binding));
    CHECK(strcmp(binding.text, "3/minute") == 0 && binding.count == 3 && binding.period_ns == 60 * SECOND);
    EQUAL(rlimit_limit_count(limiter), 2);

    OK(rlimit_clock_advance(clock, 15 * SECOND));
    OK(rlimit_peek(limiter, KEY("a"), 2, &got));
    CHECK(!got.allowed && got.retry_after_ns == 45 * SECOND);
    OK(rlimit_peek(limiter, KEY("a"), 1, &got));
    CHECK(got.allowed);
    EQUAL(remaining(limiter, "a"), 1);
    OK(rlimit_hit(limiter, KEY("a"), 4, &got));
    EQUAL(got.retry_after_ns, LIBRLIMIT_NEVER);
    rlimit_free(limiter);
}

static void keys_are_bytes(void) {
    rlimit_limiter *limiter = open_limiter("1/minute", clock);
    EQUAL(rlimit_allow(limiter, KEY("a\0b"), 1), 1);
    EQUAL(rlimit_allow(limiter, KEY("a\0c"), 1), 1);
    EQUAL(rlimit_allow(limiter, KEY("\xff\xfe"), 1), 1);
    EQUAL(rlimit_allow(limiter, "a\0bc", 3, 1), 0);

    bool allowed;
    OK(rlimit_allow_checked(limiter, NULL, 0, 1, &allowed));
    CHECK(allowed);
    EQUAL(rlimit_allow(limiter, KEY(""), 1), 0);
    OK(rlimit_allow_ex(limiter, NULL, 0, NULL, 0, &allowed));
    CHECK(!allowed);

    char *huge = calloc(10000000, 1);
    EQUAL(rlimit_allow(limiter, huge, 10000000, 1), 1);
    EQUAL(rlimit_allow(limiter, huge, 10000000, 1), 0);
    free(huge);

    rlimit_statistics stats;
    OK(rlimit_stats(limiter, &stats));
    CHECK(stats.keys == 5 && stats.bytes > 0 && stats.evicted == 0 && stats.store_errors == 0);
    rlimit_free(limiter);
}

static void many(void) {
    enum { CALLS = 300 };
    const char *keys[CALLS];
    size_t lens[CALLS];
    bool allowed[CALLS];
    for (int i = 0; i < CALLS; i++) keys[i] = "abc", lens[i] = 1 + i % 3;

    rlimit_limiter *limiter = open_limiter("calls: 100/minute", clock);
    OK(rlimit_allow_many(limiter, keys, lens, CALLS, 2, allowed));
    for (int i = 0; i < CALLS; i++) EQUAL(allowed[i], i < 150);
    OK(rlimit_allow_many(limiter, NULL, NULL, 0, 1, NULL));

    OK(rlimit_clear(limiter));
    OK(rlimit_allow_many_ex(limiter, keys, lens, CALLS, &(rlimit_cost){"calls", 50}, 1, allowed));
    for (int i = 0; i < CALLS; i++) EQUAL(allowed[i], i < 6);
    rlimit_free(limiter);
}

static void reserving_and_waiting(void) {
    rlimit_limiter *limiter = open_limiter("2/s leaky_bucket", clock);
    OK(rlimit_reserve(limiter, KEY("a"), 1, 0, &got));
    OK(rlimit_reserve(limiter, KEY("a"), 1, 499 * MS, &got));
    CHECK(!got.allowed);
    OK(rlimit_reserve(limiter, KEY("a"), 1, 500 * MS, &got));
    CHECK(got.allowed && got.delay_ns == 500 * MS);

    uint64_t start = rlimit_clock_now(clock);
    OK(rlimit_wait(limiter, KEY("a"), 1, 999 * MS, &got));
    CHECK(!got.allowed);
    OK(rlimit_wait(limiter, KEY("a"), 1, LIBRLIMIT_FOREVER, &got));
    CHECK(got.allowed);
    EQUAL(rlimit_clock_now(clock) - start, SECOND);
    OK(rlimit_wait_ex(limiter, &(rlimit_key){NULL, KEY("a")}, 1, NULL, 0, SECOND, &got, &ticket));
    EQUAL(rlimit_clock_now(clock) - start, 1500 * MS);
    OK(rlimit_settle(limiter, &ticket, 0));
    EQUAL(rlimit_allow(limiter, KEY("a"), 1), 1);
    rlimit_free(limiter);
}

static void labels(void) {
    rlimit_limiter *limiter = open_limiter("user: 1/minute; ip: 2/minute", clock);
    rlimit_key alice[] = {{"ip", KEY("192.0.2.7")}, {"user", KEY("alice")}};
    rlimit_key bob[] = {{"user", KEY("bob")}, {"ip", KEY("192.0.2.7")}};
    OK(rlimit_hit_ex(limiter, alice, 2, NULL, 0, &got, NULL));
    OK(rlimit_peek_ex(limiter, alice, 2, NULL, 0, &got));
    CHECK(!got.allowed && got.limit_index == 0);
    OK(rlimit_peek_ex(limiter, bob, 2, &(rlimit_cost){"ip", 2}, 1, &got));
    CHECK(!got.allowed && got.limit_index == 1);

    bool allowed;
    OK(rlimit_reset_ex(limiter, &alice[1], 1));
    OK(rlimit_allow_ex(limiter, alice, 2, NULL, 0, &allowed));
    CHECK(allowed);
    OK(rlimit_pause_ex(limiter, bob, 1, 600 * SECOND));
    OK(rlimit_hit_ex(limiter, bob, 2, NULL, 0, &got, NULL));
    EQUAL(got.retry_after_ns, 600 * SECOND);
    rlimit_free(limiter);
}

// Sixteen limits, each charged more at many times, fill a ticket to the brim.
static void a_ticket_holds_any_history(void) {
    char limits[512] = "";
    for (int i = 1; i <= 16; i++) sprintf(limits + strlen(limits), "1000/%dh;", i);
    rlimit_limiter *limiter = open_limiter(limits, clock);
    rlimit_ticket *moved = malloc(sizeof *moved);
    OK(rlimit_hit_ex(limiter, NULL, 0, NULL, 0, &got, &ticket));
    memcpy(moved, &ticket, sizeof ticket);
    for (uint64_t cost = 2; cost <= 50; cost++) {
        OK(rlimit_clock_advance(clock, SECOND));
        OK(rlimit_settle(limiter, moved, cost));
        OK(rlimit_settle(limiter, moved, cost));
        EQUAL(remaining(limiter, ""), 1000 - cost);
    }
    free(moved);
    rlimit_free(limiter);
}

static void managing(void) {
    rlimit_limiter *limiter = open_limiter("5/minute", clock);
    CHECK(rlimit_allow(limiter, KEY("a"), 4));
    OK(rlimit_set_limits(limiter, "7/minute", NULL, 0));
    EQUAL(remaining(limiter, "a"), 3);
    OK(rlimit_pause(limiter, KEY("a"), 3 * SECOND));
    OK(rlimit_hit(limiter, KEY("a"), 1, &got));
    EQUAL(got.retry_after_ns, 3 * SECOND);
    OK(rlimit_reset(limiter, KEY("a")));
    EQUAL(remaining(limiter, "a"), 7);
    OK(rlimit_close(limiter));
    EQUAL(rlimit_hit(limiter, KEY("a"), 1, &got), LIBRLIMIT_ERROR_CLOSED);
    rlimit_free(limiter);
}

static void a_name_keeps_its_usage_until_it_is_removed(void) {
    const char *name = fresh_name();
    for (int run = 0; run < 3; run++) {
        if (run == 2) OK(rlimit_remove(name, store, NULL, 0));
        rlimit_limiter *limiter = open_named("1/hour", name, NULL);
        EQUAL(rlimit_allow(limiter, KEY("a"), 1), run != 1 || strcmp(store, "memory") == 0);
        rlimit_free(limiter);
    }
}

static void typed_limits(void) {
    rlimit_limit limit = {.count = 1ull << 48, .period_ns = 316223999999999000, .algorithm = LIBRLIMIT_TOKEN_BUCKET,
                          .burst = (1ull << 48) - 1, .refill_interval = 1}, read;
    memset(limit.label, 'x', 64);
    OK(rlimit_limit_format(&limit, NULL, 0));
    rlimit_limiter *limiter = open_limiter(limit.text, clock);
    OK(rlimit_limit_at(limiter, 0, &read));
    CHECK(memcmp(&read, &limit, sizeof limit) == 0);
    CHECK(read.burst == (1ull << 48) - 1 && read.refill_interval && strlen(read.label) == 64);
    rlimit_free(limiter);
}

int main(int argc, char **argv) {
    take_store(argc, argv);
    clock = rlimit_clock_new(1000 * SECOND);
    figures();
    keys_are_bytes();
    many();
    reserving_and_waiting();
    labels();
    a_ticket_holds_any_history();
    managing();
    a_name_keeps_its_usage_until_it_is_removed();
    typed_limits();
    rlimit_clock_free(clock);
    return 0;
}
