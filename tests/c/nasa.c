// Replays the first 9,999 requests of the NASA-HTTP trace, by host, at 10/minute under each algorithm.

#include "check.h"

static uint64_t replay(FILE *log, const char *limits) {
    rlimit_clock *clock = rlimit_clock_new(0);
    rlimit_limiter *limiter = open_limiter(limits, clock);
    char host[256];
    unsigned long long second, requests = 0, admitted = 0;
    rewind(log);
    CHECK(fscanf(log, "%*[^\n]") == 0);
    for (; fscanf(log, "%255s %*s %llu%*[^\n]", host, &second) == 2; requests++) {
        OK(rlimit_clock_set(clock, second * SECOND));
        admitted += rlimit_allow(limiter, host, strlen(host), 1);
    }
    OK(rlimit_last_error(limiter, NULL, 0));
    EQUAL(requests, 9999);
    printf("%-28s admits %llu of %llu\n", limits, admitted, requests);
    rlimit_free(limiter);
    rlimit_clock_free(clock);
    return admitted;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    FILE *log = fopen(argv[1], "r");
    if (!log) return perror(argv[1]), 1;
    EQUAL(replay(log, "10/minute sliding_window"), 9929);
    EQUAL(replay(log, "10/minute fixed_window"), 9978);
    EQUAL(replay(log, "10/minute sliding_counter"), 9949);
    EQUAL(replay(log, "10/minute token_bucket"), 9999);
    EQUAL(replay(log, "10/minute leaky_bucket"), 6651);
    return fclose(log);
}
