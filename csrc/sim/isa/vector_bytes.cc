// Vector operations on the integers that are packed in a dword: dot products, sums and narrowing.
#include "sim/isa/bit_ops.h"
#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

// The exact sum of the products of the fields, which are signed where their dwords are.
template <int Width, class A, class B>
auto sum_products(A a, B b) {
  std::conditional_t<Width == 16, i64, i32> sum = 0;
#pragma GCC unroll 8
  for (int shift = 0; shift < 32; shift += Width) {
    sum += static_cast<decltype(sum)>(extract_field(a, shift, Width)) *
           static_cast<decltype(sum)>(extract_field(b, shift, Width));
  }
  return sum;
}

template <class T, int Width>
void add_dot_product(VectorOps& ops, std::string_view name) {
  ops.add(name, [](T a, T b, T c) { return u32(c) + u32(sum_products<Width>(a, b)); }).saturating =
      over_lanes([](T a, T b, T c) { return saturate<T>(i64{c} + sum_products<Width>(a, b)); });
}

template <int Width>
i32 sum_mixed_products(u32 a, u32 b, Immediate are_signed) {
  const i32 x = a, y = b;
  if (are_signed.bits & 1) {
    return are_signed.bits & 2 ? sum_products<Width>(x, y) : sum_products<Width>(x, b);
  }
  return are_signed.bits & 2 ? sum_products<Width>(a, y) : sum_products<Width>(a, b);
}

template <int Width>
void add_mixed_dot_product(VectorOps& ops, std::string_view name) {
  ops.add(name, [](u32 a, u32 b, u32 c,
                   Immediate signs) { return c + sum_mixed_products<Width>(a, b, signs); })
      .with(VectorOp::kTakesSigns)
      .saturating = over_lanes([](u32 a, u32 b, i32 c, Immediate signs) {
    return saturate<i32>(i64{c} + sum_mixed_products<Width>(a, b, signs));
  });
}

template <int Width>
u32 sum_distances(u32 a, u32 b) {
  u32 sum = 0;
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += Width) {
    const u32 x = extract_field(a, shift, Width), y = extract_field(b, shift, Width);
    sum += std::max(x, y) - std::min(x, y);
  }
  return sum;
}

// The lowest bit of each byte of `round_up` says how its mean is rounded.
u32 average_bytes(u32 a, u32 b, u32 round_up) {
  return (a & b) + ((a ^ b) >> 1 & 0x7f7f7f7f) + ((a ^ b) & round_up & 0x01010101);
}

template <class Byte>
u32 saturate_pair(i32 low, i32 high) {
  return (saturate<Byte>(low) & 0xff) | (saturate<Byte>(high) & 0xff) << 8;
}

template <class Byte>
void add_narrowing_shift(VectorOps& ops, std::string_view name) {
  ops.add(name,
          [](i32 a, i32 b, u32 by) { return saturate_pair<Byte>(a >> (by & 31), b >> (by & 31)); })
      .with(VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf)
      .result = Type::U16;
}

}  // namespace

void add_byte_ops(VectorOps& ops) {
  add_dot_product<i32, 16>(ops, "v_dot2_i32_i16");
  add_dot_product<u32, 16>(ops, "v_dot2_u32_u16");
  add_dot_product<i32, 8>(ops, "v_dot4_i32_i8");
  add_dot_product<u32, 8>(ops, "v_dot4_u32_u8");
  add_dot_product<i32, 4>(ops, "v_dot8_i32_i4");
  add_dot_product<u32, 4>(ops, "v_dot8_u32_u4");
  add_mixed_dot_product<8>(ops, "v_dot4_i32_iu8");
  add_mixed_dot_product<4>(ops, "v_dot8_i32_iu4");
  ops.alias("v_dot2c_i32_i16", "v_dot2_i32_i16").with(VectorOp::kAccumulates);
  ops.alias("v_dot4c_i32_i8", "v_dot4_i32_i8").with(VectorOp::kAccumulates);
  ops.alias("v_dot8c_i32_i4", "v_dot8_i32_i4").with(VectorOp::kAccumulates);

  ops.add("v_sad_u8", [](u32 a, u32 b, u32 c) { return sum_distances<8>(a, b) + c; });
  ops.add_slow("v_sad_u16", [](u32 a, u32 b, u32 c) { return sum_distances<16>(a, b) + c; });
  ops.add_slow("v_lerp_u8", [](u32 a, u32 b, u32 c) { return average_bytes(a, b, c); });

  ops.add("v_sat_pk_u8_i16", [](i32 a) { return saturate_pair<u8>(i16(a), a >> 16); }).result =
      Type::U16;
  add_narrowing_shift<i8>(ops, "v_ashr_pk_i8_i32");
  add_narrowing_shift<u8>(ops, "v_ashr_pk_u8_i32");
}

}  // namespace ckconv::sim
