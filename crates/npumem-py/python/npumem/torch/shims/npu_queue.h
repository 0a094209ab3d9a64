// torch_npu keeps launches in a queue on the host, which the pool's events must not overtake.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>

#include <mutex>
#include <optional>
#include <unordered_map>

#include "common.h"

namespace {

using c10_npu::NPUStream;

// torch_npu's streams by their handles. It is never destroyed: tensors are freed until the process ends.
struct Streams {
  std::mutex lock;
  std::unordered_map<aclrtStream, NPUStream> known;
}& streams = *new Streams;

thread_local std::exception_ptr queue_error;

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

// Hands all that torch_npu has queued for the stream to the driver. That may wait for Python's lock.
void drain_task_queue(int device, void* handle, void*) {
  try {
    // torch_npu drains the queue of the current card, whichever card the stream is of.
    c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, device));
    std::unique_lock held(streams.lock);
    const auto known = streams.known.find(handle);
    const auto stream = known == streams.known.end() ? std::nullopt : std::optional(known->second);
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

}  // namespace
