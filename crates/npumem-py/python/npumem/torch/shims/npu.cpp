// torch_npu's allocator, over each card's pool. It has run only on a stand-in for CANN.
//
// It implements the whole interface, because torch_npu's pluggable allocator has no hook for some calls, and
// aborts in them.
#include <c10/core/DeviceGuard.h>
#include <pthread.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common.h"

namespace {

namespace caching = c10_npu::NPUCachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10_npu::NPUStream;

constexpr size_t kPadding = 32;
constexpr size_t kAlignment = 512;
constexpr uint64_t kPageBytes = 2 << 20;
// Up to this size, torch_npu's statistics count a block under `small_pool`.
constexpr size_t kSmallBytes = 1 << 20;

struct Block {
  DeviceIndex device;
  aclrtStream stream;
  size_t requested;
  std::vector<aclrtStream> other_streams;

  size_t size() const { return (requested + kPadding + kAlignment - 1) / kAlignment * kAlignment; }
};

// The freed blocks of a card that its pool keeps for other streams. They still count as active.
struct Pending {
  // Each with the value of `added` when it came.
  std::unordered_map<void*, std::pair<Block, uint64_t>> blocks;
  uint64_t bytes = 0;
  uint64_t added = 0;
};

// The lock is never held during a call to the pool or to torch_npu: either may wait for Python's lock.
struct State {
  std::mutex lock;
  std::unordered_map<void*, Block> blocks;
  // Freed, but used on other streams. Handing one to the pool drains the task queue, which a deleter must not
  // do: it can run on the queue's own thread, and cannot throw the queue's error.
  std::vector<std::pair<void*, Block>> unsettled;
  std::map<DeviceIndex, Pending> pending;
  std::unordered_map<aclrtStream, NPUStream> streams;
  // Of each card that has been asked for memory.
  std::map<DeviceIndex, caching::DeviceStats> stats;
  // The limits that were set. A pool tells its own only once it is open, and then it is fixed.
  std::map<DeviceIndex, uint64_t> limits;
  std::string advice;
  std::string guide;
  // A bit for each card that has no guide of its own.
  uint64_t sharing = 0;
  // How many of the cards in use have no guide of their own.
  int cards_on_named_guide = 0;
};

// Never destroyed: tensors are freed until the process ends.
State& state = *new State;
thread_local std::exception_ptr queue_error;

[[noreturn]] void refuse(const char* what, const char* remedy = "run without npumem.torch.install(\"npu\")") {
  C10_THROW_ERROR(NotImplementedError, c10::str("npumem's allocator does not support ", what, "; ", remedy));
}

[[noreturn]] void refuse_snapshots() {
  refuse("memory snapshots", "give npumem.torch.install a file to `record` to, and open that with `npumem replay`");
}

[[noreturn]] void refuse_graphs() { refuse("graph capture or memory pools"); }
[[noreturn]] void refuse_sharing() { refuse("sharing a card's tensors between processes"); }
[[noreturn]] void refuse_recovery() { refuse("recovery from a card's memory faults"); }

// torch_npu lowers this flag before it destroys its streams and calls `aclFinalize`.
bool is_running() { return c10_npu::NpuSysCtrl::GetInstance().GetInitFlag(); }

// Hands all that torch_npu has queued for the stream to the driver.
void drain_task_queue(int device, void* handle, void*) {
  try {
    // torch_npu drains the queue of the current card, whichever card the stream is of.
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, device));
    std::unique_lock held(state.lock);
    const auto known = state.streams.find(handle);
    const auto stream = known == state.streams.end() ? std::nullopt : std::optional(known->second);
    held.unlock();
    TORCH_CHECK(stream.value_or(c10_npu::getDefaultNPUStream(device)).stream(), "torch_npu's task queue has failed");
  } catch (...) {
    queue_error = std::current_exception();
  }
}

// An earlier launch's failure must not be lost because it was we who drained the queue.
void throw_queue_error() {
  if (queue_error) std::rethrow_exception(std::exchange(queue_error, nullptr));
}

void check(int status) {
  throw_queue_error();
  if (status != NPUMEM_OK) npumem::fail("NPU");
}

std::vector<DeviceIndex> used_cards() {
  std::lock_guard held(state.lock);
  std::vector<DeviceIndex> cards;
  for (const auto& [card, _] : state.stats) cards.push_back(card);
  return cards;
}

