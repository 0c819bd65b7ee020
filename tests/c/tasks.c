// Tasks, on the real clock: driven by poll, woken early, cancelled.

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include "check.h"

static rlimit_decision got;
static rlimit_ticket ticket;

static rlimit_task *start_waiting(const rlimit_limiter *limiter) {
    rlimit_task *task;
    OK(rlimit_wait_start(limiter, NULL, 0, NULL, 0, LIBRLIMIT_FOREVER, &task));
    return task;
}

static bool is_readable(const rlimit_task *task, int timeout_ms) {
    return poll(&(struct pollfd){rlimit_task_fd(task), POLLIN, 0}, 1, timeout_ms) == 1;
}

// Steps the task until it has nothing to do for a while.
static void put_to_sleep(const rlimit_task *task) {
    int steps = 0;
    do {
        EQUAL(rlimit_task_step(task, &got, NULL), LIBRLIMIT_WOULD_BLOCK);
        CHECK(!got.allowed && ++steps < 100);
    } while (is_readable(task, 20));
}

static void finish(rlimit_task *task) {
    OK(rlimit_task_finish(task, &got, &ticket));
    rlimit_task_free(task);
}

static void an_event_loop_gets_its_waiters_in_order(void) {
    enum { WAITERS = 20 };
    rlimit_limiter *limiter = open_limiter("1/hour", NULL);
    CHECK(rlimit_allow(limiter, KEY(""), 1));
    rlimit_task *tasks[WAITERS];
    struct pollfd watched[WAITERS];
    for (int i = 0; i < WAITERS; i++) {
        tasks[i] = start_waiting(limiter);
        CHECK(is_readable(tasks[i], 60000));
        EQUAL(rlimit_task_step(tasks[i], NULL, NULL), LIBRLIMIT_WOULD_BLOCK);
        watched[i] = (struct pollfd){rlimit_task_fd(tasks[i]), POLLIN, 0};
    }
    OK(rlimit_set_limits(limiter, "500/s leaky_bucket", NULL, 0));
    rlimit_free(limiter);

    for (int left = 0, steps = 0; left < WAITERS;) {
        CHECK(poll(watched, WAITERS, 60000) > 0);
        for (int i = WAITERS - 1; i >= 0; i--) {
            if (!watched[i].revents) continue;
            CHECK(++steps < 20 * WAITERS);
            rlimit_status status = rlimit_task_step(tasks[i], &got, NULL);
            if (status == LIBRLIMIT_WOULD_BLOCK) continue;
            OK(status);
            CHECK(got.allowed);
            EQUAL(i, left++);
            watched[i].fd = -1;
            rlimit_task_free(tasks[i]);
        }
    }
}

static void *finish_as_cancelled(void *task) {
    EQUAL(rlimit_task_finish(task, NULL, NULL), LIBRLIMIT_ERROR_CANCELLED);
    return NULL;
}

static void cancelled_waiters_cost_nothing(void) {
    rlimit_limiter *limiter = open_limiter("1/hour", NULL);
    OK(rlimit_hit_ex(limiter, NULL, 0, NULL, 0, &got, &ticket));
    rlimit_task *cancelled = start_waiting(limiter), *freed = start_waiting(limiter), *last = start_waiting(limiter);
    put_to_sleep(cancelled);
    put_to_sleep(freed);
    put_to_sleep(last);

    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, finish_as_cancelled, cancelled), 0);
    poll(NULL, 0, 20);
    OK(rlimit_task_cancel(cancelled));
    pthread_join(thread, NULL);
    rlimit_task_free(cancelled);
    rlimit_task_free(freed);

    OK(rlimit_settle(limiter, &ticket, 0));
    OK(rlimit_task_finish(last, &got, NULL));
    CHECK(got.allowed);
    OK(rlimit_task_cancel(last));
    finish(last);
    CHECK(got.allowed);
    rlimit_free(limiter);
}

static void closing_ends_a_wait(void) {
    rlimit_limiter *limiter = open_limiter("1/hour", NULL);
    CHECK(rlimit_allow(limiter, KEY(""), 1));
    rlimit_task *task = start_waiting(limiter);
    put_to_sleep(task);
    OK(rlimit_close(limiter));
    EQUAL(rlimit_task_finish(task, &got, NULL), LIBRLIMIT_ERROR_CLOSED);
    EQUAL(rlimit_last_error(limiter, NULL, 0), LIBRLIMIT_ERROR_CLOSED);
    rlimit_task_free(task);
    rlimit_free(limiter);
}

static void every_verb_has_a_task(void) {
    rlimit_limiter *limiter = open_limiter("10/hour", NULL);
    rlimit_task *task;
    char text[] = "a";
    OK(rlimit_hit_start(limiter, &(rlimit_key){NULL, text, 1}, 1, &(rlimit_cost){NULL, 4}, 1, &task));
    text[0] = 'b';
    finish(task);
    CHECK(got.allowed && got.remaining == 6);
    OK(rlimit_settle_start(limiter, &ticket, &(rlimit_cost){NULL, 7}, 1, &task));
    finish(task);
    OK(rlimit_settle(limiter, &ticket, 8));

    const rlimit_key key = {NULL, KEY("a")};
    OK(rlimit_peek_start(limiter, &key, 1, NULL, 0, &task));
    finish(task);
    CHECK(got.allowed);
    EQUAL(remaining(limiter, "a"), 2);
    OK(rlimit_reserve_start(limiter, KEY("a"), &(rlimit_cost){NULL, 3}, 1, LIBRLIMIT_FOREVER, &task));
    finish(task);
    CHECK(got.allowed && got.delay_ns > 3000 * SECOND);
    OK(rlimit_reset_start(limiter, &key, 1, &task));
    finish(task);
    EQUAL(remaining(limiter, "a"), 10);
    OK(rlimit_pause_start(limiter, &key, 1, 3600 * SECOND, &task));
    finish(task);
    CHECK(!rlimit_allow(limiter, KEY("a"), 1));
    rlimit_free(limiter);
}

static void running_out_of_descriptors(void) {
    rlimit_limiter *limiter = open_limiter("1/hour", NULL);
    struct rlimit before;
    EQUAL(getrlimit(RLIMIT_NOFILE, &before), 0);
    EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, before.rlim_max}), 0);
    rlimit_task *task;
    EQUAL(rlimit_hit_start(limiter, NULL, 0, NULL, 0, &task), LIBRLIMIT_ERROR_SYSTEM);
    EQUAL(setrlimit(RLIMIT_NOFILE, &before), 0);
    EQUAL(remaining(limiter, ""), 1);
    rlimit_free(limiter);
}

int main(int argc, char **argv) {
    take_store(argc, argv);
    an_event_loop_gets_its_waiters_in_order();
    cancelled_waiters_cost_nothing();
    closing_ends_a_wait();
    every_verb_has_a_task();
    running_out_of_descriptors();
    return 0;
}
