// The platform's part for NVIDIA GPUs, where we can time the primitives and test them on hardware.
#pragma once

#define CKCONV_KERNEL(entry, Kernel)                                                          \
  extern "C" __global__ __launch_bounds__(                                                    \
      Kernel::kThreads,                                                                       \
      ckconv::primitives::least_resident<Kernel>()) void entry(const __grid_constant__ Kernel \
                                                                   kernel) {                  \
    ckconv::primitives::await_inputs();                                                       \
    kernel.run();                                                                             \
  }

// AMD's builtins, as ck/operators.h calls them.
__device__ inline float __builtin_amdgcn_exp2f(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float __builtin_amdgcn_rcpf(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

namespace ckconv::primitives {

// A kernel may ask that its registers leave room for so many workgroups in a multiprocessor.
template <typename Kernel>
__host__ __device__ constexpr int least_resident() {
  if constexpr (requires { Kernel::kLeastResident; }) return Kernel::kLeastResident;
  return 0;
}

// From sm_90 on, a kernel may start before the one ahead of it has ended.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline int thread_index() { return threadIdx.x; }
__device__ inline int workgroup_x() { return blockIdx.x; }
__device__ inline int workgroup_y() { return blockIdx.y; }
__device__ inline int workgroup_z() { return blockIdx.z; }
__device__ inline void synchronize() { __syncthreads(); }
__device__ inline float exchange(float value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

__device__ inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }

__device__ inline int64_t apart(int64_t argument) { return argument; }

__device__ inline float load_uniform(const void* address) {
  return *static_cast<const float*>(address);
}

__device__ inline float from_fp16(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ inline uint16_t to_fp16(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__device__ inline uint32_t pair_product(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

}  // namespace ckconv::primitives
