/* Made from crates/npumem-capi/src/lib.rs by `cargo xtask codegen`. Do not edit.
 * Any thread may call any function. An `int` result is one of the statuses below. */

#ifndef NPUMEM_H
#define NPUMEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The `device` of the host's memory. Ascend cards are numbered from 0.
 */
#define NPUMEM_HOST -1

/**
 * The call succeeded.
 */
#define NPUMEM_OK 0

/**
 * No live block starts at that address. Nothing changed.
 */
#define NPUMEM_NOT_MINE 1

/**
 * There is no room, and the error's text says why. The allocator is still usable.
 */
#define NPUMEM_OUT_OF_MEMORY 2

/**
 * An argument is wrong, or a setting came after the allocator was opened.
 */
#define NPUMEM_BAD_CALL 3

/**
 * The device or its driver is missing, has failed, or may no longer be used.
 */
#define NPUMEM_DEVICE_ERROR 4

/**
 * A recording cannot be read or written.
 */
#define NPUMEM_FILE_ERROR 5

/**
 * The library has a bug.
 */
#define NPUMEM_BUG 6

/**
 * What a pool tells `NpumemFramework::observe`.
 */
typedef enum NpumemChange {
  /**
   * A block that was freed can be used again.
   */
  NpumemReusable,
  /**
   * Some addresses got memory.
   */
  NpumemMapped,
  /**
   * Some addresses lost their memory.
   */
  NpumemUnmapped,
} NpumemChange;

/**
 * A place in a program that asks one allocator for memory. It lasts as long as the process.
 */
typedef struct NpumemOwner NpumemOwner;

/**
 * A live block.
 */
typedef struct NpumemBlock {
  /**
   * The bytes that it occupies.
   */
  uint64_t bytes;
  /**
   * The bytes that were asked for, without the extra bytes.
   */
  uint64_t requested_bytes;
  /**
   * The stream that it was allocated for.
   */
  void *stream;
  /**
   * Its device.
   */
  int device;
} NpumemBlock;

/**
 * A call in Python.
 */
typedef struct NpumemFrame {
  /**
   * Its file, as a C string.
   */
  const char *file;
  /**
   * Its function, as a C string.
   */
  const char *function;
  /**
   * Its line.
   */
  uint64_t line;
} NpumemFrame;

/**
 * An allocator's numbers at one moment. Later releases add fields only at the end.
 */
typedef struct NpumemStats {
  /**
   * The bytes that live blocks asked for, with their extra bytes.
   */
  uint64_t live_bytes;
  /**
   * The bytes that they occupy, with rounding.
   */
  uint64_t allocated_bytes;
  /**
   * The bytes of freed blocks that other streams may still be using.
   */
  uint64_t pending_bytes;
  /**
   * The bytes that the pool holds.
   */
  uint64_t reserved_bytes;
  /**
   * The most that it may hold.
   */
  uint64_t limit;
  /**
   * The most that `live_bytes` has been.
   */
  uint64_t peak_live_bytes;
  /**
   * The most that `reserved_bytes` has been.
   */
  uint64_t peak_reserved_bytes;
  /**
   * How many blocks are live.
   */
  uint64_t live_blocks;
  /**
   * Driver calls made to obtain, move or return memory.
   */
  uint64_t driver_calls;
  /**
   * How often the host was made to wait for the device.
   */
  uint64_t waits;
  /**
   * How many requests were refused for lack of memory.
   */
  uint64_t refusals;
  /**
   * How many requests there were, if the pool has a guide or learns.
   */
  uint64_t guided_requests;
  /**
   * How many of those went where the plan says.
   */
  uint64_t followed_requests;
} NpumemStats;

/**
 * One of PyTorch's statistics.
 */
typedef struct NpumemCount {
  /**
   * Its value.
   */
  uint64_t current;
  /**
   * The most that it has been.
   */
  uint64_t peak;
  /**
   * The sum of its rises.
   */
  uint64_t allocated;
  /**
   * The sum of its falls.
   */
  uint64_t freed;
} NpumemCount;

/**
 * PyTorch's statistics. Each three are for all blocks, those of up to 1 MiB, and the larger ones.
 * Later releases add fields only at the end.
 */
typedef struct NpumemCounts {
  /**
   * The live blocks.
   */
  struct NpumemCount allocation[3];
  /**
   * The bytes that they occupy.
   */
  struct NpumemCount allocated_bytes[3];
  /**
   * The bytes that the active blocks asked for, without their extra bytes.
   */
  struct NpumemCount requested_bytes[3];
  /**
   * The blocks that are live, or wait for another stream.
   */
  struct NpumemCount active[3];
  /**
   * The bytes that they occupy.
   */
  struct NpumemCount active_bytes[3];
  /**
   * The bytes that the pool holds.
   */
  struct NpumemCount reserved_bytes;
  /**
   * How many requests were refused for lack of memory.
   */
  uint64_t refusals;
} NpumemCounts;

