// Vector conversions between number formats.
#include <cmath>
#include <limits>

#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

// Truncates and saturates; a NaN gives zero.
template <class Integer>
auto to_integer(double value) {
  using Limits = std::numeric_limits<Integer>;
  const double bounded = std::min<double>(std::max<double>(value, Limits::min()), Limits::max());
  return +static_cast<Integer>(value != value ? 0 : bounded);
}

u32 to_half_toward_zero(float value) {
  const u32 nearest = to_half(value);
  return nearest - (std::abs(from_half(nearest)) > std::abs(value));
}

template <int Byte>
void add_byte_conversion(VectorOps& ops, std::string_view name) {
  ops.add(name, [](i32 a) { return static_cast<float>(a >> 8 * Byte & 0xff); });
}

// Unlike the other conversions to integers, it rounds to nearest.
u32 insert_byte(float value, u32 index, u32 others) {
  const u32 shift = 8 * (index & 3);
  const i32 byte = std::nearbyint(value > 0 ? std::min(value, 255.0f) : 0);
  return (others & ~(0xffu << shift)) | static_cast<u32>(byte) << shift;
}

template <class Integer>
u32 to_integer_pair(float low, float high) {
  return (to_integer<Integer>(low) & 0xffff) | static_cast<u32>(to_integer<Integer>(high)) << 16;
}

}  // namespace

void add_conversions(VectorOps& ops) {
  using enum Type;
  ops.add("v_cvt_f32_i32", [](i32 a) { return static_cast<float>(a); });
  ops.add("v_cvt_f32_u32", [](u32 a) { return static_cast<float>(a); });
  ops.add("v_cvt_i32_f32", [](float a) { return to_integer<i32>(a); });
  ops.add("v_cvt_u32_f32", [](float a) { return to_integer<u32>(a); });
  ops.add_slow("v_cvt_flr_i32_f32", [](float a) { return to_integer<i32>(std::floor(a)); });
  ops.add_slow("v_cvt_rpi_i32_f32", [](float a) { return to_integer<i32>(std::floor(a + 0.5f)); });
  add_byte_conversion<0>(ops, "v_cvt_f32_ubyte0");
  add_byte_conversion<1>(ops, "v_cvt_f32_ubyte1");
  add_byte_conversion<2>(ops, "v_cvt_f32_ubyte2");
  add_byte_conversion<3>(ops, "v_cvt_f32_ubyte3");
  ops.add("v_cvt_pk_u8_f32", [](float a, u32 b, u32 c) { return insert_byte(a, b, c); });
  ops.add_slow("v_cvt_pk_i16_f32", [](float a, float b) { return to_integer_pair<i16>(a, b); });
  ops.add_slow("v_cvt_pk_u16_f32", [](float a, float b) { return to_integer_pair<u16>(a, b); });

  ops.add_slow("v_cvt_f64_i32", [](i32 a) { return static_cast<double>(a); });
  ops.add_slow("v_cvt_f64_u32", [](u32 a) { return static_cast<double>(a); });
  ops.add_slow("v_cvt_f64_f32", [](float a) { return static_cast<double>(a); });
  ops.add_slow("v_cvt_f32_f64", [](double a) { return static_cast<float>(a); });
  ops.add_slow("v_cvt_i32_f64", [](double a) { return to_integer<i32>(a); });
  ops.add_slow("v_cvt_u32_f64", [](double a) { return to_integer<u32>(a); });

  // Reading and writing an fp16 operand are the conversions.
  ops.alias("v_cvt_f32_f16", "v_mov_b32").typed({F32, F16});
  ops.alias("v_cvt_f16_f32", "v_mov_b32").typed({F16, F32});
  ops.narrow("v_cvt_f16_i16", "v_cvt_f32_i32");
  ops.narrow("v_cvt_f16_u16", "v_cvt_f32_u32");
  ops.add_slow("v_cvt_i16_f16", [](float a) { return to_integer<i16>(a); }).typed({I16, F16});
  ops.add_slow("v_cvt_u16_f16", [](float a) { return to_integer<u16>(a); }).typed({U16, F16});
  ops.add("v_pack_b32_f16", [](u32 a, u32 b) { return a | b << 16; })
      .typed({U32, RawF16, RawF16})
      .with(VectorOp::kSelectsHalves);
  ops.add("v_cvt_pk_f16_f32", [](float a, float b, Overflow overflow) {
    return to_half_in_mode(a, overflow) | to_half_in_mode(b, overflow) << 16;
  });
  ops.add("v_cvt_pkrtz_f16_f32",
          [](float a, float b) { return to_half_toward_zero(a) | to_half_toward_zero(b) << 16; });

  ops.add("v_cvt_f32_bf16", [](u32 a) { return from_bfloat(a); })
      .typed({F32, U16})
      .with(VectorOp::kSelectsHalves);
  ops.add("v_cvt_pk_bf16_f32", [](float a, float b) { return to_bfloat(a) | to_bfloat(b) << 16; });
}

}  // namespace ckconv::sim
