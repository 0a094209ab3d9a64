// The pool's part of torch_npu's memory snapshots.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "common.h"
#include "npu_native.h"

namespace {

using caching::RecordContext;
using caching::TraceEntry;
using Context = std::shared_ptr<c10::GatheredContext>;

// One card's. Its lock is taken under the pool's and under torch_npu's, so nothing is called while it is held.
class History {
 public:
  void start(bool is_enabled, caching::CreateContextFn gather, size_t most_entries, RecordContext when) {
    std::lock_guard held(lock_);
    gather_ = gather;
    when_ = is_enabled ? when : RecordContext::NEVER;
    most_entries_ = std::max<size_t>(most_entries, 1);
    trace_.clear();
    waiting_.clear();
    is_enabled_ = is_enabled;
    was_enabled_ = was_enabled_ || is_enabled;
  }

  // Whether blocks may have stacks, which must go when they are freed.
  bool was_enabled() const { return was_enabled_; }
  bool is_enabled() const { return is_enabled_; }

  // It may wait for Python's lock.
  Context gather(RecordContext level) const { return when_ >= level ? gather_.load()() : nullptr; }

  void add(TraceEntry entry, Context context = nullptr) {
    std::lock_guard held(lock_);
    push(std::move(entry), std::move(context));
  }

  void allocated(void* address, const NpumemBlock& block) {
    const auto context = gather(RecordContext::STATE);
    // Another thread may have freed that address, and not yet said so.
    reusable(address);
    std::lock_guard held(lock_);
    contexts_[address] = context;
    push(entry_of(TraceEntry::ALLOC, address, block), context);
  }

  void freed(void* address, const NpumemBlock& block) {
    auto context = gather(RecordContext::ALL);
    std::lock_guard held(lock_);
    if (auto own = contexts_.extract(address); own && !context) context = own.mapped();
    push(entry_of(TraceEntry::FREE_REQUESTED, address, block), context);
    if (is_enabled_) waiting_.insert_or_assign(address, trace_.back());
  }

  void reusable(void* address) {
    std::lock_guard held(lock_);
    if (auto freed = waiting_.extract(address)) {
      freed.mapped().action_ = TraceEntry::FREE_COMPLETED;
      push(std::move(freed.mapped()));
    }
  }

  // Puts the card's segments and trace before those of torch_npu's allocator.
  void add_to(caching::SnapshotInfo& snapshot, int card) {
    std::vector<NpumemPiece> pieces;
    const auto collect = [](NpumemPiece it, void* all) { static_cast<decltype(pieces)*>(all)->push_back(it); };
    if (npumem_visit_pieces(card, collect, &pieces) != NPUMEM_OK) npumem::fail("NPU");
    std::lock_guard held(lock_);
    for (const auto& piece : pieces) {
      if (piece.starts_segment) {
        snapshot.segments.push_back({.device = card, .address = int64_t(piece.address), .stream = piece.stream,
                                     .is_large = true, .is_expandable = true});
      }
      const auto context = contexts_.find(piece.address);
      const caching::BlockInfo block{.size = int64_t(piece.bytes), .requested_size = int64_t(piece.requested_bytes),
                                     .allocated = piece.is_live, .active = piece.requested_bytes > 0,
                                     .context_when_allocated = context == contexts_.end() ? nullptr : context->second};
      auto& segment = snapshot.segments.back();
      segment.blocks.push_back(block);
      segment.total_size += block.size;
      segment.requested_size += block.requested_size;
      segment.allocated_size += block.allocated * block.size;
      segment.active_size += block.active * block.size;
    }
    auto& trace = snapshot.device_traces.at(card);
    trace.insert(trace.begin(), trace_.begin(), trace_.end());
  }

 private:
  static TraceEntry entry_of(TraceEntry::Action action, void* address, const NpumemBlock& block) {
    return {action, block.device, int64_t(address), block.requested_bytes, block.stream};
  }

  void push(TraceEntry entry, Context context = nullptr) {
    if (!is_enabled_) return;
    if (context && when_ >= RecordContext::ALLOC) entry.context_ = std::move(context);
    trace_.push_back(std::move(entry));
    if (trace_.size() > most_entries_) trace_.pop_front();
  }

  std::mutex lock_;
  std::atomic<bool> is_enabled_ = false;
  std::atomic<bool> was_enabled_ = false;
  std::atomic<caching::CreateContextFn> gather_ = nullptr;
  std::atomic<RecordContext> when_ = RecordContext::NEVER;
  size_t most_entries_ = 1;
  std::deque<TraceEntry> trace_;
  std::unordered_map<void*, Context> contexts_;
  // Freed blocks that cannot be reused yet.
  std::unordered_map<void*, TraceEntry> waiting_;
};

}  // namespace
