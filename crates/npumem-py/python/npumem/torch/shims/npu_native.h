// What torch_npu's own allocator goes on doing: private pools, as of captured graphs, and the cache of workspaces.
//
// The interface differs between releases. So this is a template, whose methods are compiled only where they override
// one of `Base`, and none says `override`.
#pragma once

#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

namespace {

namespace caching = c10_npu::NPUCachingAllocator;
using c10::DeviceIndex;
using c10_npu::MempoolId_t;

caching::NPUAllocator* native = nullptr;

[[noreturn]] void refuse(const char* what, const char* remedy = "run without npumem.torch.install(\"npu\")") {
  C10_THROW_ERROR(NotImplementedError, c10::str("npumem's allocator does not support ", what, "; ", remedy));
}

template <class Base>
struct Forwarding : Base {
  static Base& theirs() { return *native; }

  bool initialized() { return theirs().initialized(); }
  void buildServerMemMapForHccl(int card, std::shared_ptr<c10d_npu::HCCLComm> group) {
    theirs().buildServerMemMapForHccl(card, group);
  }
  void attachAllocatorTraceTracker(std::function<void(const caching::TraceEntry&)> tracker) {
    theirs().attachAllocatorTraceTracker(tracker);
  }
  void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)> observer) {
    theirs().attachOomRejectionObserver(observer);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) { return theirs().getIpcDevPtr(handle); }

  void createOrIncrefPool(DeviceIndex card, MempoolId_t pool, std::shared_ptr<Base> source) {
    theirs().createOrIncrefPool(card, pool, source);
  }
  void releasePool(DeviceIndex card, MempoolId_t pool) { theirs().releasePool(card, pool); }
  int getPoolUseCount(DeviceIndex card, MempoolId_t pool) { return theirs().getPoolUseCount(card, pool); }
  void setNoSplit(DeviceIndex card, MempoolId_t pool) { theirs().setNoSplit(card, pool); }
  bool hasCapturesUnderway(DeviceIndex card) { return theirs().hasCapturesUnderway(card); }
  void markCaptureBegin(DeviceIndex card) { theirs().markCaptureBegin(card); }
  void markCaptureEnd(DeviceIndex card) { theirs().markCaptureEnd(card); }
  bool checkPoolLiveAllocations(DeviceIndex card, MempoolId_t pool, const std::unordered_set<void*>& live) {
    return theirs().checkPoolLiveAllocations(card, pool, live);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex card, MempoolId_t pool) {
    return theirs().getCheckpointState(card, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex card, std::shared_ptr<caching::AllocatorState> state) {
    return theirs().setCheckpointPoolState(card, state);
  }

  // With these, HCCL would hasten the reuse of a block that is already freed. Here its event decides.
  void* getBlockPtr(const c10::DataPtr& data) { return data.get(); }
  void recordHcclWorkForBlock(void*, void*) {}
  void eraseStreamWithBlockPtr(void*, c10_npu::NPUStream, void*) {}

  [[noreturn]] static void refuse_recovery() { refuse("recovery from a card's memory faults"); }
  bool checkUceInMemPool(int) { refuse_recovery(); }
  void markAllBlockUnsafe(int) { refuse_recovery(); }
  void cleanEvent() { refuse_recovery(); }
  // No block can have been marked.
  bool checkBlockIsSafe(const c10::DataPtr&) { return true; }
  void updateBlockToSafe(const c10::DataPtr&) {}
};

}  // namespace
