// Vector conversions to and from 8-bit floats, and their dot products.
#include "sim/fp8.h"
#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

template <class Format>
u32 narrow_pair(float low, float high, Overflow overflow) {
  return Format::narrow(low, overflow) | Format::narrow(high, overflow) << 8;
}

u64 pair_of(float low, float high) { return bits_of(low) | u64{bits_of(high)} << 32; }

// Only a scale's exponent counts. The least stands for 2^-127, and the greatest for NaN.
float power_of(float scale) {
  const u32 exponent = bits_of(scale) & 0x7f800000;
  return float_of(exponent == 0 || exponent == 0x7f800000 ? exponent | 0x400000 : exponent);
}

template <class Format>
void add_plain_conversions(VectorOps& ops, const std::string& type, const std::string& suffix) {
  using enum Type;
  ops.add("v_cvt_f32_" + type + suffix, [](u32 a) { return Format::widen(a); })
      .with(VectorOp::kSelectsByte);
  ops.add("v_cvt_pk_f32_" + type + suffix,
          [](u32 a) { return pair_of(Format::widen(a), Format::widen(a >> 8)); })
      .typed({U64, U16});
  ops.add("v_cvt_pk_" + type + "_f32" + suffix,
          [](float a, float b, Overflow overflow) { return narrow_pair<Format>(a, b, overflow); })
      .with(VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf)
      .result = U16;
}

// Widening multiplies by the scale, and narrowing divides by it.
template <class Format>
void add_scaled_conversions(VectorOps& ops, const std::string& type) {
  using enum Type;
  constexpr u32 kToHalf = VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf;
  constexpr auto up = [](u32 byte, float scale) { return Format::widen(byte) * power_of(scale); };
  constexpr auto down = [](float low, float high, float scale, Overflow overflow) {
    return narrow_pair<Format>(low / power_of(scale), high / power_of(scale), overflow);
  };
  using Up = decltype(up);
  using Down = decltype(down);
  const std::string packed = "v_cvt_scalef32_pk_";
  ops.add_slow("v_cvt_scalef32_f32_" + type, up).with(VectorOp::kSelectsByte);
  ops.add(packed + "f32_" + type,
          [](u32 a, float scale) { return pair_of(Up{}(a, scale), Up{}(a >> 8, scale)); })
      .typed({U64, U16, F32})
      .with(VectorOp::kSelectsHalves);
  ops.add(packed + "f16_" + type,
          [](u32 a, float scale, Overflow overflow) {
            return to_half_in_mode(Up{}(a, scale), overflow) |
                   to_half_in_mode(Up{}(a >> 8, scale), overflow) << 16;
          })
      .typed({U32, U16, F32})
      .with(VectorOp::kSelectsHalves);
  ops.add_slow(packed + "bf16_" + type,
               [](u32 a, float scale) {
                 return to_bfloat(Up{}(a, scale)) | to_bfloat(Up{}(a >> 8, scale)) << 16;
               })
      .typed({U32, U16, F32})
      .with(VectorOp::kSelectsHalves);
  ops.add(packed + type + "_f32", down).with(kToHalf).result = U16;
  ops.add_slow(packed + type + "_f16",
               [](u32 a, float scale, Overflow overflow) {
                 return Down{}(from_half(a), from_half(a >> 16), scale, overflow);
               })
      .typed({U16, RawF16x2, F32})
      .with(kToHalf);
  ops.add_slow(packed + type + "_bf16",
               [](u32 a, float scale, Overflow overflow) {
                 return Down{}(from_bfloat(a), from_bfloat(a >> 16), scale, overflow);
               })
      .typed({U16, RawBf16x2, F32})
      .with(kToHalf);
}

template <class First, class Second>
void add_fp8_dot_product(VectorOps& ops, std::string_view name) {
  ops.add_slow(name, [](u32 a, u32 b, float sum) {
    for (int shift = 0; shift < 32; shift += 8) {
      sum += First::widen(a >> shift) * Second::widen(b >> shift);
    }
    return sum;
  });
}

}  // namespace

void add_fp8_ops(VectorOps& ops) {
  add_plain_conversions<Fp8>(ops, "fp8", "");
  add_plain_conversions<Bf8>(ops, "bf8", "");
  add_plain_conversions<Fp8Fnuz>(ops, "fp8", kFnuzSuffix);
  add_plain_conversions<Bf8Fnuz>(ops, "bf8", kFnuzSuffix);
  add_scaled_conversions<Fp8>(ops, "fp8");
  add_scaled_conversions<Bf8>(ops, "bf8");
  add_fp8_dot_product<Fp8, Fp8>(ops, "v_dot4_f32_fp8_fp8");
  add_fp8_dot_product<Fp8, Bf8>(ops, "v_dot4_f32_fp8_bf8");
  add_fp8_dot_product<Bf8, Fp8>(ops, "v_dot4_f32_bf8_fp8");
  add_fp8_dot_product<Bf8, Bf8>(ops, "v_dot4_f32_bf8_bf8");
}

}  // namespace ckconv::sim
