// One card's memory, which the pool shares with torch_npu's own allocator.
//
// While requests go to a private pool, as in a graph's capture, torch_npu's allocator serves the whole card, and the
// pool makes no call on it. Before either refuses a request, the other gives back what it does not use.
#pragma once

#include <cmath>
#include <string_view>

#include "common.h"
#include "npu_history.h"
#include "npu_native.h"
#include "npu_queue.h"
#include "npu_stats.h"

namespace {

constexpr size_t kAlignment = 512;

struct Card {
  int index;
  History history;
  JointStats stats;
  // How many private pools are taking requests. A card that the pool cannot serve has one more for good.
  std::atomic<int> diversions = 0;
  std::atomic<bool> was_diverted = false;
  // Whether a private pool has offered its unused memory to any request.
  std::atomic<bool> has_lender = false;
  std::once_flag opened;
  size_t total_bytes = 0;
  // For both allocators together.
  std::atomic<size_t> limit = 0;

  std::pair<size_t, size_t> free_and_total() const {
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, index));
    current_stream();
    std::pair<size_t, size_t> bytes;
    const auto status = aclrtGetMemInfo(ACL_HBM_MEM, &bytes.first, &bytes.second);
    TORCH_CHECK(status == ACL_SUCCESS, "aclrtGetMemInfo failed with ", status);
    return bytes;
  }

  // No stream or event may be asked about then.
  bool is_capturing(auto& theirs) const {
    if constexpr (requires { theirs.hasCapturesUnderway(index); }) {
      return diversions > 0 && theirs.hasCapturesUnderway(index);
    }
    return diversions > 0;
  }

  // Hands the pool the frees that had to wait, or ends its use of the card if torch_npu has shut down.
  void settle() const {
    if (!is_running()) return check(npumem_detach(index));
    if (!is_capturing(*native)) check(npumem_settle(index));
  }

  // Says whether that freed any memory.
  bool trim_pool() {
    settle();
    const auto before = counts_of(index).reserved_bytes.current;
    if (is_running() && !is_capturing(*native)) check(npumem_trim(index));
    return counts_of(index).reserved_bytes.current < before;
  }

  // Lets each allocator grow by what the other leaves of the limit.
  void share_limit(bool even_if_whole = false) const {
    const size_t most = limit;
    const bool is_whole = most >= total_bytes;
    if (is_whole && !even_if_whole) return;
    const auto beside = [&](size_t held) { return is_whole ? most : most - std::min(most, held); };
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, index));
    check(npumem_set_limit(index, beside(native->getDeviceStats(index).reserved_bytes[0].current)));
    native->setMemoryFraction(double(beside(counts_of(index).reserved_bytes.current)) / total_bytes, index);
  }

  void open(auto& theirs, const NpumemFramework& framework) {
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, index));
    total_bytes = free_and_total().second;
    limit = npumem_limit(index, total_bytes);
    const bool has_limit = limit < npumem_default_limit(total_bytes);
    if (!has_limit) limit = total_bytes;
    if constexpr (requires { theirs.getMemoryFraction(index); }) {
      limit = std::min<size_t>(limit, std::llround(theirs.getMemoryFraction(index) * total_bytes));
    }
    if (!has_limit && !npumem_can_map(index)) {
      TORCH_WARN("npumem: npu:", index, " cannot map pages, so torch_npu's own allocator serves it; give `install` ",
                 "a `limit` for the pool to take at once");
      ++diversions;
      was_diverted = true;
      return;
    }
    if (!needs_padding()) check(npumem_set_extra_bytes(index, 0));
    check(npumem_set_framework(index, framework));
    check(npumem_set_counting(index, 1));
    check(npumem_open(index));
    share_limit();
  }

  // On later chips that depends on CANN's version. torch_npu knows the rule, so its allocator is tried.
  bool needs_padding() const {
    const std::string_view chip = aclrtGetSocName();
    if (chip.starts_with("Ascend910") || chip.starts_with("Ascend310")) return true;
    auto block = native->allocate(kAlignment);
    const bool is_padded = native->getDeviceStats(index).allocated_bytes[0].current != kAlignment;
    block.clear();
    native->FreeDeviceCachedMemory(index);
    native->resetPeakStats(index);
    native->resetAccumulatedStats(index);
    return is_padded;
  }

  // A request of torch_npu's allocator, which cannot itself make the pool give memory back.
  template <class Request>
  auto ask_native(Request request) {
    const auto counted = [&] {
      auto memory = request();
      stats.read(index);
      return memory;
    };
    const auto refusals = native->getDeviceStats(index).num_ooms;
    try {
      return counted();
    } catch (const std::exception&) {
      if (!trim_pool()) throw;
    }
    stats.retries += native->getDeviceStats(index).num_ooms - refusals;
    share_limit();
    return counted();
  }
};

}  // namespace
