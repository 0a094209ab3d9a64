// The C library's statistics, as torch_npu and PyTorch's profiler take them.
#pragma once

#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include "common.h"

namespace {

NpumemCounts counts_of(int device) {
  NpumemCounts counts{};
  if (npumem_counts(device, &counts, sizeof counts) != NPUMEM_OK) npumem::fail("NPU");
  return counts;
}

c10_npu::NPUCachingAllocator::DeviceStats stats_of(int device) {
  const auto copy = [](const NpumemCount& from, auto& to) {
    to.current = from.current;
    to.peak = from.peak;
    to.allocated = from.allocated;
    to.freed = from.freed;
  };
  const auto counts = counts_of(device);
  c10_npu::NPUCachingAllocator::DeviceStats stats;
  // Both have all blocks, then the small ones, then the large ones.
  for (size_t kind = 0; kind < std::size(counts.allocation); ++kind) {
    copy(counts.allocation[kind], stats.allocation[kind]);
    copy(counts.allocated_bytes[kind], stats.allocated_bytes[kind]);
    copy(counts.requested_bytes[kind], stats.requested_bytes[kind]);
    copy(counts.active[kind], stats.active[kind]);
    copy(counts.active_bytes[kind], stats.active_bytes[kind]);
  }
  copy(counts.reserved_bytes, stats.reserved_bytes[0]);
  stats.num_ooms = counts.refusals;
  return stats;
}

// For a block that has just been allocated, or is about to be freed.
void tell_profiler(void* address, bool is_new) {
  NpumemBlock block;
  if (!c10::memoryProfilingEnabled() || npumem_describe(address, &block) != NPUMEM_OK) return;
  const auto counts = counts_of(block.device);
  const auto size = static_cast<int64_t>(block.bytes);
  const auto allocated = counts.allocated_bytes[0].current - (is_new ? 0 : size);
  c10::reportMemoryUsageToProfiler(address, is_new ? size : -size, allocated, counts.reserved_bytes.current,
                                   c10::Device(c10::kPrivateUse1, block.device));
}

}  // namespace
