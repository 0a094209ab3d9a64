/* The library on the host. The argument names what to try. */
#include <stdatomic.h>

#include "check.h"

#define HOST NPUMEM_HOST
/* More than the library has lanes. */
#define THREADS 70
#define SHARED 64

static void *take(size_t size) {
    void *block = npumem_alloc(size, HOST, NULL);
    CHECK(block && (size_t)block % 512 == 0);
    return block;
}

static size_t resident_pages(void) {
    size_t all, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%zu %zu", &all, &resident) == 2 && fclose(file) == 0);
    return resident;
}

static void basics(void) {
    int foreign;
    CHECK(!*npumem_last_error() && stats_of(HOST).limit == 0);
    CHECK(npumem_alloc(0, HOST, NULL) == NULL && npumem_last_status() == NPUMEM_OK);
    OK(npumem_release(NULL));
    CHECK(npumem_release(&foreign) == NPUMEM_NOT_MINE);
    CHECK(npumem_set_limit(-2, 1) == NPUMEM_BAD_CALL && npumem_open(1000) == NPUMEM_BAD_CALL);
    CHECK(npumem_stats(HOST, NULL, 8) == NPUMEM_BAD_CALL && npumem_set_flush(HOST, NULL, NULL) == NPUMEM_BAD_CALL);
    CHECK(npumem_set_guide(HOST, "absent") == NPUMEM_FILE_ERROR && strstr(npumem_last_error(), "absent: cannot read it"));
    OK(npumem_set_recording(HOST, "absent/run"));
    CHECK(npumem_open(HOST) == NPUMEM_FILE_ERROR && strstr(npumem_last_error(), "absent/run"));
    OK(npumem_set_recording(HOST, NULL));

    char *block = memset(take(200 * MIB), 1, 200 * MIB);
    CHECK(npumem_set_extra_bytes(HOST, 1) == NPUMEM_BAD_CALL && npumem_save_recording(HOST, NULL) == NPUMEM_BAD_CALL);
    /* A limit below what is held only stops growth. */
    OK(npumem_set_limit(HOST, 2 * MIB));
    CHECK(stats_of(HOST).limit == 2 * MIB && block[200 * MIB - 1] == 1);
    OK(npumem_set_limit(HOST, 256 * MIB));
    CHECK(!npumem_alloc(100 * MIB, HOST, NULL) && npumem_last_status() == NPUMEM_OUT_OF_MEMORY);
    CHECK(strstr(npumem_last_error(), "limit 256.0 MiB, live 200.0 MiB"));
    CHECK(!npumem_alloc(-1, HOST, NULL) && stats_of(HOST).refusals == 2);
    CHECK(npumem_release(block + 512) == NPUMEM_NOT_MINE && npumem_record_stream(&foreign, NULL) == NPUMEM_NOT_MINE);
    npumem_free(block, 200 * MIB, HOST, NULL);
    CHECK(npumem_release(block) == NPUMEM_NOT_MINE);

    size_t before = resident_pages();
    OK(npumem_trim(HOST));
    CHECK((resident_pages() + 190 * MIB / getpagesize()) < before);
    CHECK(stats_of(HOST).reserved_bytes == 0 && stats_of(HOST).peak_live_bytes == 200 * MIB);
    OK(npumem_reset_peaks(HOST));
    OK(npumem_release(take(1000)));
    CHECK(stats_of(HOST).peak_live_bytes == 1000 && stats_of(HOST).peak_reserved_bytes == 2 * MIB);

    uint64_t older[2] = {7, 7};
    OK(npumem_stats(HOST, (NpumemStats *)older, sizeof older[0]));
    CHECK(older[0] == 0 && older[1] == 7);
}

/* Threads pass blocks to each other through these. Each word of a block holds its length. */
static _Atomic(size_t *) shared[SHARED];

static void check_and_free(size_t *block) {
    for (size_t i = 0; block && i < block[0]; i++) CHECK(block[i] == block[0]);
    OK(npumem_release(block));
}

static void churn(unsigned seed, int rounds) {
    while (rounds--) {
        size_t words = 1 + rand_r(&seed) % 1000;
        size_t *block = take(words * sizeof words);
        for (size_t i = 0; i < words; i++) block[i] = words;
        check_and_free(atomic_exchange(&shared[rand_r(&seed) % SHARED], block));
        if (rand_r(&seed) % 100 == 0) OK(npumem_trim(HOST));
    }
}

static void child(void) { churn(1, 100); }

static pthread_barrier_t start;

static void *worker(void *index) {
    churn((size_t)index, 1);
    pthread_barrier_wait(&start);
    for (int round = 0; round < 4; round++) {
        churn((size_t)index + round, 100);
        if ((size_t)index % 32 == 0) in_child(child);
    }
    return NULL;
}

static void threads(void) {
    pthread_barrier_init(&start, NULL, THREADS);
    on_threads(THREADS, worker);
    for (int i = 0; i < SHARED; i++) check_and_free(shared[i]);
    OK(npumem_trim(HOST));
    CHECK(stats_of(HOST).live_blocks == 0 && stats_of(HOST).reserved_bytes == 0);
}

/* Best fit needs 60 MiB for this, and a plan 40. */
static void train(int steps) {
    while (steps--) {
        void *input = take(20 * MIB), *hidden = take(10 * MIB);
        OK(npumem_release(input));
        OK(npumem_release(take(30 * MIB)));
        OK(npumem_release(hidden));
    }
}

static void train_once(void) { train(1); }
static void *late;
static void free_late(void) { OK(npumem_release(late)); }

static void record(void) {
    OK(npumem_set_recording(HOST, "run"));
    train(3);
    CHECK(stats_of(HOST).peak_reserved_bytes >= 60 * MIB);
    in_child(train_once);
    late = take(1);
    OK(chdir("/"));
}

static void follow(void) {
    OK(npumem_set_guide(HOST, "run"));
    train(50);
    CHECK(stats_of(HOST).followed_requests == 150 && stats_of(HOST).peak_reserved_bytes == 40 * MIB);
}

static void fail(void) {
    OK(npumem_set_recording(HOST, "failed"));
    take(200 * MIB);
    CHECK(!npumem_alloc(100 * MIB, HOST, NULL));
    _exit(0);
}

/* More requests than a recording keeps, with the peak in the middle. Then it fails, and runs no exit handler. */
static void long_run(void) {
    OK(npumem_set_recording(HOST, "run"));
    train(200000);
    OK(npumem_release(take(250 * MIB)));
    train(200000);
    take(200 * MIB);
    CHECK(!npumem_alloc(100 * MIB, HOST, NULL) && strstr(npumem_last_error(), "npumem replay"));
    _exit(0);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    alarm(PATIENCE_SECONDS);
    /* Registered first, so it runs after the library's own handler. */
    atexit(free_late);
    OK(npumem_set_limit(HOST, 256 * MIB));
    if (!strcmp(arguments[1], "basics")) basics();
    else if (!strcmp(arguments[1], "threads")) threads();
    else if (!strcmp(arguments[1], "record")) record();
    else if (!strcmp(arguments[1], "follow")) follow();
    else if (!strcmp(arguments[1], "fail")) fail();
    else if (!strcmp(arguments[1], "long")) long_run();
    else return 2;
    return 0;
}
