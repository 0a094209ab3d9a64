#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "npumem.h"

#define MIB ((size_t)1 << 20)

#define CHECK(holds) \
    ((holds) ? (void)0 \
             : (fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #holds, npumem_last_error()), _exit(1)))
#define OK(call) CHECK((call) == 0)

/* A deadlock ends the test instead of hanging it. */
#define PATIENCE_SECONDS 300

static inline NpumemStats stats_of(int device) {
    NpumemStats stats;
    OK(npumem_stats(device, &stats, sizeof stats));
    return stats;
}

static inline void on_threads(size_t count, void *(*work)(void *)) {
    pthread_t threads[count];
    for (size_t i = 0; i < count; i++) OK(pthread_create(&threads[i], NULL, work, (void *)i));
    for (size_t i = 0; i < count; i++) OK(pthread_join(threads[i], NULL));
}

static inline void in_child(void (*work)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        work();
        exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}