// The caller holds the lock, here and in the next three.
void count_in(caching::StatArray& stats, const Block& block, size_t amount, bool is_new) {
  const auto change = is_new ? &caching::Stat::increase : &caching::Stat::decrease;
  const auto pool = block.size() <= kSmallBytes ? caching::StatType::SMALL_POOL : caching::StatType::LARGE_POOL;
  for (const auto type : {caching::StatType::AGGREGATE, pool}) (stats[static_cast<size_t>(type)].*change)(amount);
}

// These figures hold a block until it can be reused.
void count_active(const Block& block, bool is_new) {
  auto& stats = state.stats[block.device];
  count_in(stats.active, block, 1, is_new);
  count_in(stats.active_bytes, block, block.size(), is_new);
  count_in(stats.requested_bytes, block, block.requested, is_new);
}

void end_pending(Pending& pending, void* address) {
  const auto entry = pending.blocks.extract(address);
  if (!entry) return;
  pending.bytes -= entry.mapped().first.size();
  count_active(entry.mapped().first, /*is_new=*/false);
}

void begin_pending(void* address, const Block& block) {
  auto& pending = state.pending[block.device];
  end_pending(pending, address);
  pending.blocks.emplace(address, std::pair(block, pending.added++));
  pending.bytes += block.size();
}

// Learns which pending blocks the pool has taken back. The caller holds the lock, which is let go meanwhile.
void update_pending(std::unique_lock<std::mutex>& held, DeviceIndex device) {
  auto& pending = state.pending[device];
  if (pending.blocks.empty()) return;
  const auto [bytes, added] = std::pair(pending.bytes, pending.added);
  held.unlock();
  NpumemStats pool{};
  npumem_stats(device, &pool, sizeof pool);
  const bool has_changed = pool.pending_bytes != bytes;
  std::vector<void*> listed;
  const auto list = [](void* address, void* to) { static_cast<std::vector<void*>*>(to)->push_back(address); };
  if (has_changed) npumem_visit_pending(device, list, &listed);
  held.lock();
  if (!has_changed) return;
  for (auto next = pending.blocks.begin(); next != pending.blocks.end();) {
    const auto& [address, entry] = *next++;
    // What another thread has added since cannot be on the list.
    if (entry.second < added && !std::ranges::binary_search(listed, address)) end_pending(pending, address);
  }
}

// Brings the figures that only the pool knows up to date. Only a trim lowers the reserved bytes, so a look before
// and after each one gives their sums.
void update_stats(DeviceIndex device) {
  NpumemStats pool{};
  check(npumem_stats(device, &pool, sizeof pool));
  std::unique_lock held(state.lock);
  if (!state.stats.contains(device)) return;
  auto& reserved = state.stats[device].reserved_bytes[0];
  const int64_t change = pool.reserved_bytes - reserved.current;
  change > 0 ? reserved.increase(change) : reserved.decrease(-change);
  reserved.peak = pool.peak_reserved_bytes;
  update_pending(held, device);
}

void settle() {
  if (!is_running()) {
    for (const auto card : used_cards()) npumem_detach(card);
  }
  std::unique_lock held(state.lock);
  while (!state.unsettled.empty()) {
    const auto [address, block] = std::move(state.unsettled.back());
    state.unsettled.pop_back();
    held.unlock();
    const int status = npumem_release(address);
    held.lock();
    begin_pending(address, block);
    held.unlock();
    check(status);
    held.lock();
  }
}

aclrtStream handle_of(const NPUStream& stream) {
  aclrtStream handle = stream.stream(/*need_empty=*/false);
  std::lock_guard held(state.lock);
  state.streams.insert_or_assign(handle, stream);
  return handle;
}

// Updates torch_npu's statistics and tells PyTorch's profiler. It lets go of the lock.
void count(std::unique_lock<std::mutex>& held, void* address, const Block& block, bool is_new) {
  auto& stats = state.stats[block.device];
  count_in(stats.allocation, block, 1, is_new);
  count_in(stats.allocated_bytes, block, block.size(), is_new);
  if (is_new || block.other_streams.empty()) count_active(block, is_new);
  const auto allocated = stats.allocated_bytes[0].current;
  held.unlock();
  if (c10::memoryProfilingEnabled()) {
    NpumemStats pool{};
    npumem_stats(block.device, &pool, sizeof pool);
    const auto size = static_cast<int64_t>(block.size());
    c10::reportMemoryUsageToProfiler(address, is_new ? size : -size, allocated, pool.reserved_bytes,
                                     c10::Device(c10::kPrivateUse1, block.device));
  }
}

