// HIP's error codes, and the exception that carries one to the API boundary.
#pragma once

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace ckconv::sim {

enum class Status : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidConfiguration = 9,
  InvalidMemcpyDirection = 21,
  InvalidDevice = 101,
  InvalidImage = 200,
  NoBinaryForGpu = 209,
  SharedObjectInitFailed = 303,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  IllegalAddress = 700,
  LaunchFailure = 719,
  NotSupported = 801,
  StreamCaptureUnsupported = 900,
  StreamCaptureInvalidated = 901,
  StreamCaptureImplicit = 906,
  StreamCaptureWrongThread = 908,
  Unknown = 999,
};

struct Error : std::runtime_error {
  Error(Status code, const std::string& detail) : std::runtime_error(detail), status(code) {}
  Status status;
};

inline std::string hex(uint64_t value) {
  char text[20];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
  return text;
}

}  // namespace ckconv::sim
