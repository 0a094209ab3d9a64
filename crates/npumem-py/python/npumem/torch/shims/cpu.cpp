// PyTorch's CPU allocator, over the host's pool.
#include "owners.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "common.h"

namespace {

void release(void* block) {
  if (!block) return;
  c10::profiledCPUMemoryReporter().Delete(block);
  // oneDNN frees through whichever allocator is current, also what it got before we were installed.
  if (npumem_release(block) == NPUMEM_NOT_MINE) c10::free_cpu(block);
}

struct HostAllocator final : c10::Allocator {
  std::string advice;

  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes ? npumem_alloc_for(bytes, NPUMEM_HOST, nullptr, npumem::current_owner(NPUMEM_HOST)) : nullptr;
    if (!block && bytes > 0) {
      c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
      npumem::fail("CPU", advice);
    }
    c10::DataPtr data{block, block, release, c10::Device(c10::kCPU)};
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return data;
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

extern "C" C10_EXPORT const char* npumem_torch_check() {
  return npumem::for_python([] {
    TORCH_CHECK(c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator(),
                "another library has replaced PyTorch's CPU allocator; use only one of the two");
  });
}

extern "C" C10_EXPORT const char* npumem_torch_install(const char* advice, const char* /*guide*/,
                                                       uint64_t /*sharing*/) {
  return npumem::for_python([&] {
    TORCH_CHECK(npumem_open(NPUMEM_HOST) == NPUMEM_OK, npumem_last_error());
    // Never destroyed: tensors are freed until the process ends.
    auto* allocator = new HostAllocator;
    allocator->advice = advice;
    // With the highest priority, as oneDNN would hand our blocks to a successor.
    c10::SetCPUAllocator(allocator, UINT8_MAX);
  });
}

extern "C" C10_EXPORT void* npumem_torch_allocator() { return c10::GetCPUAllocator(); }
