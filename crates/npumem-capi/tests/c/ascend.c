/* The library on the stand-in for CANN, under a framework that queues its launches on the host, as torch_npu does. */
#include "check.h"

int aclInit(const char *), aclFinalize(void), aclrtSetDevice(int), aclrtCreateStream(void **), aclrtSynchronizeStream(void *);
int aclrtMemsetAsync(void *, size_t, int, size_t, void *), aclrtMemcpy(void *, size_t, const void *, size_t, int);
uint64_t standinViolations(void);

#define DEVICE 1
#define DEVICE_TO_HOST 2
#define STREAMS 8
#define MARKED 64

/* A stream, and one fill that the framework has not yet handed to the driver. */
static struct Queue {
    void *stream, *block;
    int value;
    pthread_mutex_t lock;
} queues[STREAMS];

static _Atomic int flushes;
static void (*while_flushing)(void);

static void issue(struct Queue *queue, void *next, int value) {
    pthread_mutex_lock(&queue->lock);
    if (queue->block) OK(aclrtMemsetAsync(queue->block, MARKED, queue->value, MARKED, queue->stream));
    queue->block = next;
    queue->value = value;
    pthread_mutex_unlock(&queue->lock);
}

static void finish(struct Queue *queue) {
    issue(queue, NULL, 0);
    OK(aclrtSynchronizeStream(queue->stream));
}

static void flush(int device, void *stream, void *data) {
    CHECK(device == DEVICE && data == queues);
    flushes++;
    for (int i = 0; i < STREAMS; i++)
        if (queues[i].stream == stream) issue(&queues[i], NULL, 0);
    if (while_flushing) while_flushing();
}

static int value_in(void *block) {
    unsigned char value;
    OK(aclrtMemcpy(&value, 1, block, 1, DEVICE_TO_HOST));
    return value;
}

static void *take(size_t size, int queue) {
    void *block = npumem_alloc(size, DEVICE, queues[queue].stream);
    CHECK(block);
    return block;
}

static void nothing(void) {}

/* It takes every lock of the pool, and forks. */
static void *meddle(void *unused) {
    stats_of(DEVICE);
    in_child(nothing);
    return unused;
}

static void wait_for_a_meddler(void) { on_threads(1, meddle); }

static void streams(void) {
    void *block = take(481, 0);
    CHECK(stats_of(DEVICE).live_bytes == 513 && stats_of(DEVICE).allocated_bytes == 1024);
    OK(npumem_record_stream(NULL, queues[1].stream));
    OK(npumem_record_stream(block, queues[0].stream));
    OK(npumem_record_stream(block, queues[1].stream));
    OK(npumem_erase_stream(block, queues[1].stream));
    npumem_free(block, 481, DEVICE, queues[0].stream);
    CHECK(flushes == 0 && stats_of(DEVICE).pending_bytes == 0);

    /* Only one such block fits, so the second lies on the first, whose fill is still in the other stream's queue. */
    while_flushing = wait_for_a_meddler;
    block = take(12 * MIB, 0);
    issue(&queues[1], block, 1);
    OK(npumem_record_stream(block, queues[1].stream));
    OK(npumem_release(block));
    CHECK(flushes == 1 && stats_of(DEVICE).pending_bytes > 12 * MIB);
    CHECK(take(12 * MIB, 0) == block);
    issue(&queues[0], block, 2);
    finish(&queues[0]);
    finish(&queues[1]);
    CHECK(value_in(block) == 2);

    /* A fill of unmapped memory would be a violation. */
    issue(&queues[0], block, 3);
    OK(npumem_release(block));
    OK(npumem_trim(DEVICE));
    CHECK(stats_of(DEVICE).reserved_bytes == 0 && !queues[0].block);
    while_flushing = NULL;
}

