// torch_npu's allocator, over each card's pool. It has run only on a stand-in for CANN.
//
// It implements the whole interface, because torch_npu's pluggable allocator has no hook for some calls, and
// aborts in them.
#include <cmath>

#include "common.h"
#include "npu_queue.h"
#include "npu_refusals.h"
#include "npu_stats.h"

namespace {

constexpr size_t kAlignment = 512;

// What `install` said. It is never destroyed, and never changes after that.
struct Installed {
  std::string advice;
  std::string guide;
  // A bit for each card that has no guide of its own.
  uint64_t sharing = 0;
}& installed = *new Installed;

std::atomic<int> cards = 0;

void check_card(int device) { TORCH_CHECK(0 <= device && device < cards, "there is no card ", device); }

// Hands the pools the frees that had to wait, or ends their use of the cards if torch_npu has shut down.
void settle() {
  for (int card = 0; card < cards; ++card) check(is_running() ? npumem_settle(card) : npumem_detach(card));
}

void prepare(DeviceIndex device) {
  static std::array<std::once_flag, C10_COMPILE_TIME_MAX_NPUS> prepared;
  static std::atomic<int> cards_on_named_guide = 0;
  std::call_once(prepared.at(device), [&] {
    check(npumem_set_flush(device, drain_task_queue, nullptr));
    check(npumem_set_counting(device, 1));
    if ((installed.sharing >> device & 1) && ++cards_on_named_guide > 1) {
      TORCH_WARN("npumem: there is no ", installed.guide, ".npu", int{device}, ", so npu:", int{device},
                 " shares another card's guide, which helps only if both do the same work");
    }
  });
}

// A deleter must not drain the task queue: it can run on the queue's own thread, and cannot throw the queue's error.
int retire(void* address) {
  tell_profiler(address, /*is_new=*/false);
  return npumem_retire(address);
}

void release(void* address) { retire(address); }

void* take(size_t bytes, DeviceIndex device, aclrtStream stream) {
  if (bytes == 0) return nullptr;
  prepare(device);
  void* address = npumem_alloc(bytes, device, stream);
  if (queue_error) {
    npumem_release(address);
    throw_queue_error();
  }
  if (!address) npumem::fail("NPU", installed.advice, " on npu:" + std::to_string(device));
  tell_profiler(address, /*is_new=*/true);
  return address;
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

class CardAllocator final : public RefusingAllocator {
 public:
  // It is never destroyed. A destructor that returned would keep the base's inline methods, which cannot be linked.
  ~CardAllocator() override { std::abort(); }

  std::string name() override { return "npumem"; }
  void init(int count) override { cards = count; }
  bool initialized() override { return cards > 0; }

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
    TORCH_CHECK(retire(address) != NPUMEM_NOT_MINE, "npumem: no live block starts at ", address);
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
    check(npumem_record_stream(address, handle_of(stream)));
  }

  void eraseStream(const c10::DataPtr& data, NPUStream stream) override {
    void* address = block_of(data);
    if (!address) return;
    aclrtStream current = c10_npu::getCurrentNPUStream(data.device().index()).stream(/*need_empty=*/false);
    NpumemBlock block;
    check(npumem_describe(address, &block));
    // The caller has made only the current stream wait for that use.
    if (current == block.stream) check(npumem_erase_stream(address, stream.stream(/*need_empty=*/false)));
  }

  // With these, HCCL would hasten the reuse of a block that is already freed. Here its event decides.
  void* getBlockPtr(const c10::DataPtr& data) override { return block_of(data); }
  void recordHcclWorkForBlock(void*, void*) override {}
  void eraseStreamWithBlockPtr(void*, NPUStream, void*) override {}

  void FreeDeviceCachedMemory(int device) override {
    settle();
    if (is_running()) check(npumem_trim(device));
  }
  void emptyCache(bool is_checked) override {
    try {
      for (int card = 0; card < cards; ++card) FreeDeviceCachedMemory(card);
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
    return stats_of(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    settle();
    check(npumem_reset_sums(device));
  }
  void resetPeakStats(DeviceIndex device) override {
    settle();
    check(npumem_reset_peaks(device));
  }
  void cacheInfo(int device, size_t* unused, size_t*) override {
    check_card(device);
    const auto counts = counts_of(device);
    *unused += counts.reserved_bytes.current - counts.active_bytes[0].current;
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
    return static_cast<double>(npumem_limit(device, total)) / total;
  }
  void setMemoryFraction(double fraction, int device) override {
    const auto total = getMemoryInfo(device).second;
    // Rounded, or a fraction that was read from here could lose a page.
    if (npumem_set_limit(device, std::llround(fraction * total)) != NPUMEM_OK) {
      refuse("a new memory fraction after the card's first tensor", "set it earlier, or give `install` a `limit`");
    }
  }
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
    installed = {advice, guide, sharing};
    auto* allocator = new CardAllocator;
    caching::allocator.store(allocator);
    // `torch.load`, storages and `torch.accelerator` look here instead.
    c10::SetAllocator(c10::kPrivateUse1, allocator);
  });
}

extern "C" C10_EXPORT const char* npumem_torch_settle() { return npumem::for_python(settle); }
