// What torch_npu may ask of an allocator, and ours does not do.
#pragma once

#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

namespace {

namespace caching = c10_npu::NPUCachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

[[noreturn]] void refuse(const char* what, const char* remedy = "run without npumem.torch.install(\"npu\")") {
  C10_THROW_ERROR(NotImplementedError, c10::str("npumem's allocator does not support ", what, "; ", remedy));
}

[[noreturn]] void refuse_snapshots() {
  refuse("memory snapshots", "give npumem.torch.install a file to `record` to, and open that with `npumem replay`");
}

[[noreturn]] void refuse_graphs() { refuse("graph capture or memory pools"); }
[[noreturn]] void refuse_sharing() { refuse("sharing a card's tensors between processes"); }
[[noreturn]] void refuse_recovery() { refuse("recovery from a card's memory faults"); }

struct RefusingAllocator : caching::NPUAllocator {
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
