// torch_npu's allocator, over each card's pool.
//
// It implements the whole interface, because torch_npu's pluggable allocator has no hook for some calls, and
// aborts in them.
#include "owners.h"

#include <c10/util/ScopeExit.h>

#include <span>

#include "common.h"
#include "npu_card.h"

namespace {

// It is never destroyed: tensors are freed until the process ends.
struct State {
  std::string advice;
  std::string guide;
  // A bit for each card that has no guide of its own.
  uint64_t sharing = 0;
  std::atomic<int> cards_on_named_guide = 0;
  std::atomic<int> card_count = 0;
  std::array<Card, C10_COMPILE_TIME_MAX_NPUS> cards;
  std::vector<caching::OutOfMemoryObserver> refusal_observers;
}& state = *new State;

std::span<Card> all_cards() { return std::span(state.cards).first(state.card_count); }

Card& card_at(int index) {
  TORCH_CHECK(0 <= index && index < state.card_count, "there is no card ", index);
  return state.cards[index];
}

void settle() {
  for (const auto& card : all_cards()) card.settle();
}

void relieve(int index) {
  for_pool(0, [&] {
    native->FreeDeviceCachedMemory(index);
    card_at(index).share_limit();
    return 0;
  });
}

void observe(int index, NpumemChange change, void* address, uint64_t bytes) {
  auto& history = state.cards[index].history;
  if (!history.is_enabled()) return;
  if (change == NpumemReusable) return history.reusable(address);
  const auto action = change == NpumemMapped ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP;
  history.add({action, index, int64_t(address), bytes, nullptr});
}

Card& opened(int index) {
  auto& card = card_at(index);
  std::call_once(card.opened, [&] {
    card.open(*native, {record_event, finish_event, release_event, relieve, observe});
    if ((state.sharing >> index & 1) && ++state.cards_on_named_guide > 1) {
      TORCH_WARN("npumem: there is no ", state.guide, ".npu", index, ", so npu:", index,
                 " shares another card's guide, which helps only if both do the same work");
    }
  });
  return card;
}

// For a block that has just been allocated, or is about to be freed.
void tell_watchers(void* address, bool is_new) {
  const auto has_history = [](const Card& card) { return card.history.was_enabled(); };
  const bool is_profiled = c10::memoryProfilingEnabled();
  NpumemBlock block;
  // History is turned on for all cards at once.
  if (!(is_profiled || has_history(state.cards[0])) || npumem_describe(address, &block) != NPUMEM_OK) return;
  if (is_profiled) tell_profiler(address, block, is_new);
  auto& history = state.cards[block.device].history;
  if (history.was_enabled()) is_new ? history.allocated(address, block) : history.freed(address, block);
}

// A deleter must not queue an event: it can run on the queue's own thread or in a capture, and cannot throw.
int retire(void* address) {
  tell_watchers(address, /*is_new=*/false);
  return npumem_retire(address);
}

void release(void* address) { retire(address); }

// Null if a private pool may yet lend the memory.
void* take(Card& card, size_t bytes, aclrtStream stream) {
  void* address = npumem_alloc_for(bytes, card.index, stream, npumem::current_owner(card.index));
  if (hidden_error) {
    npumem_retire(address);
    throw_hidden_error();
  }
  if (address) {
    tell_watchers(address, /*is_new=*/true);
    if (card.was_diverted) card.stats.read(card.index);
    return address;
  }
  const bool is_refusal = npumem_last_status() == NPUMEM_OUT_OF_MEMORY;
  if (is_refusal && card.has_lender) {
    ++card.stats.retries;
    return nullptr;
  }
  // An observer's own calls may replace the pool's last error.
  const auto tell_observers = c10::make_scope_exit([&] {
    if (!is_refusal) return;
    for_pool(0, [&] {
      // As torch_npu's allocator does.
      card.trim_pool();
      const auto free = card.free_and_total().first;
      card.history.add({TraceEntry::OOM, card.index, int64_t(free), bytes, stream},
                       card.history.gather(RecordContext::STATE));
      for (const auto& observer : state.refusal_observers) observer(card.index, bytes, card.limit, free);
      return 0;
    });
    hidden_error = nullptr;
  });
  npumem::fail("NPU", state.advice, " on npu:" + std::to_string(card.index));
}

c10::DataPtr take_aligned(size_t bytes, size_t kib) {
  const auto stream = current_stream();
  if (bytes == 0) return {nullptr, nullptr, release, stream.device()};
  auto& card = opened(stream.device_index());
  const size_t alignment = std::max(kib << 10, kAlignment);
  if (void* address = card.diversions ? nullptr : take(card, bytes + (kib << 10), handle_of(stream))) {
    const auto start = (reinterpret_cast<uintptr_t>(address) + alignment - 1) / alignment * alignment;
    return {reinterpret_cast<void*>(start), address, release, stream.device()};
  }
  return card.ask_native([&] { return kib ? native->allocate_with_aligned(bytes, kib) : native->allocate(bytes); });
}

// Null for memory that is not the pool's.
void* block_of(const c10::DataPtr& data) { return data.get_deleter() == release ? data.get_context() : nullptr; }

template <class Result, class Class, class Argument>
Argument argument_of(Result (Class::*)(Argument));

// See `Forwarding` for why it is a template.
template <class Base>
class CardAllocator final : public Forwarding<Base> {
  using Forwarding<Base>::theirs;
  // How this release's statistics name a card.
  using Index = decltype(argument_of(&Base::resetPeakStats));
  // Whether torch_npu's allocator can put its entries among the pool's, in their order.
  static constexpr bool kSharesTrace = requires { theirs().attachAllocatorTraceTracker({}); };

