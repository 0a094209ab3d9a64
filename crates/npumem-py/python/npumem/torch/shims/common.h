// What both of PyTorch's allocators share.
#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <string>

#include "npumem.h"

namespace npumem {

// Throws this thread's last failure in the pool. `advice` follows a diagnosis of running out of memory.
[[noreturn]] inline void fail(const char* device, const std::string& advice = "", const std::string& where = "") {
  const std::string text = npumem_last_error();
  // Tools that retry with a smaller batch look for the start of the message.
  TORCH_CHECK_WITH(OutOfMemoryError, npumem_last_status() != NPUMEM_OUT_OF_MEMORY, device,
                   " out of memory. npumem", where, ": ", text, advice);
  C10_THROW_ERROR(Error, "npumem" + where + ": " + text);
}

// Runs the body of a function that Python calls. Gives null, or why it failed.
template <class Body>
const char* for_python(Body body) {
  static thread_local std::string reason;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    reason = error.msg();
  } catch (const std::exception& error) {
    reason = error.what();
  }
  return reason.c_str();
}

}  // namespace npumem
