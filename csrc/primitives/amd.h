// The platform's part for AMD GPUs, on clang's builtins.
#pragma once

#ifndef __device__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#endif

// Clang would copy an argument that is indexed at run time to the stack, so it is read in place.
#define CKCONV_KERNEL(entry, Kernel)                                                               \
  extern "C" __attribute__((global, flatten,                                                       \
                            amdgpu_flat_work_group_size(Kernel::kThreads, Kernel::kThreads))) void \
  entry(Kernel) {                                                                                  \
    ((const Kernel*)__builtin_amdgcn_kernarg_segment_ptr())->run();                                \
  }

namespace ckconv::primitives {

__device__ inline int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
__device__ inline int workgroup_x() { return __builtin_amdgcn_workgroup_id_x(); }
__device__ inline int workgroup_y() { return __builtin_amdgcn_workgroup_id_y(); }
__device__ inline int workgroup_z() { return __builtin_amdgcn_workgroup_id_z(); }

// Orders the workgroup's accesses to shared and to global memory.
__device__ inline void synchronize() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The value of the thread whose index differs in the bits of `mask`, which is below the wave's
// size. Both threads must call it, and on NVIDIA the whole wave.
__device__ inline float exchange(float value, int mask) {
  const int bits = __builtin_bit_cast(int, value);
  return __builtin_bit_cast(float, __builtin_amdgcn_ds_bpermute((thread_index() ^ mask) * 4, bits));
}

// An argument in registers of its own. Clang loads up to 16 words as one, and then keeps them all.
__device__ inline int64_t apart(int64_t argument) {
  asm("" : "+s"(argument));
  return argument;
}

// A number that the whole wave reads and this kernel does not write, through the scalar cache.
__device__ inline float load_uniform(const void* address) {
  return *(const __attribute__((address_space(4))) float*)address;
}

// It is never fused with a sum.
__device__ inline float rounded_product(float a, float b) {
#pragma clang fp contract(off)
  return a * b;
}

__device__ inline float from_fp16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
__device__ inline uint16_t to_fp16(float x) { return __builtin_bit_cast(uint16_t, _Float16(x)); }

// Of two pairs of fp16, half by half.
__device__ inline uint32_t pair_product(uint32_t a, uint32_t b) {
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(uint32_t, __builtin_bit_cast(Pair, a) * __builtin_bit_cast(Pair, b));
}

}  // namespace ckconv::primitives
