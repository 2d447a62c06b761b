// All that the primitives use of a GPU. They include neither HIP's headers nor the C++ library.
#pragma once

#include <stdint.h>

#ifdef __NVCC__
#include "primitives/nvidia.h"
#else
#include "primitives/amd.h"
#endif

namespace ckconv::primitives {

template <typename First, typename Second>
constexpr bool kIsSame = false;
template <typename Both>
constexpr bool kIsSame<Both, Both> = true;

template <typename To, typename From>
__device__ To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename T>
__host__ __device__ constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
__host__ __device__ constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
__host__ __device__ constexpr T ceil_div(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

// Takes the last digit off `number`, which is not negative, in the base `size`.
template <typename Index>
__device__ Index take_digit(Index& number, Index size) {
  const bool is_short = sizeof(Index) == 4 || uint64_t(number | size) >> 32 == 0;
  const Index rest = is_short ? uint32_t(number) / uint32_t(size) : uint64_t(number) / size;
  const Index digit = number - rest * size;
  number = rest;
  return digit;
}

}  // namespace ckconv::primitives
