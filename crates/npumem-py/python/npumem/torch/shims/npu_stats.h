// The statistics of the pool and of torch_npu's allocator together, as torch_npu and PyTorch's profiler take them.
#pragma once

#include <mutex>

#include "common.h"
#include "npu_native.h"

namespace {

NpumemCounts counts_of(int card) {
  NpumemCounts counts{};
  if (npumem_counts(card, &counts, sizeof counts) != NPUMEM_OK) npumem::fail("NPU");
  return counts;
}

// One card's.
class JointStats {
 public:
  // The joint peaks are not the sums of the peaks, so call it after each request once both allocators are in use.
  caching::DeviceStats read(int card) {
    auto stats = native->getDeviceStats(card);
    const auto counts = counts_of(card);
    std::lock_guard held(lock_);
    auto peak = peaks_.begin();
    const auto add = [&](const NpumemCount& ours, auto& joint) {
      joint.current += ours.current;
      joint.allocated += ours.allocated;
      joint.freed += ours.freed;
      joint.peak = *peak = std::max<int64_t>({*peak, joint.peak, joint.current, int64_t(ours.peak)});
      ++peak;
    };
    // Both have all blocks, then the small ones, then the large ones.
    for (size_t kind = 0; kind < std::size(counts.allocation); ++kind) {
      add(counts.allocation[kind], stats.allocation[kind]);
      add(counts.allocated_bytes[kind], stats.allocated_bytes[kind]);
      add(counts.requested_bytes[kind], stats.requested_bytes[kind]);
      add(counts.active[kind], stats.active[kind]);
      add(counts.active_bytes[kind], stats.active_bytes[kind]);
    }
    add(counts.reserved_bytes, stats.reserved_bytes[0]);
    stats.num_ooms += counts.refusals - retries;
    return stats;
  }

  void reset_peaks(int card) {
    native->resetPeakStats(card);
    if (npumem_reset_peaks(card) != NPUMEM_OK) npumem::fail("NPU");
    std::lock_guard held(lock_);
    peaks_ = {};
  }

  void reset_sums(int card) {
    native->resetAccumulatedStats(card);
    if (npumem_reset_sums(card) != NPUMEM_OK) npumem::fail("NPU");
    retries = 0;
  }

  // How often one allocator's refusal was not the last word.
  std::atomic<int64_t> retries = 0;

 private:
  std::mutex lock_;
  std::array<int64_t, sizeof(NpumemCounts) / sizeof(NpumemCount)> peaks_{};
};

// For a block that has just been allocated, or is about to be freed.
void tell_profiler(void* address, const NpumemBlock& block, bool is_new) {
  const auto counts = counts_of(block.device);
  const auto size = static_cast<int64_t>(block.bytes);
  const auto allocated = counts.allocated_bytes[0].current - (is_new ? 0 : size);
  c10::reportMemoryUsageToProfiler(address, is_new ? size : -size, allocated, counts.reserved_bytes.current,
                                   c10::Device(c10::kPrivateUse1, block.device));
}

}  // namespace
