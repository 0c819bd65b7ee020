// What the C and C++ tests share. A test takes a store's text as its argument, and exits with 1 at the first fault.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rlimit.h>

#define MS 1000000ull
#define SECOND 1000000000ull
#define KEY(text) text, sizeof(text) - 1
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) check_equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define EQUAL(got, wanted) check_equal((uint64_t)(got), (uint64_t)(wanted), #got, __FILE__, __LINE__)
#define OK(call) EQUAL(call, LIBRLIMIT_OK)

static const char *store = "memory";
static const char *context = "";

static inline void check_equal(uint64_t got, uint64_t wanted, const char *text, const char *file, int line) {
    if (got == wanted) return;
    fprintf(stderr, "%s:%d: %s is %llu, not %llu, on %s %s\n", file, line, text, (unsigned long long)got,
            (unsigned long long)wanted, store, context);
    exit(1);
}

static inline void take_store(int argc, char **argv) {
    if (argc > 1) store = argv[1];
}

static inline bool on_redis(void) { return strncmp(store, "redis", 5) == 0; }

// A name that nothing else has used. The next call overwrites it.
static inline const char *fresh_name(void) {
    static char name[64];
    static int made;
    snprintf(name, sizeof name, "test-%d-%d", (int)getpid(), made++);
    return name;
}

static inline rlimit_limiter *open_named(const char *limits, const char *name, const rlimit_clock *clock) {
    char error[256];
    rlimit_options options = {sizeof options, name, store, clock, 0, 0, 0};
    rlimit_limiter *limiter = rlimit_new(limits, &options, error, sizeof error);
    if (!limiter) fprintf(stderr, "%s\n", error);
    CHECK(limiter);
    return limiter;
}

static inline rlimit_limiter *open_limiter(const char *limits, const rlimit_clock *clock) {
    return open_named(limits, fresh_name(), clock);
}

// What the limiter would still admit for the key.
static inline uint64_t remaining(const rlimit_limiter *limiter, const char *key) {
    rlimit_decision decision;
    OK(rlimit_peek(limiter, key, strlen(key), 0, &decision));
    return decision.remaining;
}

// A child abandons its copy of the parent's locks, queues and threads. Valgrind counts no leaks at an exec.
static inline void end_child(void) {
    execlp("true", "true", (char *)NULL);
    _exit(1);
}
