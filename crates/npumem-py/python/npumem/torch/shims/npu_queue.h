// torch_npu keeps launches in a queue on the host. The pool's events go through it too, so they overtake none.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>

#include <mutex>
#include <optional>
#include <unordered_map>

#include "common.h"

namespace {

using c10_npu::NPUStream;

// A point in a stream's work.
struct Fence {
  c10_npu::NPUEvent event{ACL_EVENT_CAPTURE_STREAM_PROGRESS};
  aclrtStream handle;
  // The stream whose queue holds the launches.
  std::optional<NPUStream> queue;

  // torch_npu puts no event on a stream that it did not make. It marks the ids of those.
  bool has_event() const { return !(queue->id() & 1 << 30) && queue->stream(/*need_empty=*/false) == handle; }
};

// It is never destroyed: tensors are freed until the process ends.
struct Streams {
  std::mutex lock;
  // torch_npu's own, by their handles.
  std::unordered_map<aclrtStream, NPUStream> known;
  std::array<std::vector<Fence*>, C10_COMPILE_TIME_MAX_NPUS> spare_fences;
}& streams = *new Streams;

// A failure in a function that the pool called. An earlier launch's must not be lost because it was we who met it.
thread_local std::exception_ptr hidden_error;

template <class Result, class Body>
Result for_pool(Result on_failure, Body body) {
  try {
    return body();
  } catch (...) {
    hidden_error = std::current_exception();
    return on_failure;
  }
}

void throw_hidden_error() {
  if (hidden_error) std::rethrow_exception(std::exchange(hidden_error, nullptr));
}

void check(int status) {
  throw_hidden_error();
  if (status != NPUMEM_OK) npumem::fail("NPU");
}

// torch_npu lowers this flag before it destroys its streams and calls `aclFinalize`.
bool is_running() { return c10_npu::NpuSysCtrl::GetInstance().GetInitFlag(); }

NPUStream current_stream() {
  TORCH_CHECK(is_running(), "npumem: torch_npu has not started, or has shut down, so it cannot allocate");
  return c10_npu::getCurrentNPUStream();
}

// Only a thread's change of stream takes the lock.
aclrtStream handle_of(const NPUStream& stream) {
  static thread_local aclrtStream last = nullptr;
  aclrtStream handle = stream.stream(/*need_empty=*/false);
  if (std::exchange(last, handle) != handle) {
    std::lock_guard held(streams.lock);
    streams.known.insert_or_assign(handle, stream);
  }
  return handle;
}

void* record_event(int device, void* handle) {
  return for_pool<void*>(nullptr, [&] {
    auto queue = c10_npu::getDefaultNPUStream(device);
    std::unique_lock held(streams.lock);
    if (const auto known = streams.known.find(handle); known != streams.known.end()) queue = known->second;
    auto& spare = streams.spare_fences[queue.device_index()];
    if (spare.empty()) spare.push_back(new Fence);
    std::unique_ptr<Fence> fence(spare.back());
    spare.pop_back();
    held.unlock();
    fence->handle = handle;
    fence->queue = queue;
    if (fence->has_event()) fence->event.record(queue);
    return fence.release();
  });
}

int finish_event(void* event, int waits) {
  return for_pool(-1, [&]() -> int {
    const auto& fence = *static_cast<Fence*>(event);
    if (!waits) return fence.has_event() && fence.event.query();
    // torch_npu drains the queue of the current card, whichever card the stream is of.
    c10::DeviceGuard guard(fence.queue->device());
    // Unlike the event's own wait, this lets go of Python's lock, and ends if a launch fails.
    TORCH_CHECK(fence.queue->stream(), "torch_npu's task queue has failed");
    const auto status = fence.has_event() ? aclrtSynchronizeEvent(fence.event) : aclrtSynchronizeStream(fence.handle);
    TORCH_CHECK(status == ACL_SUCCESS, "waiting for a stream failed with ", status);
    return 1;
  });
}

void release_event(void* event) {
  auto* fence = static_cast<Fence*>(event);
  std::lock_guard held(streams.lock);
  streams.spare_fences[fence->queue->device_index()].push_back(fence);
}

}  // namespace
