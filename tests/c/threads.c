// The bound holds across threads and forked children.

#include <pthread.h>
#include <sys/wait.h>

#include "check.h"

enum { THREADS = 4, CALLS = 1000, FORKS = 20 };

static rlimit_limiter *limiter;

static void *call(void *admitted) {
    for (int i = 0; i < CALLS; i++) {
        rlimit_decision got;
        if (i % 2) {
            got.allowed = rlimit_allow(limiter, KEY("threads"), 1);
        } else {
            OK(rlimit_hit(limiter, KEY("threads"), 1, &got));
        }
        *(int *)admitted += got.allowed;
        // The last error is shared between threads too.
        EQUAL(rlimit_hit(limiter, NULL, 1, 1, &got), LIBRLIMIT_ERROR_NULL);
    }
    return NULL;
}

static void in_child(void) {
    rlimit_decision got;
    alarm(120);
    OK(rlimit_wait(limiter, KEY("children"), 1, LIBRLIMIT_FOREVER, &got));
    CHECK(got.allowed);
    OK(rlimit_peek(limiter, KEY("threads"), 1, &got));
    EQUAL(rlimit_hit(limiter, NULL, 1, 1, &got), LIBRLIMIT_ERROR_NULL);
    end_child();
}

// Threads and programs call from their destructors, after the library's own thread-local values have gone.
static void call_and_fork(void *unused) {
    (void)unused;
    EQUAL(remaining(limiter, "threads"), 0);
    if (fork() == 0) end_child();
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static void *end_with_a_call(void *key) {
    call_and_fork(NULL);
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

static void at_exit(void) {
    call_and_fork(NULL);
    rlimit_free(limiter);
}

int main(int argc, char **argv) {
    take_store(argc, argv);
    limiter = open_limiter("1000/hour", NULL);
    pthread_t threads[THREADS];
    int admitted[THREADS] = {0}, total = 0;
    for (int i = 0; i < THREADS; i++) EQUAL(pthread_create(&threads[i], NULL, call, &admitted[i]), 0);
    for (int i = 0; i < FORKS; i++) {
        if (fork() == 0) in_child();
    }
    for (int i = 0, status; i < FORKS; i++) CHECK(wait(&status) > 0 && status == 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += admitted[i];
    }
    EQUAL(total, 1000);
    EQUAL(remaining(limiter, "children"), strcmp(store, "memory") == 0 ? 1000 : 1000 - FORKS);

    pthread_key_t key;
    EQUAL(pthread_key_create(&key, call_and_fork), 0);
    EQUAL(pthread_create(&threads[0], NULL, end_with_a_call, &key), 0);
    pthread_join(threads[0], NULL);
    atexit(at_exit);
    return 0;
}
