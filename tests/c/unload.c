// A program that is not linked to the library loads it, closes it, and then ends a thread and forks.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "check.h"

#define LIBRARY "librlimit.so.0"
#define LOAD(name) __typeof__(name) *name##_; CHECK((*(void **)&name##_ = dlsym(library, #name)))

static void *use_and_close(void *unused) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    CHECK(library);
    LOAD(rlimit_new);
    LOAD(rlimit_free);
    LOAD(rlimit_hit_start);
    LOAD(rlimit_task_finish);
    LOAD(rlimit_task_free);

    rlimit_limiter *limiter = rlimit_new_("1/hour", &(rlimit_options){.name = fresh_name(), .store = store}, NULL, 0);
    rlimit_task *task;
    rlimit_decision got;
    // On Redis this leaves a worker thread running.
    OK(rlimit_hit_start_(limiter, NULL, 0, NULL, 0, &task));
    OK(rlimit_task_finish_(task, &got, NULL));
    CHECK(got.allowed);
    rlimit_task_free_(task);
    rlimit_free_(limiter);
    EQUAL(dlclose(library), 0);
    return unused;
}

int main(int argc, char **argv) {
    take_store(argc, argv);
    CHECK(!dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        EQUAL(pthread_create(&thread, NULL, use_and_close, NULL), 0);
        pthread_join(thread, NULL);
        if (fork() == 0) end_child();
        int status;
        CHECK(wait(&status) > 0 && status == 0);
    }
    CHECK(dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
    return 0;
}