void prepare(DeviceIndex device) {
  static std::array<std::once_flag, C10_COMPILE_TIME_MAX_NPUS> prepared;
  std::call_once(prepared.at(device), [&] {
    check(npumem_set_flush(device, drain_task_queue, nullptr));
    const bool lacks_guide = state.sharing >> device & 1;
    std::unique_lock held(state.lock);
    const bool shares_guide = lacks_guide && ++state.cards_on_named_guide > 1;
    state.stats.try_emplace(device);
    held.unlock();
    if (shares_guide) {
      TORCH_WARN("npumem: there is no ", state.guide, ".npu", int{device}, ", so npu:", int{device},
                 " shares another card's guide, which helps only if both do the same work");
    }
  });
}

[[noreturn]] void fail_request(DeviceIndex device) {
  if (npumem_last_status() == NPUMEM_OUT_OF_MEMORY) {
    std::lock_guard held(state.lock);
    ++state.stats[device].num_ooms;
  }
  npumem::fail("NPU", state.advice, " on npu:" + std::to_string(device));
}

void release(void* address) {
  std::unique_lock held(state.lock);
  const auto entry = state.blocks.extract(address);
  if (!entry) return;
  const bool is_shared = !entry.mapped().other_streams.empty();
  if (is_shared) state.unsettled.emplace_back(address, entry.mapped());
  count(held, address, entry.mapped(), /*is_new=*/false);
  // This calls neither CANN nor the queue: only later work on the same stream can get the block.
  if (!is_shared) npumem_release(address);
}

void* take(size_t bytes, DeviceIndex device, aclrtStream stream) {
  if (bytes == 0) return nullptr;
  prepare(device);
  settle();
  void* address = npumem_alloc(bytes, device, stream);
  if (queue_error) {
    npumem_release(address);
    throw_queue_error();
  }
  if (!address) fail_request(device);
  const Block block{device, stream, bytes, {}};
  std::unique_lock held(state.lock);
  update_pending(held, device);
  state.blocks.emplace(address, block);
  count(held, address, block, /*is_new=*/true);
  return address;
}

NPUStream current_stream() {
  TORCH_CHECK(is_running(), "npumem: torch_npu has not started, or has shut down, so it cannot allocate");
  return c10_npu::getCurrentNPUStream();
}

c10::DataPtr take_aligned(size_t bytes, size_t alignment) {
  const auto stream = current_stream();
  const bool is_padded = bytes > 0 && alignment > 0 && kAlignment % alignment != 0;
  void* address = take(bytes + (is_padded ? alignment : 0), stream.device_index(), handle_of(stream));
  auto start = reinterpret_cast<uintptr_t>(address);
  if (is_padded) start = (start + alignment - 1) / alignment * alignment;
  return {reinterpret_cast<void*>(start), address, release, stream.device()};
}

// Null for memory that is not ours, such as that of `from_blob`.
void* block_of(const c10::DataPtr& data) { return data.get_deleter() == release ? data.get_context() : nullptr; }

template <class Reset>
void reset_stats(DeviceIndex device, Reset reset) {
  update_stats(device);
  std::lock_guard held(state.lock);
  const auto found = state.stats.find(device);
  if (found == state.stats.end()) return;
  auto& stats = found->second;
  for (auto* array : {&stats.allocation, &stats.allocated_bytes, &stats.requested_bytes, &stats.active,
                      &stats.active_bytes, &stats.reserved_bytes}) {
    std::for_each(array->begin(), array->end(), std::mem_fn(reset));
  }
}

void reset_peaks(DeviceIndex device) {
  settle();
  reset_stats(device, &caching::Stat::reset_peak);
  check(npumem_reset_peaks(device));
}

int set_limit(DeviceIndex device, uint64_t bytes) {
  const int status = npumem_set_limit(device, bytes);
  std::lock_guard held(state.lock);
  if (status == NPUMEM_OK) state.limits[device] = bytes;
  return status;
}

class CardAllocator final : public caching::NPUAllocator {
  std::atomic<int> cards_ = 0;

  void check_card(DeviceIndex device) const {
    TORCH_CHECK(0 <= device && device < cards_, "there is no card ", int{device});
  }

  NpumemStats pool_stats(DeviceIndex device) const {
    check_card(device);
    NpumemStats pool{};
    check(npumem_stats(device, &pool, sizeof pool));
    return pool;
  }

 public:
  // It is never destroyed. A destructor that returned would keep the base's inline methods, which cannot be linked.
  ~CardAllocator() override { std::abort(); }

