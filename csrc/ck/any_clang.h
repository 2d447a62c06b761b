// Lets the pinned CK compile whichever types a clang gives its builtins, with no test of its
// version: ROCm's compilers lie between two releases. It must precede CK's headers.
#pragma once

#include <hip/hip_runtime.h>

// CK's math functions name these, which clang 23 no longer declares. We call none of them.
extern "C" {
__device__ float __ocml_exp_f32(float);
__device__ _Float16 __ocml_ceil_f16(_Float16);
__device__ _Float16 __ocml_exp_f16(_Float16);
__device__ _Float16 __ocml_floor_f16(_Float16);
__device__ _Float16 __ocml_log_f16(_Float16);
__device__ _Float16 __ocml_sin_f16(_Float16);
}

namespace ckconv {

// Becomes the type that a builtin takes. Builtins spell bf16 as short or __bf16, and fp16 as
// __fp16 or _Float16, and clang 23 no longer converts between all such vectors.
template <typename From>
struct SameBits {
  From value;

  template <typename To>
  __device__ operator To() const {
    return __builtin_bit_cast(To, value);
  }
};

}  // namespace ckconv

// A builtin's last arguments must be constants. The pinned CK passes zeros.
#define CKCONV_MFMA(builtin)                                              \
  [](auto a, auto b, auto c, int, int, int) {                             \
    return builtin(ckconv::SameBits{a}, ckconv::SameBits{b}, c, 0, 0, 0); \
  }
#define CKCONV_SPARSE_MFMA(builtin)                                           \
  [](auto a, auto b, auto c, int index, int, int) {                           \
    return builtin(ckconv::SameBits{a}, ckconv::SameBits{b}, c, index, 0, 0); \
  }
#define CKCONV_WMMA(builtin) \
  [](auto a, auto b, auto c) { return builtin(ckconv::SameBits{a}, ckconv::SameBits{b}, c); }
#define CKCONV_LDS_READ(builtin) [](auto address) { return builtin(ckconv::SameBits{address}); }
// On gfx90a, CK's int8 products pass their int sums to one for floats. We use none of them.
#define CKCONV_MFMA_OF_ANY_SUMS(builtin)                                  \
  [](float a, float b, auto c, int, int, int) -> decltype(c) {            \
    return ckconv::SameBits{builtin(a, b, ckconv::SameBits{c}, 0, 0, 0)}; \
  }

// Within its own macro, a name still means the builtin.
#define __builtin_amdgcn_mfma_f32_32x32x2f32 \
  CKCONV_MFMA_OF_ANY_SUMS(__builtin_amdgcn_mfma_f32_32x32x2f32)
#define __builtin_amdgcn_mfma_f32_4x4x4f16 CKCONV_MFMA(__builtin_amdgcn_mfma_f32_4x4x4f16)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 CKCONV_MFMA(__builtin_amdgcn_mfma_f32_16x16x16f16)
#define __builtin_amdgcn_mfma_f32_32x32x8f16 CKCONV_MFMA(__builtin_amdgcn_mfma_f32_32x32x8f16)
#define __builtin_amdgcn_mfma_f32_4x4x4bf16_1k CKCONV_MFMA(__builtin_amdgcn_mfma_f32_4x4x4bf16_1k)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k \
  CKCONV_MFMA(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k)
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k \
  CKCONV_MFMA(__builtin_amdgcn_mfma_f32_32x32x8bf16_1k)
#define __builtin_amdgcn_smfmac_f32_16x16x32_f16 \
  CKCONV_SPARSE_MFMA(__builtin_amdgcn_smfmac_f32_16x16x32_f16)
#define __builtin_amdgcn_smfmac_f32_32x32x16_f16 \
  CKCONV_SPARSE_MFMA(__builtin_amdgcn_smfmac_f32_32x32x16_f16)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 \
  CKCONV_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 \
  CKCONV_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 \
  CKCONV_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 \
  CKCONV_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12)
#define __builtin_amdgcn_ds_read_tr16_b64_v4f16 \
  CKCONV_LDS_READ(__builtin_amdgcn_ds_read_tr16_b64_v4f16)
#define __builtin_amdgcn_ds_read_tr16_b64_v4bf16 \
  CKCONV_LDS_READ(__builtin_amdgcn_ds_read_tr16_b64_v4bf16)
