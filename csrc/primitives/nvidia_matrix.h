// matrix_unit.h for NVIDIA GPUs.
#pragma once

#include "primitives/tensors.h"

namespace ckconv::primitives {

constexpr int kStepBuffers = 2;
constexpr bool kHasPairProduct = false, kHasMatrixUnit = true;
__device__ float add_pair_product(uint32_t a, uint32_t b, float sum);

__device__ inline int add_quad_product(uint32_t a, uint32_t b, int sum) {
  return __dp4a(int(a), int(b), sum);
}

// A block is two instructions, of eight columns each.
struct MatrixUnit {
  static constexpr int kWave = 32, kSums = 8, kOwnRows = 2;
  struct Factor {
    uint32_t quarters[4];
  };
  template <typename Number>
  struct SumsOf {
    Number at[kSums];

    __device__ Number& operator[](int n) { return at[n]; }
  };
  using Sums = SumsOf<float>;

  __device__ static int own_row(int n) { return n / 2 % 2; }
  __device__ static int row(int n) { return lane() / 4 + own_row(n) * 8; }
  __device__ static int column(int n) { return lane() % 4 * 2 + past_first_column(n); }
  __device__ static int past_first_column(int n) { return n % 2 + n / 4 * 8; }

  template <typename Join>
  __device__ static float along_row(float x, const Join& join) {
    x = join(x, exchange(x, 1));
    return join(x, exchange(x, 2));
  }

  // Each pair of sums lies where a quarter does.
  __device__ static Factor as_left_factor(const Packed<uint16_t, kSums>& rounded) {
    return bit_cast<Factor>(rounded);
  }

  // An instruction takes its quarters from neighbouring registers, which decides their order.
  template <bool kIsRight>
  __device__ static Factor load(const uint16_t* lines, int stride) {
    const int odd = lane() / 8 % 2, late = lane() / 16;
    const int line = lane() % 8 + (kIsRight ? late : odd) * 8, depth = (kIsRight ? odd : late) * 8;
    const uint32_t start = __cvta_generic_to_shared(lines + line * stride + depth);
    Factor factor;
    auto& to = factor.quarters;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(start)
                 : "memory");
    return factor;
  }

  template <Type kType, typename Number>
  __device__ static void multiply_add(const Factor& a, const Factor& b, SumsOf<Number>& sums) {
#define CKCONV_MMA(form, sum)                                                                    \
  asm volatile("mma.sync.aligned." form                                                          \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
               : sum(to[0]), sum(to[1]), sum(to[2]), sum(to[3])                                  \
               : "r"(a.quarters[0]), "r"(a.quarters[1]), "r"(a.quarters[2]), "r"(a.quarters[3]), \
                 "r"(b.quarters[2 * half]), "r"(b.quarters[2 * half + 1]))
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Number* to = sums.at + 4 * half;
      if constexpr (kType == Type::int8) {
        CKCONV_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
      } else if constexpr (kType == Type::fp16) {
        CKCONV_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
      } else {
        CKCONV_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
      }
    }
#undef CKCONV_MMA
  }

 private:
  __device__ static int lane() { return unsigned(thread_index()) % kWave; }
};

}  // namespace ckconv::primitives
