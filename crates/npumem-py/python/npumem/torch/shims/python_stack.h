// Reads a thread's own Python frames without Python's lock, which PyTorch lets go of around each operator. Taking
// that lock for a request would cost more than the request, and could deadlock. The frames cannot change meanwhile,
// as their thread is here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#if __has_include(<Python.h>)
#define Py_BUILD_CORE
#include <Python.h>
// Each version lays its frames out anew.
#define NPUMEM_KNOWS_FRAMES (PY_VERSION_HEX < 0x030F0000)
#endif

namespace npumem {

struct PythonStack {
  struct Call {
    std::string file;
    std::string function;
    int line;
  };
  // Innermost first.
  std::vector<Call> calls;
  // The classes of the modules that are being called, outermost first, as in `Net/Linear`.
  std::string modules;
};

struct StackKey {
  uint64_t hash = 0;
  bool is_in_module = false;

  void mix(uint64_t value) { hash = (hash ^ hash >> 29 ^ value) * 0x9E3779B97F4A7C15; }
  void mix(const void* address) { mix(reinterpret_cast<uintptr_t>(address)); }
};

}  // namespace npumem

#if NPUMEM_KNOWS_FRAMES

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

namespace npumem {

constexpr int kMostFrames = 96;

// Calls `visit` with each frame's code, the offset of its instruction, and its module if it runs `module_call`.
template <class Visit>
void walk_frames(const void* module_call, Visit visit) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return;
  int depth = 0;
#if PY_VERSION_HEX < 0x030B0000
  for (auto* frame = thread->frame; frame && depth++ < kMostFrames; frame = frame->f_back) {
    visit(frame->f_code, frame->f_lasti * 2, frame->f_code == module_call ? frame->f_localsplus[0] : nullptr);
  }
#else
#if PY_VERSION_HEX < 0x030D0000
  auto* frame = thread->cframe->current_frame;
  const auto code_of = [](auto* frame) { return frame->f_code; };
#else
  auto* frame = thread->current_frame;
  const auto code_of = _PyFrame_GetCode;
#endif
#if PY_VERSION_HEX < 0x030E0000
  const auto object_of = [](PyObject* local) { return local; };
#else
  const auto object_of = [](_PyStackRef local) { return PyStackRef_AsPyObjectBorrow(local); };
#endif
  for (; frame && depth++ < kMostFrames; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    auto* code = code_of(frame);
    visit(code, _PyInterpreterFrame_LASTI(frame) * 2, code == module_call ? object_of(frame->localsplus[0]) : nullptr);
  }
#endif
}

// Python's own conversion may allocate, which needs its lock.
inline std::string utf8_of(PyObject* text) {
  std::string bytes;
  for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(text); ++at) {
    const Py_UCS4 letter = PyUnicode_READ_CHAR(text, at);
    const int more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
    bytes += static_cast<char>(more ? 0xFF80 >> more | letter >> 6 * more : letter);
    for (int left = more; left-- > 0;) bytes += static_cast<char>(0x80 | (letter >> 6 * left & 0x3F));
  }
  return bytes;
}

// Tells stacks apart. It has the code's names too, since other code may get the address of code that is gone.
inline StackKey stack_key(const void* module_call) {
  StackKey key;
  walk_frames(module_call, [&](PyCodeObject* code, int offset, PyObject* module) {
    const auto names = reinterpret_cast<uintptr_t>(code->co_filename) + reinterpret_cast<uintptr_t>(code->co_name);
    key.mix(reinterpret_cast<uintptr_t>(code) + (names << 12) + (uint64_t(offset + code->co_firstlineno) << 44));
    if (!module) return;
    key.mix(Py_TYPE(module));
    key.is_in_module = true;
  });
  return key;
}

inline PythonStack python_stack(const void* module_call) {
  PythonStack stack;
  walk_frames(module_call, [&](PyCodeObject* code, int offset, PyObject* module) {
    stack.calls.push_back({utf8_of(code->co_filename), utf8_of(code->co_name), PyCode_Addr2Line(code, offset)});
    if (module) stack.modules.insert(0, Py_TYPE(module)->tp_name + std::string(stack.modules.empty() ? "" : "/"));
  });
  return stack;
}

constexpr const char* kNoStack = "a thread outside Python";

}  // namespace npumem

#else

namespace npumem {

inline StackKey stack_key(const void*) { return {}; }
inline PythonStack python_stack(const void*) { return {}; }

constexpr const char* kNoStack = "unnamed lines; names need the C headers of Python 3.10 to 3.14, as in python3-dev";

}  // namespace npumem

#endif
