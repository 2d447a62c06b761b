// How an entry point of ckconv_ort.runtime reports an exception.
#pragma once

#include <cstdio>
#include <exception>

namespace ckconv {

// Null, or the reason for the failure, which lasts until the thread's next one.
template <class Body>
const char* failure_of(Body&& body) noexcept {
  thread_local char reason[2048];
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(reason, sizeof reason, "%s", error.what());
    return reason;
  }
}

}  // namespace ckconv