static void *worker(void *argument) {
    size_t own = (size_t)argument;
    unsigned seed = own;
    OK(aclrtSetDevice(DEVICE));
    for (int round = 0; round < 100; round++) {
        struct Queue *other = &queues[rand_r(&seed) % STREAMS];
        void *block = take(MARKED + rand_r(&seed) % (MIB / 4), own);
        issue(&queues[own], block, own);
        finish(&queues[own]);
        CHECK(value_in(block) == (int)own);
        issue(other, block, 255);
        OK(npumem_record_stream(block, other->stream));
        OK(npumem_release(block));
        if (round % 25 == 0) OK(npumem_trim(DEVICE));
    }
    return NULL;
}

static NpumemCounts counts(void) {
    NpumemCounts counts;
    OK(npumem_counts(DEVICE, &counts, sizeof counts));
    return counts;
}

/* After the threads, so the counts have lost none of their calls. */
static void retiring(void) {
    CHECK(counts().allocation[0].allocated >= STREAMS * 100 && counts().active_bytes[0].current == 0);
    OK(npumem_reset_sums(DEVICE));
    void *block = take(1000, 0);
    NpumemBlock described;
    OK(npumem_describe(block, &described));
    CHECK(described.bytes == 1536 && described.stream == queues[0].stream && described.device == DEVICE);
    OK(npumem_record_stream(block, queues[1].stream));
    int before = flushes;
    OK(npumem_retire(block));
    CHECK(flushes == before && npumem_retire(block) == NPUMEM_NOT_MINE);
    CHECK(counts().allocation[0].freed == 1 && counts().requested_bytes[1].current == 1000);
    OK(npumem_settle(DEVICE));
    CHECK(flushes > before && stats_of(DEVICE).pending_bytes == 1536);
    OK(npumem_trim(DEVICE));
    CHECK(counts().active[0].current == 0 && counts().reserved_bytes.freed == 2 * MIB);
}

static void *blocks[3];

static void child(void) {
    int before = flushes;
    CHECK(!npumem_alloc(1, DEVICE, queues[0].stream) && npumem_last_status() == NPUMEM_DEVICE_ERROR);
    OK(npumem_release(blocks[1]));
    CHECK(flushes == before);
}

static void after_finalising(void) {
    for (int i = 0; i < 3; i++) blocks[i] = take(1000, 0);
    for (int i = 1; i < 3; i++) OK(npumem_record_stream(blocks[i], queues[1].stream));
    in_child(child);
    CHECK(standinViolations() == 0);

    OK(aclFinalize());
    OK(npumem_release(blocks[0]));
    CHECK(standinViolations() == 0 && npumem_release(blocks[1]) == NPUMEM_DEVICE_ERROR);
    uint64_t violations = standinViolations();
    OK(npumem_detach(DEVICE));
    OK(npumem_release(blocks[2]));
    CHECK(npumem_trim(DEVICE) == NPUMEM_DEVICE_ERROR && standinViolations() == violations);
}

int main(void) {
    alarm(PATIENCE_SECONDS);
    OK(aclInit(NULL));
    OK(aclrtSetDevice(DEVICE));
    for (int i = 0; i < STREAMS; i++) OK(aclrtCreateStream(&queues[i].stream));
    CHECK(npumem_open(5) == NPUMEM_DEVICE_ERROR && strstr(npumem_last_error(), "no Ascend device 5"));
    OK(npumem_set_limit(DEVICE, 16 * MIB));
    OK(npumem_set_flush(DEVICE, flush, queues));
    OK(npumem_set_counting(DEVICE, 1));
    streams();
    on_threads(STREAMS, worker);
    OK(npumem_trim(DEVICE));
    CHECK(stats_of(DEVICE).reserved_bytes == 0);
    retiring();

    OK(npumem_set_extra_bytes(0, 0));
    OK(npumem_set_virtual_memory(0, 0));
    OK(npumem_set_limit(0, MIB));
    void *other = npumem_alloc(512, 0, NULL);
    CHECK(other && stats_of(0).allocated_bytes == 512);
    OK(npumem_release(other));
    after_finalising();
    return 0;
}
