// How an entry point of the library reports an exception.
#pragma once

#include <cstdio>
#include <exception>
#include <new>

namespace ckconv {

// That of std::bad_alloc is only its type's name.
inline const char* reason_of(const std::exception& error) noexcept {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

// Null, or the reason for the failure, which lasts until the thread's next one.
template <class Body>
const char* failure_of(Body&& body) noexcept {
  thread_local char reason[2048];
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(reason, sizeof reason, "%s", reason_of(error));
    return reason;
  }
}

}  // namespace ckconv