 public:
  // It is never destroyed. A destructor that returned would keep the base's inline methods, which cannot be linked.
  ~CardAllocator() { std::abort(); }

  std::string name() { return "npumem"; }
  void init(int count) {
    theirs().init(count);
    if (state.card_count > 0) return;
    for (int index = 0; index < count; ++index) state.cards.at(index).index = index;
    state.card_count = count;
    if constexpr (kSharesTrace) {
      theirs().attachAllocatorTraceTracker([](const TraceEntry& it) { state.cards[it.device_].history.add(it); });
    }
  }

  c10::DataPtr allocate(size_t bytes) { return take_aligned(bytes, 0); }
  c10::DataPtr allocate_with_aligned(size_t bytes, size_t kib) const { return take_aligned(bytes, kib); }
  // Trees of captured graphs know their tensors by this.
  c10::DeleterFnPtr raw_deleter() const {
    const bool has_pools = std::ranges::any_of(all_cards(), [](const Card& card) { return card.was_diverted.load(); });
    return has_pools ? theirs().raw_deleter() : release;
  }
  void* raw_alloc(size_t bytes) { return allocate(bytes).release_context(); }
  void* raw_alloc_with_stream(size_t bytes, aclrtStream stream) {
    const auto current = current_stream();
    handle_of(current);
    auto& card = opened(current.device_index());
    void* address = card.diversions || bytes == 0 ? nullptr : take(card, bytes, stream);
    return address ? address : card.ask_native([&] { return theirs().raw_alloc_with_stream(bytes, stream); });
  }
  void raw_delete(void* address) {
    if (retire(address) == NPUMEM_NOT_MINE) theirs().raw_delete(address);
  }

  void copy_data(void* to, const void* from, size_t bytes) const {
    if (bytes == 0) return;
    current_stream().synchronize();
    theirs().copy_data(to, from, bytes);
  }

  void recordStream(const c10::DataPtr& data, c10::Stream stream) { recordStream(data, NPUStream(stream)); }
  void recordStream(const c10::DataPtr& data, NPUStream stream) {
    void* address = block_of(data);
    if (!address) return theirs().recordStream(data, stream);
    check(npumem_record_stream(address, handle_of(stream)));
  }
  void eraseStream(const c10::DataPtr& data, NPUStream stream) {
    void* address = block_of(data);
    if (!address) return theirs().eraseStream(data, stream);
    aclrtStream current = c10_npu::getCurrentNPUStream(data.device().index()).stream(/*need_empty=*/false);
    NpumemBlock block;
    check(npumem_describe(address, &block));
    // The caller has made only the current stream wait for that use.
    if (current == block.stream) check(npumem_erase_stream(address, stream.stream(/*need_empty=*/false)));
  }

  void beginAllocateToPool(DeviceIndex index, MempoolId_t pool, std::function<bool(aclrtStream)> filter) {
    auto& card = opened(index);
    // Older releases take any private pool for a capture, during which the pool can give nothing back.
    if constexpr (!requires { theirs().markCaptureBegin(index); }) {
      const auto counts = counts_of(index);
      const size_t unused = counts.reserved_bytes.current - counts.active_bytes[0].current;
      if (card.diversions == 0 && unused > card.free_and_total().first) card.trim_pool();
    }
    card.share_limit();
    theirs().beginAllocateToPool(index, pool, std::move(filter));
    card.was_diverted = true;
    ++card.diversions;
  }
  void endAllocateToPool(DeviceIndex index, MempoolId_t pool) {
    theirs().endAllocateToPool(index, pool);
    --card_at(index).diversions;
    card_at(index).share_limit();
  }
  void setUseOnOOM(DeviceIndex index, MempoolId_t pool, bool lends) {
    theirs().setUseOnOOM(index, pool, lends);
    if (lends) card_at(index).has_lender = true;
  }