  std::string name() override { return "npumem"; }
  void init(int cards) override { cards_ = cards; }
  bool initialized() override { return cards_ > 0; }

  c10::DataPtr allocate(size_t bytes) override { return take_aligned(bytes, 0); }
  c10::DataPtr allocate_with_aligned(size_t bytes, size_t kib) const override { return take_aligned(bytes, kib << 10); }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void* raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }
  void* raw_alloc_with_stream(size_t bytes, aclrtStream stream) override {
    const auto current = current_stream();
    handle_of(current);
    return take(bytes, current.device_index(), stream);
  }
  void raw_delete(void* address) override {
    std::unique_lock held(state.lock);
    TORCH_CHECK(!address || state.blocks.contains(address), "npumem: no live block starts at ", address);
    held.unlock();
    release(address);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    if (bytes == 0) return;
    current_stream().synchronize();
    const auto status = aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE);
    TORCH_CHECK(status == ACL_SUCCESS, "aclrtMemcpy failed with ", status);
  }

  void recordStream(const c10::DataPtr& data, c10::Stream stream) override { recordStream(data, NPUStream(stream)); }
  void recordStream(const c10::DataPtr& data, NPUStream stream) override {
    void* address = block_of(data);
    if (!address) return;
    if (stream.device() != data.device()) refuse("`record_stream` with a stream of another card");
    aclrtStream handle = handle_of(stream);
    std::unique_lock held(state.lock);
    Block& block = state.blocks.at(address);
    if (handle == block.stream || std::ranges::count(block.other_streams, handle)) return;
    block.other_streams.push_back(handle);
    held.unlock();
    check(npumem_record_stream(address, handle));
  }

  void eraseStream(const c10::DataPtr& data, NPUStream stream) override {
    void* address = block_of(data);
    if (!address) return;
    aclrtStream current = c10_npu::getCurrentNPUStream(data.device().index()).stream(/*need_empty=*/false);
    aclrtStream handle = stream.stream(/*need_empty=*/false);
    std::unique_lock held(state.lock);
    Block& block = state.blocks.at(address);
    // The caller has made only the current stream wait for that use.
    if (current != block.stream || !std::erase(block.other_streams, handle)) return;
    held.unlock();
    check(npumem_erase_stream(address, handle));
  }

  // With these, HCCL would hasten the reuse of a block that is already freed. Here its event decides.
  void* getBlockPtr(const c10::DataPtr& data) override { return block_of(data); }
  void recordHcclWorkForBlock(void*, void*) override {}
  void eraseStreamWithBlockPtr(void*, NPUStream, void*) override {}

  void FreeDeviceCachedMemory(int device) override {
    settle();
    if (!is_running()) return;
    update_stats(device);
    check(npumem_trim(device));
    update_stats(device);
  }
  void emptyCache(bool is_checked) override {
    try {
      for (const auto card : used_cards()) FreeDeviceCachedMemory(card);
    } catch (const std::exception&) {
      if (is_checked) throw;
    }
  }
  void emptyCache(MempoolId_t) override { emptyCache(true); }
  void emptyCacheImpl(bool is_checked, bool) override { emptyCache(is_checked); }
  void emptyVirtAddrCache(bool is_checked) override { emptyCache(is_checked); }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    settle();
    check_card(device);
    update_stats(device);
    std::lock_guard held(state.lock);
    return state.stats.contains(device) ? state.stats[device] : caching::DeviceStats{};
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    settle();
    reset_stats(device, &caching::Stat::reset_accumulated);
    std::lock_guard held(state.lock);
    if (state.stats.contains(device)) state.stats[device].num_ooms = 0;
  }
  void resetPeakStats(DeviceIndex device) override { reset_peaks(device); }
  void cacheInfo(int device, size_t* unused, size_t*) override {
    const auto pool = pool_stats(device);
    *unused += pool.reserved_bytes - pool.allocated_bytes - pool.pending_bytes;
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override {
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, device));
    current_stream();
    std::pair<size_t, size_t> free_and_total;
    const auto status = aclrtGetMemInfo(ACL_HBM_MEM, &free_and_total.first, &free_and_total.second);
    TORCH_CHECK(status == ACL_SUCCESS, "aclrtGetMemInfo failed with ", status);
    return free_and_total;
  }
  double getMemoryFraction(int device) override {
    const auto total = getMemoryInfo(device).second;
    auto limit = pool_stats(device).limit;
    if (limit == 0) {
      std::lock_guard held(state.lock);
      const auto asked = state.limits.contains(device) ? state.limits[device] : npumem_default_limit(total);
      limit = std::min<uint64_t>(asked, total) / kPageBytes * kPageBytes;
    }
    return static_cast<double>(limit) / total;
  }
  void setMemoryFraction(double fraction, int device) override {
    const auto total = getMemoryInfo(device).second;
    // Rounded, or a fraction that was read from here could lose a page.
    if (set_limit(device, std::llround(fraction * total)) != NPUMEM_OK) {
      refuse("a new memory fraction after the card's first tensor", "set it earlier, or give `install` a `limit`");
    }
  }

  caching::SnapshotInfo snapshot(MempoolId_t) override { refuse_snapshots(); }
  bool isHistoryEnabled() override { return false; }
  void recordHistory(bool is_enabled, caching::CreateContextFn, size_t, caching::RecordContext) override {
    if (is_enabled) refuse_snapshots();
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver) override {
    refuse("snapshots on running out of memory",
           "unset OOM_SNAPSHOT_ENABLE if it is set, and give npumem.torch.install a file to `record` to");
  }
  void attachOomRejectionObserver(caching::OomRejectionObserver) override { refuse_snapshots(); }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override { refuse_snapshots(); }

  // A captured graph keeps addresses that the pool would hand out again. Capture calls this before it begins.
  void beginAllocateToPool(DeviceIndex, MempoolId_t, std::function<bool(aclrtStream)>) override { refuse_graphs(); }
  void createOrIncrefPool(DeviceIndex, MempoolId_t, std::shared_ptr<NPUAllocator>) override { refuse_graphs(); }
  int getPoolUseCount(DeviceIndex, MempoolId_t) override { refuse_graphs(); }
  void setNoSplit(DeviceIndex, MempoolId_t) override { refuse_graphs(); }
  bool checkPoolLiveAllocations(DeviceIndex, MempoolId_t, const std::unordered_set<void*>&) override {
    refuse_graphs();
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex, MempoolId_t) override { refuse_graphs(); }
  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex, std::shared_ptr<caching::AllocatorState>) override {
    refuse_graphs();
  }
  // Destructors call these, so they must not throw. There is never a pool for them to act on.
  void endAllocateToPool(DeviceIndex, MempoolId_t) override {}
  void releasePool(DeviceIndex, MempoolId_t) override {}
  void setUseOnOOM(DeviceIndex, MempoolId_t, bool) override {}

  void* getBaseAllocation(void*, size_t*) override { refuse_sharing(); }
  caching::ShareableHandle shareIpcHandle(void*) override { refuse_sharing(); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { refuse_sharing(); }

  bool checkUceInMemPool(int) override { refuse_recovery(); }
  void markAllBlockUnsafe(int) override { refuse_recovery(); }
  void cleanEvent() override { refuse_recovery(); }
  // No block can have been marked.
  bool checkBlockIsSafe(const c10::DataPtr&) override { return true; }
  void updateBlockToSafe(const c10::DataPtr&) override {}
};

}  // namespace

