// Why the algorithm matters: the same three batches against 100/minute, under each algorithm.

#include <stdio.h>

#include <rlimit.h>

#define SECOND 1000000000ull

int main(void) {
    const char *algorithms[] = {"fixed_window", "sliding_window", "sliding_counter", "token_bucket", "leaky_bucket"};
    const struct { uint64_t second, size; } batches[] = {{10, 30}, {40, 50}, {70, 70}};

    printf("%-18s%-22s%-22s%s\n", "100/minute", "30 at 10 s", "50 at 40 s", "70 at 70 s");
    for (int a = 0; a < 5; a++) {
        char limits[64], error[256];
        snprintf(limits, sizeof limits, "100/minute %s", algorithms[a]);
        rlimit_clock *clock = rlimit_clock_new(0);
        rlimit_options options = {.size = sizeof options, .clock = clock};
        rlimit_limiter *limiter = rlimit_new(limits, &options, error, sizeof error);
        if (!limiter) {
            fprintf(stderr, "%s\n", error);
            return 1;
        }

        printf("%-18s", algorithms[a]);
        for (int b = 0; b < 3; b++) {
            rlimit_decision decision;
            rlimit_clock_set(clock, batches[b].second * SECOND);
            rlimit_status status = rlimit_hit(limiter, "client", 6, batches[b].size, &decision);
            if (status != LIBRLIMIT_OK) {
                fprintf(stderr, "%s\n", rlimit_strerror(status));
                return 1;
            }
            char answer[32] = "admitted";
            if (!decision.allowed) {
                snprintf(answer, sizeof answer, "refused for %g s", (double)decision.retry_after_ns / SECOND);
            }
            printf(b < 2 ? "%-22s" : "%s\n", answer);
        }
        rlimit_free(limiter);
        rlimit_clock_free(clock);
    }
    return 0;
}
