// CK's LDS barrier is a bare wait and a bare barrier, and LLVM may move loads and stores across
// both. This holds them on their own side. It must precede CK's headers.
#pragma once

#include <hip/hip_runtime.h>

namespace ckconv {

// It emits nothing. A fence may also wait for the global loads that a pipeline keeps in flight.
__device__ __forceinline__ void order_memory() { asm volatile("" ::: "memory"); }

}  // namespace ckconv

// Within its own macro, a name still means the builtin.
#define __builtin_amdgcn_s_waitcnt(...) \
  (ckconv::order_memory(), __builtin_amdgcn_s_waitcnt(__VA_ARGS__))
#define __builtin_amdgcn_s_barrier() \
  (ckconv::order_memory(), __builtin_amdgcn_s_barrier(), ckconv::order_memory())
