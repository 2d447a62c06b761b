// The operators of ckconv_ort/ops/expression.py, on AMDGPU builtins: we link no device library.
// ckconv_ort/kernels/triton/source/operators.py has the same formulas.
#pragma once

namespace ckconv::op {

// The coefficients rise in degree.
__device__ float polynomial(float x, float first, auto... others) {
  if constexpr (sizeof...(others) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, others...);
  }
}

__device__ inline float add(float a, float b) { return a + b; }
__device__ inline float sub(float a, float b) { return a - b; }
__device__ inline float mul(float a, float b) { return a * b; }
__device__ inline float div(float a, float b) { return a / b; }
// Comparisons, unlike the instructions of these names, let NaN through.
__device__ inline float min(float a, float b) { return a < b || a != a ? a : b; }
__device__ inline float max(float a, float b) { return a > b || a != a ? a : b; }

__device__ inline float neg(float x) { return -x; }
__device__ inline float abs(float x) { return __builtin_fabsf(x); }
__device__ inline float sqrt(float x) { return __builtin_sqrtf(x); }
__device__ inline float reciprocal(float x) { return 1 / x; }
__device__ inline float exp(float x) { return __builtin_amdgcn_exp2f(x * 1.44269504f); }
__device__ inline float log(float x) { return __builtin_logf(x); }
__device__ inline float sigmoid(float x) { return __builtin_amdgcn_rcpf(1 + exp(-x)); }

// erfc(|x|), from a fit whose relative error is 5e-8 up to 10.
__device__ inline float erf_tail(float x) {
  const float t = __builtin_amdgcn_rcpf(1 + 0.5f * abs(x));
  return exp(-x * x) * t *
         polynomial(t, 0.28208643f, 0.282375087f, 0.243105387f, 0.20268035f, -0.0266099346f,
                    0.278043678f, -0.487178643f, 0.284564266f, -0.0590666634f);
}

// Near zero the differences in erf and tanh would cancel, so Taylor series take over.
__device__ inline float erf(float x) {
  const float series = 1.12837917f * x * polynomial(x * x, 1, -1.f / 3, 1.f / 10, -1.f / 42);
  return abs(x) < 0.25f ? series : __builtin_copysignf(1 - erf_tail(x), x);
}

__device__ inline float tanh(float x) {
  const float series = x * polynomial(x * x, 1, -1.f / 3, 2.f / 15, -17.f / 315);
  return abs(x) < 0.25f ? series : 2 * sigmoid(2 * x) - 1;
}

// log(1 + e) is 2 atanh(s), whose series keeps a small e.
__device__ inline float softplus(float x) {
  const float e = exp(-abs(x)), s = e * __builtin_amdgcn_rcpf(2 + e);
  return max(x, 0) + 2 * s * polynomial(s * s, 1, 1.f / 3, 1.f / 5, 1.f / 7, 1.f / 9, 1.f / 11);
}

__device__ inline float relu(float x) { return max(x, 0); }
__device__ inline float prelu(float x, float slope) { return x < 0 ? x * slope : x; }

// This product is exp(x) - 1, with nothing to cancel.
__device__ inline float elu(float x, float alpha) {
  return x < 0 ? alpha * tanh(0.5f * x) * (exp(x) + 1) : x;
}

__device__ inline float hard_sigmoid(float x, float alpha, float beta) {
  return min(max(alpha * x + beta, 0), 1);
}

__device__ inline float hard_swish(float x) { return x * hard_sigmoid(x, 1.f / 6, 0.5f); }

__device__ inline float gelu(float x) {
  const float tail = 0.5f * erf_tail(0.707106781f * x);
  return x * (x < 0 ? tail : 1 - tail);
}

__device__ inline float gelu_tanh(float x) {
  return x * sigmoid(1.59576912f * x * (1 + 0.044715f * x * x));
}

}  // namespace ckconv::op