extern "C" C10_EXPORT const char* npumem_torch_check() {
  return npumem::for_python([] {
    TORCH_CHECK(!caching::get()->initialized(),
                "torch_npu already uses another allocator; call npumem.torch.install before the first use of a "
                "card, such as torch.npu.set_device");
  });
}

extern "C" C10_EXPORT const char* npumem_torch_install(const char* advice, const char* guide, uint64_t sharing) {
  return npumem::for_python([&] {
    state.advice = advice;
    state.guide = guide;
    state.sharing = sharing;
    // A forked worker frees the tensors that it inherits.
    const auto unlock = [] { state.lock.unlock(); };
    pthread_atfork([] { state.lock.lock(); }, unlock, unlock);
    auto* allocator = new CardAllocator;
    caching::allocator.store(allocator);
    // `torch.load`, storages and `torch.accelerator` look here instead.
    c10::SetAllocator(c10::kPrivateUse1, allocator);
  });
}

extern "C" C10_EXPORT const char* npumem_torch_settle() { return npumem::for_python(settle); }

extern "C" C10_EXPORT const char* npumem_torch_set_limit(int device, uint64_t bytes) {
  return npumem::for_python([&] { check(set_limit(device, bytes)); });
}

extern "C" C10_EXPORT const char* npumem_torch_reset_peaks(int device) {
  return npumem::for_python([&] { reset_peaks(device); });
}
