// What HIP refuses while a stream is captured. Each refusal voids the captures that caused it.
#pragma once

#include "sim/hip/runtime.h"

namespace ckconv::sim {

// For allocating, freeing, unloading and waiting. A thread's own captures forbid them, and so do
// those of other threads in global mode, unless the thread's mode lifts that.
void refuse_unsafe_call(const Runtime& runtime, const char* action);

// For the calls that every capture in the process forbids, whatever the modes.
void refuse_during_any_capture(const Runtime& runtime, Status status, const char* action);

void refuse_if_captured(Stream& stream, const char* action);

}  // namespace ckconv::sim
