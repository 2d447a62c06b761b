// The parts of CK Tile that we build on, made ready to compile with no ROCm installed.
#pragma once

#include <cassert>

// CK truncates by default, which would double the rounding error.
#define CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT CK_TILE_FLOAT_TO_BFLOAT16_STANDARD

// On gfx950 CK transposes tiles with LDS reads that fp32 lacks. Its gfx942 code runs there too.
#if defined(__gfx950__) && CKCONV_FP32
#undef __gfx950__
#define __gfx942__ 1
#endif

// ck_tile/ops/gemm.hpp would also bring CK's host library. These do not include all that they use.
// clang-format off
#include "ck/any_clang.h"
#include "ck/ordered_barriers.h"
#include "ck/fast_sequences.h"
#include <ck_tile/core.hpp>
#include <ck_tile/ops/gemm/block/block_gemm_areg_breg_creg_v1.hpp>
#include <ck_tile/ops/gemm/block/block_gemm_areg_breg_creg_v1_custom_policy.hpp>
#include <ck_tile/ops/gemm/block/block_gemm_asmem_bsmem_creg_v1_custom_policy.hpp>
#include <ck_tile/ops/gemm/block/block_universal_gemm_as_bs_cr.hpp>
#include <ck_tile/ops/gemm/kernel/gemm_tile_partitioner.hpp>
#include <ck_tile/ops/gemm/pipeline/gemm_pipeline_problem.hpp>
#include <ck_tile/ops/gemm/pipeline/gemm_pipeline_ag_bg_cr_comp_v3.hpp>
#include <ck_tile/ops/gemm/pipeline/gemm_pipeline_ag_bg_cr_comp_v4.hpp>
#include <ck_tile/ops/gemm/pipeline/gemm_pipeline_ag_bg_cr_mem.hpp>
#include <ck_tile/ops/gemm/pipeline/tile_gemm_shape.hpp>
#include <ck_tile/ops/gemm/pipeline/tile_gemm_traits.hpp>
// clang-format on

// CK marks its convolution-to-GEMM transforms as host code, though they are plain arithmetic.
// Running them in the kernel lets a launch pass sizes alone, with no host code in a pack.
#pragma push_macro("CK_TILE_HOST")
#undef CK_TILE_HOST
#define CK_TILE_HOST inline
#pragma clang force_cuda_host_device begin
#include <ck_tile/ops/grouped_convolution/utils/transform_conv_bwd_weight_to_gemm.hpp>
#include <ck_tile/ops/grouped_convolution/utils/transform_conv_fwd_to_gemm.hpp>
#pragma clang force_cuda_host_device end
#pragma pop_macro("CK_TILE_HOST")

// HIP's headers call these three. ROCm's device library has them, but as bitcode that only a
// matching compiler reads.
extern "C" __device__ inline size_t __ockl_get_local_id(unsigned axis) {
  return axis == 0   ? __builtin_amdgcn_workitem_id_x()
         : axis == 1 ? __builtin_amdgcn_workitem_id_y()
                     : __builtin_amdgcn_workitem_id_z();
}

extern "C" __device__ inline size_t __ockl_get_group_id(unsigned axis) {
  return axis == 0   ? __builtin_amdgcn_workgroup_id_x()
         : axis == 1 ? __builtin_amdgcn_workgroup_id_y()
                     : __builtin_amdgcn_workgroup_id_z();
}

extern "C" __device__ inline unsigned __ockl_mul_hi_u32(unsigned a, unsigned b) {
  return static_cast<unsigned long long>(a) * b >> 32;
}
