// Says which line and which modules a request is for. Only a stack's first request looks at any text.
#pragma once

#include "python_stack.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <array>
#include <atomic>

#include "common.h"

namespace npumem {

// The code of `nn.Module.__call__`. It is null once Python begins to exit, as frames may then go under their threads.
inline std::atomic<const void*> module_call = nullptr;

// An owner by its key, with no lock that a forked child could find held.
template <class Make>
const NpumemOwner* remembered(uint64_t key, Make make) {
  struct Entry {
    uint64_t key;
    const NpumemOwner* owner;
  };
  constexpr size_t kSlots = 1 << 17;
  constexpr size_t kProbes = 32;
  static std::array<std::atomic<const Entry*>, kSlots> entries;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    auto& slot = entries[((key >> 32) + probe) % kSlots];
    const Entry* entry = slot.load(std::memory_order_acquire);
    if (!entry) slot.store(entry = new Entry{key, make()}, std::memory_order_release);
    if (entry->key == key) return entry->owner;
  }
  return make();
}

inline const NpumemOwner* owner_of_stack(int device, StackKey key, const void* call) {
  key.mix(device + 2);
  return remembered(key.hash, [&] {
    const auto stack = python_stack(call);
    if (stack.calls.empty()) return npumem_operator_owner(device, nullptr, kNoStack);
    std::vector<NpumemFrame> frames;
    for (const auto& it : stack.calls) frames.push_back({it.file.c_str(), it.function.c_str(), uint64_t(it.line)});
    return npumem_owner(device, frames.data(), frames.size(), stack.modules.c_str());
  });
}

// Who made one of autograd's recent nodes. An operator makes its node just before it asks for its result.
struct Maker {
  std::atomic<uint64_t> node;
  std::atomic<const NpumemOwner*> owner;

  // Each thread numbers its own nodes.
  static uint64_t name(uint64_t thread, uint64_t number) { return number + (thread << 48) + thread * 7919; }
  static Maker& of(uint64_t node) {
    static std::array<Maker, 1 << 16> makers;
    return makers[node % makers.size()];
  }
};

// A request of the backward pass is for the line that made its node, unless that runs a module again.
inline const NpumemOwner* current_owner(int device) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const void* call = module_call.load(kRelaxed);
  if (!call) return nullptr;
  const auto key = stack_key(call);
  if (const auto node = key.is_in_module ? nullptr : torch::autograd::get_current_node()) {
    const auto name = Maker::name(node->thread_id(), node->sequence_nr());
    const auto& maker = Maker::of(name);
    const auto* forward = maker.node.load(kRelaxed) == name ? maker.owner.load(std::memory_order_acquire) : nullptr;
    if (!forward && key.hash != 0) forward = owner_of_stack(device, key, call);
    StackKey backward;
    backward.mix(forward);
    backward.mix(&typeid(*node));
    backward.mix(device + 2);
    return remembered(backward.hash, [&] { return npumem_operator_owner(device, forward, node->name().c_str()); });
  }
  const auto* owner = owner_of_stack(device, key, call);
  const auto name = Maker::name(at::RecordFunction::currentThreadId(), at::sequence_number::peek() - 1);
  if (auto& maker = Maker::of(name); maker.node.load(kRelaxed) != name) {
    maker.owner.store(owner, std::memory_order_release);
    maker.node.store(name, kRelaxed);
  }
  return owner;
}

}  // namespace npumem

extern "C" C10_EXPORT void npumem_torch_name_owners(const void* module_call) { npumem::module_call = module_call; }
