// Spends from a budget that every process with the same name shares: spend LIMITS NAME CALLS

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rlimit.h>

int main(int argc, char **argv) {
    if (argc != 4) return fputs("usage: spend LIMITS NAME CALLS\n", stderr), 2;

    char error[256];
    rlimit_options options = {.size = sizeof options, .name = argv[2]};
    rlimit_limiter *limiter = rlimit_new(argv[1], &options, error, sizeof error);
    if (!limiter) return fprintf(stderr, "%s\n", error), 1;

    rlimit_decision decision = {0};
    rlimit_status status = LIBRLIMIT_OK;
    int admitted = 0;
    for (int calls = atoi(argv[3]); calls > 0 && status == LIBRLIMIT_OK; calls--) {
        status = rlimit_hit(limiter, "everyone", 8, 1, &decision);
        admitted += decision.allowed;
    }
    rlimit_free(limiter);
    if (status != LIBRLIMIT_OK) return fprintf(stderr, "%s\n", rlimit_strerror(status)), 1;
    printf("admitted %d, remaining %" PRIu64 "\n", admitted, decision.remaining);
    return 0;
}