/**
 * A block or a hole. A segment is a longest run of them that one stream holds, or none.
 */
typedef struct NpumemPiece {
  /**
   * Its first byte.
   */
  void *address;
  /**
   * Its length.
   */
  uint64_t bytes;
  /**
   * The bytes that were asked for, without the extra bytes; 0 for a hole.
   */
  uint64_t requested_bytes;
  /**
   * The stream that holds it, or null.
   */
  void *stream;
  /**
   * Whether it is the first of its segment.
   */
  bool starts_segment;
  /**
   * Whether it is a block that has not been freed.
   */
  bool is_live;
} NpumemPiece;

/**
 * A framework's own functions. None is null, and none throws.
 */
typedef struct NpumemFramework {
  /**
   * Queues an event behind the stream's launches, and returns it; null on failure. The pool makes no call on a
   * stream itself, so one that only uses a block may be of another card.
   */
  void *(*record_event)(int device, void *stream);
  /**
   * Gives 1 if the work before an event is finished, 0 if not, and -1 on failure. With `waits`, it waits for it.
   */
  int (*finish_event)(void *event, int waits);
  /**
   * Takes an event back. It must neither wait nor call this library.
   */
  void (*release_event)(void *event);
  /**
   * A request is about to be refused, so other allocators should give back what they do not use.
   */
  void (*relieve)(int device);
  /**
   * Learns of a change. It must neither wait nor call this library.
   */
  void (*observe)(int device, enum NpumemChange change, void *address, uint64_t bytes);
} NpumemFramework;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Opens the device's allocator, which fixes its settings. The first allocation does so too.
 */
int npumem_open(int device);

/**
 * Allocates for work on `stream`, at a multiple of 512 bytes. This is the prototype that torch_npu and MindSpore call.
 * Returns null for size 0, and on failure. The host ignores `stream`.
 *
 * # Safety
 *
 * On a card, `stream` is an `aclrtStream` of its default context, and stays so until the allocator is detached.
 */
void *npumem_alloc(size_t size,
                   int device,
                   void *stream);

/**
 * The same for an owner, which a failure's text and the recording then name.
 *
 * # Safety
 *
 * As for `npumem_alloc`. `owner` is null, or was made for this device.
 */
void *npumem_alloc_for(size_t size, int device, void *stream, const struct NpumemOwner *owner);

/**
 * `npumem_release`, with the prototype that torch_npu and MindSpore call. `size` and `stream` are ignored.
 */
void npumem_free(void *block,
                 size_t size,
                 int device,
                 void *stream);

/**
 * Frees a block of any device, without waiting: its work need only be queued. Null is ignored.
 * Any other address that is not the start of a live block gives `NPUMEM_NOT_MINE`.
 */
int npumem_release(void *block);

/**
 * `npumem_release` for a caller that may not wait for `flush`, such as a destructor. It calls neither that nor the
 * device: a block that other streams use is freed by the device's next request, trim or `npumem_settle`.
 */
int npumem_retire(void *block);

/**
 * Frees the blocks that `npumem_retire` had to leave.
 */
int npumem_settle(int device);

/**
 * Describes a live block of any device.
 *
 * # Safety
 *
 * `description` is null, or can be written.
 */
int npumem_describe(void *block, struct NpumemBlock *description);

/**
 * Declares that `stream` uses the block too. Once it is freed, it is not reused until that stream has finished
 * what was queued before the free. Null and the block's own stream are ignored.
 *
 * # Safety
 *
 * As for `npumem_alloc`.
 */
int npumem_record_stream(void *block,
                         void *stream);

/**
 * Undoes `npumem_record_stream`. The block's own stream must already be ordered after that use.
 *
 * # Safety
 *
 * As for `npumem_alloc`.
 */
int npumem_erase_stream(void *block, void *stream);

/**
 * Waits for work on freed blocks, and gives unused memory back to the driver or the system.
 */
int npumem_trim(int device);

/**
 * From now on, calls neither the device nor `flush`: frees are accepted and ignored, and requests fail.
 * Call it before `aclFinalize`. A card is detached by itself at exit and in a forked child.
 */
int npumem_detach(int device);

/**
 * The owner with this stack, innermost first, in `module`, which may be empty. It is for `npumem_alloc_for` on
 * this device, which it opens; null on failure. This is slow, so keep the result.
 *
 * # Safety
 *
 * `frames` holds `count` frames, and `module` is a C string.
 */
const struct NpumemOwner *npumem_owner(int device,
                                       const struct NpumemFrame *frames,
                                       size_t count,
                                       const char *module);

/**
 * The same for an operator that runs on behalf of `owner`, which may be null, such as its backward pass.
 *
 * # Safety
 *
 * `owner` is null or from this library, and `name` is a C string.
 */