  void FreeDeviceCachedMemory(int index) {
    card_at(index).trim_pool();
    theirs().FreeDeviceCachedMemory(index);
    card_at(index).share_limit();
  }
  void emptyCache(bool is_checked) {
    try {
      for (auto& card : all_cards()) card.trim_pool();
      if (is_running()) theirs().emptyCache(is_checked);
      for (auto& card : all_cards()) card.share_limit();
    } catch (const std::exception&) {
      if (is_checked) throw;
    }
  }
  void emptyCache(MempoolId_t pool) { pool == MempoolId_t{} ? emptyCache(true) : theirs().emptyCache(pool); }
  void emptyCacheImpl(bool is_checked, bool) { emptyCache(is_checked); }
  void emptyVirtAddrCache(bool is_checked) { emptyCache(is_checked); }

  caching::DeviceStats getDeviceStats(Index index) {
    settle();
    return card_at(index).stats.read(index);
  }
  void resetAccumulatedStats(Index index) {
    settle();
    card_at(index).stats.reset_sums(index);
  }
  void resetPeakStats(Index index) {
    settle();
    card_at(index).stats.reset_peaks(index);
  }
  void cacheInfo(int index, size_t* unused, size_t* largest) {
    const auto counts = counts_of(card_at(index).index);
    theirs().cacheInfo(index, unused, largest);
    *unused += counts.reserved_bytes.current - counts.active_bytes[0].current;
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) { return card_at(index).free_and_total(); }
  double getMemoryFraction(int index) {
    const auto& card = opened(index);
    return double(card.limit) / card.total_bytes;
  }
  void setMemoryFraction(double fraction, int index) {
    theirs().setMemoryFraction(fraction, index);
    auto& card = opened(index);
    // Rounded, or a fraction that was read from here could lose a page.
    card.limit = std::llround(fraction * card.total_bytes);
    card.share_limit(/*even_if_whole=*/true);
  }

  bool isHistoryEnabled() { return theirs().isHistoryEnabled(); }
  void recordHistory(bool is_enabled, caching::CreateContextFn gather, size_t most_entries, RecordContext when) {
    theirs().recordHistory(is_enabled, gather, most_entries, when);
    for (auto& card : all_cards()) card.history.start(is_enabled, gather, most_entries, when);
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
    theirs().attachOutOfMemoryObserver(observer);
    state.refusal_observers.push_back(observer);
  }
  caching::SnapshotInfo snapshot() { return with_pools(theirs().snapshot()); }
  caching::SnapshotInfo snapshot(MempoolId_t pool) {
    return pool == MempoolId_t{} ? with_pools(theirs().snapshot(pool)) : theirs().snapshot(pool);
  }

  // The driver shares only whole allocations.
  void* getBaseAllocation(void* address, size_t* bytes) { return theirs().getBaseAllocation(shareable(address), bytes); }
  caching::ShareableHandle shareIpcHandle(void* address) { return theirs().shareIpcHandle(shareable(address)); }

 private:
  static caching::SnapshotInfo with_pools(caching::SnapshotInfo snapshot) {
    settle();
    for (auto& card : all_cards()) {
      if (kSharesTrace) snapshot.device_traces.at(card.index).clear();
      card.history.add_to(snapshot, card.index);
    }
    return snapshot;
  }

  static void* shareable(void* address) {
    NpumemBlock block;
    if (npumem_describe(address, &block) != NPUMEM_OK) return address;
    refuse("sending the pool's tensors to other processes", "make or clone the tensor within torch.npu.use_mem_pool");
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
    state.advice = advice;
    state.guide = guide;
    state.sharing = sharing;
    auto* allocator = new CardAllocator<caching::NPUAllocator>;
    native = caching::allocator.exchange(allocator);
    // `torch.load`, storages and `torch.accelerator` look here instead.
    c10::SetAllocator(c10::kPrivateUse1, allocator);
  });
}

extern "C" C10_EXPORT const char* npumem_torch_settle() { return npumem::for_python(settle); }