const struct NpumemOwner *npumem_operator_owner(int device,
                                                const struct NpumemOwner *owner,
                                                const char *name);

/**
 * Fills in `stats`, whose `sizeof` is `size`. All is zero before the allocator is opened.
 *
 * # Safety
 *
 * `stats` is null, or `size` bytes can be written there.
 */
int npumem_stats(int device, struct NpumemStats *stats, size_t size);

/**
 * The same for PyTorch's statistics. All is zero without `npumem_set_counting`.
 *
 * # Safety
 *
 * `counts` is null, or `size` bytes can be written there.
 */
int npumem_counts(int device, struct NpumemCounts *counts, size_t size);

/**
 * Starts the sums and the refusals of `npumem_counts` afresh.
 */
int npumem_reset_sums(int device);

/**
 * The limit that the device's pool has, or would get on a device of this size; 0 on failure. It opens nothing.
 */
uint64_t npumem_limit(int device,
                      uint64_t device_bytes);

/**
 * Calls `visit` with each freed block that other streams may still be using, lowest first. No lock is held then.
 *
 * # Safety
 *
 * `visit` may be called with `data` until this returns. It does not throw.
 */
int npumem_visit_pending(int device,
                         void (*visit)(void *block, void *data),
                         void *data);

/**
 * The same for every block and hole.
 *
 * # Safety
 *
 * As for `npumem_visit_pending`.
 */
int npumem_visit_pieces(int device,
                        void (*visit)(struct NpumemPiece piece, void *data),
                        void *data);

/**
 * 1 if the device can map pages, and else 0. Without them, a pool takes its whole limit at once.
 */
int npumem_can_map(int device);

/**
 * The limit of a pool that maps pages and is given none, on a device of this size.
 */
uint64_t npumem_default_limit(uint64_t device_bytes);

/**
 * Lowers the peaks to what is live and reserved now.
 */
int npumem_reset_peaks(int device);

/**
 * Saves what has been recorded so far. Recording goes on.
 *
 * # Safety
 *
 * `path` is a C string, or null for the path that was set.
 */
int npumem_save_recording(int device, const char *path);

/**
 * The status of this thread's last call that failed, or `NPUMEM_OK` if none has.
 */
int npumem_last_status(void);

/**
 * The text of that failure, in UTF-8. It is never null, and is valid until this thread's next failure.
 */
const char *npumem_last_error(void);

/**
 * Sets the most that the device's pool may hold. The default is the whole device, or without pages 15/16 of what is
 * free. Every other `npumem_set_` function must come before the allocator is opened. After that, a lower limit
 * only stops the pool's growth.
 */
int npumem_set_limit(int device,
                     uint64_t bytes);

/**
 * Adds `bytes` to every request, before rounding to 512. The default is 32 on Ascend, and 0 on the host.
 */
int npumem_set_extra_bytes(int device,
                           uint64_t bytes);

/**
 * With 0, the pool takes its whole limit at once and maps no pages.
 */
int npumem_set_virtual_memory(int device, int is_used);

/**
 * With 1, the allocator keeps PyTorch's statistics, for `npumem_counts`.
 */
int npumem_set_counting(int device, int is_counting);

/**
 * With 1, the pool plans the steps that it has seen, on a thread of its own, and then gives back what they do not need.
 */
int npumem_set_learning(int device,
                        int is_learning);

/**
 * Records the requests in the file at `path`, which is brought up to date four times a second, when a request is
 * refused for lack of memory, and at exit. If another process of the job has that file, `.rankN` or `.pidN` is
 * added to its name. If another device of this process has it, `.npuN` is.
 *
 * # Safety
 *
 * `path` is a C string, or null for no recording.
 */
int npumem_set_recording(int device,
                         const char *path);

/**
 * Reads the recording, snapshot or profile at `path` and plans it now, to guide the pool.
 *
 * # Safety
 *
 * `path` is a C string, or null for no guide.
 */
int npumem_set_guide(int device, const char *path);

/**
 * For a framework that queues launches on the host: `flush` must hand all of the stream's launches to the driver.
 * It is called before an event is recorded on the stream or the stream is waited for, and so before any unmapping.
 * No lock is held then, so it may block and may call this library. The host never calls it.
 *
 * # Safety
 *
 * Any thread may call `flush` with `data`, until the allocator is detached. It does not throw.
 */
int npumem_set_flush(int device,
                     void (*flush)(int device, void *stream, void *data),
                     void *data);

/**
 * In place of `npumem_set_flush`, for a framework whose events go through its queue. A free then never waits.
 *
 * # Safety
 *
 * Any thread may call the functions, until the allocator is detached.
 */
int npumem_set_framework(int device,
                         struct NpumemFramework framework);

/**
 * Replaces the device's settings with those of `source`, so that a guide is planned once for many cards.
 * A `flush` and a framework are not copied.
 */
int npumem_copy_settings(int device,
                         int source);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NPUMEM_H */
