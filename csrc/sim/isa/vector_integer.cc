// Vector moves, integer arithmetic and logic.
#include <algorithm>

#include "sim/isa/bit_ops.h"
#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

i64 signed24(u32 value) { return static_cast<i32>(value << 8) >> 8; }
u64 unsigned24(u32 value) { return value & 0xffffff; }

Flagged<u32> add_with_carry(u32 a, u32 b, bool carry) {
  const u32 sum = a + b;
  return {sum + carry, sum < a || sum + carry < sum};
}

Flagged<u32> subtract_with_borrow(u32 a, u32 b, bool borrow) {
  return {a - b - borrow, a < b || (a == b && borrow)};
}

u32 permute_bytes(u32 high, u32 low, u32 selectors) {
  u32 result = 0;
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += 8) {
    const u32 selector = selectors >> shift & 0xff;
    const u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3);
    const u32 sign = -((selector & 2 ? high : low) >> (selector & 1 ? 31 : 15) & 1);
    const u32 fixed = selector == 12 ? 0 : 0xff;
    result |= ((selector < 8 ? byte : selector < 12 ? sign : fixed) & 0xff) << shift;
  }
  return result;
}

u32 apply_truth_table(u32 a, u32 b, u32 c, Immediate table) {
  u32 result = 0;
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) {
    result |=
        -(table.bits >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

void add_moves(VectorOps& ops) {
  ops.add("v_mov_b32", [](u32 a) { return a; });
  ops.add("v_mov_b64", [](u64 a) { return a; });
  ops.alias("v_accvgpr_read_b32", "v_mov_b32");
  ops.alias("v_accvgpr_write_b32", "v_mov_b32");
  ops.alias("v_accvgpr_mov_b32", "v_mov_b32");
  ops.pack("v_pk_mov_b32", "v_mov_b32");
  ops.add("v_cndmask_b32", [](u32 a, u32 b, bool second) { return second ? b : a; });
  ops.add("v_perm_b32", [](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); });
}

void add_logic(VectorOps& ops) {
  ops.add("v_not_b32", [](u32 a) { return ~a; });
  ops.add("v_and_b32", [](u32 a, u32 b) { return a & b; });
  ops.add("v_or_b32", [](u32 a, u32 b) { return a | b; });
  ops.add("v_xor_b32", [](u32 a, u32 b) { return a ^ b; });
  ops.add("v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); });
  ops.add("v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; });
  ops.add("v_xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
  ops.add("v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; });
  ops.add("v_bfi_b32", [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); });
  ops.add("v_bitop3_b32",
          [](u32 a, u32 b, u32 c, Immediate table) { return apply_truth_table(a, b, c, table); })
      .with(VectorOp::kTakesTruthTable);
  ops.narrow("v_bitop3_b16", "v_bitop3_b32")
      .with(VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf);
  ops.add("v_bfe_u32", [](u32 a, u32 b, u32 c) { return extract_field(a, b & 31, c & 31); });
  ops.add("v_bfe_i32", [](i32 a, u32 b, u32 c) { return extract_field(a, b & 31, c & 31); });
  ops.add_slow("v_bfm_b32", [](u32 a, u32 b) { return field_mask<u32>(a, b); });
  ops.add_slow("v_bfrev_b32", [](u32 a) { return reverse_bits(a); });
  ops.add_slow("v_ffbh_u32", [](u32 a) { return leading_bits(a); });
  ops.add_slow("v_ffbh_i32", [](i32 a) { return leading_bits(a); });
  ops.add_slow("v_ffbl_b32", [](u32 a) { return lowest_one(a); });
  ops.add_slow("v_bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; });
}

void add_shifts(VectorOps& ops) {
  ops.add("v_lshlrev_b32", [](u32 by, u32 a) { return a << (by & 31); });
  ops.add("v_lshrrev_b32", [](u32 by, u32 a) { return a >> (by & 31); });
  ops.add("v_ashrrev_i32", [](u32 by, i32 a) { return a >> (by & 31); });
  ops.add("v_lshlrev_b64", [](u32 by, u64 a) { return a << (by & 63); });
  ops.add("v_lshrrev_b64", [](u32 by, u64 a) { return a >> (by & 63); });
  ops.add("v_ashrrev_i64", [](u32 by, i64 a) { return a >> (by & 63); });
  ops.add("v_lshl_add_u32", [](u32 a, u32 by, u32 c) { return (a << (by & 31)) + c; });
  ops.add("v_lshl_add_u64", [](u64 a, u32 by, u64 c) { return (a << (by & 7)) + c; });
  ops.add("v_lshl_or_b32", [](u32 a, u32 by, u32 c) { return a << (by & 31) | c; });
  ops.add("v_add_lshl_u32", [](u32 a, u32 b, u32 by) { return (a + b) << (by & 31); });
  ops.add("v_alignbit_b32",
          [](u32 a, u32 b, u32 by) { return u32((u64{a} << 32 | b) >> (by & 31)); });
  ops.add_slow("v_alignbyte_b32",
               [](u32 a, u32 b, u32 by) { return u32((u64{a} << 32 | b) >> 8 * (by & 3)); });
}

void add_sums(VectorOps& ops) {
  ops.add("v_add_u32", [](u32 a, u32 b) { return a + b; }).saturating =
      over_lanes([](u32 a, u32 b) { return a + std::min(b, ~a); });
  ops.add("v_sub_u32", [](u32 a, u32 b) { return a - b; }).saturating =
      over_lanes([](u32 a, u32 b) { return a - std::min(a, b); });
  ops.add("v_subrev_u32", [](u32 b, u32 a) { return a - b; }).saturating =
      over_lanes([](u32 b, u32 a) { return a - std::min(a, b); });
  ops.alias("v_add_i32", "v_add_u32").saturating =
      over_lanes([](i32 a, i32 b) { return saturate<i32>(i64{a} + b); });
  ops.alias("v_sub_i32", "v_sub_u32").saturating =
      over_lanes([](i32 a, i32 b) { return saturate<i32>(i64{a} - b); });
  ops.add("v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; });
  ops.add("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
  ops.add_slow("v_sad_u32",
               [](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; });
  ops.add("v_add_co_u32", [](u32 a, u32 b) { return add_with_carry(a, b, false); });
  ops.add("v_sub_co_u32", [](u32 a, u32 b) { return subtract_with_borrow(a, b, false); });
  ops.add("v_subrev_co_u32", [](u32 b, u32 a) { return subtract_with_borrow(a, b, false); });
  ops.add("v_addc_co_u32", [](u32 a, u32 b, bool c) { return add_with_carry(a, b, c); });
  ops.add("v_subb_co_u32", [](u32 a, u32 b, bool c) { return subtract_with_borrow(a, b, c); });
  ops.add("v_subbrev_co_u32", [](u32 b, u32 a, bool c) { return subtract_with_borrow(a, b, c); });
}

void add_products(VectorOps& ops) {
  ops.add("v_mul_lo_u32", [](u32 a, u32 b) { return a * b; });
  ops.add("v_mul_hi_u32", [](u32 a, u32 b) { return u32(u64{a} * b >> 32); });
  ops.add("v_mul_hi_i32", [](i32 a, i32 b) { return i32(i64{a} * b >> 32); });
  ops.add("v_mul_u32_u24", [](u32 a, u32 b) { return u32(unsigned24(a) * unsigned24(b)); });
  ops.add("v_mul_i32_i24", [](u32 a, u32 b) { return u32(signed24(a) * signed24(b)); });
  ops.add_slow("v_mul_hi_u32_u24",
               [](u32 a, u32 b) { return u32(unsigned24(a) * unsigned24(b) >> 32); });
  ops.add_slow("v_mul_hi_i32_i24",
               [](u32 a, u32 b) { return u32(signed24(a) * signed24(b) >> 32); });
  ops.add("v_mad_u32_u24",
          [](u32 a, u32 b, u32 c) { return u32(unsigned24(a) * unsigned24(b) + c); });
  ops.add("v_mad_i32_i24", [](u32 a, u32 b, u32 c) { return u32(signed24(a) * signed24(b) + c); });
  ops.add("v_mad_u64_u32", [](u32 a, u32 b, u64 c) {
    const u64 sum = u64{a} * b + c;
    return Flagged<u64>{sum, sum < c};
  });
  // The flag is bit 64 of the exact sum.
  ops.add("v_mad_i64_i32", [](i32 a, i32 b, i64 c) {
    const i64 product = i64{a} * b;
    const i64 sum = static_cast<u64>(product) + c;
    return Flagged<i64>{sum, ((product ^ c) < 0 ? sum : c) < 0};
  });
}

template <class T>
void add_extremes(VectorOps& ops, const std::string& kind) {
  const std::string wide = kind + "32", half = kind + "16";
  ops.add("v_min_" + wide, [](T a, T b) { return std::min(a, b); });
  ops.add("v_max_" + wide, [](T a, T b) { return std::max(a, b); });
  ops.add("v_min3_" + wide, [](T a, T b, T c) { return std::min(std::min(a, b), c); });
  ops.add("v_max3_" + wide, [](T a, T b, T c) { return std::max(std::max(a, b), c); });
  ops.add("v_minmax_" + wide, [](T a, T b, T c) { return std::max(std::min(a, b), c); });
  ops.add("v_maxmin_" + wide, [](T a, T b, T c) { return std::min(std::max(a, b), c); });
  ops.add("v_med3_" + wide,
          [](T a, T b, T c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); });
  for (const std::string name : {"min_", "max_"}) {
    ops.narrow("v_" + name + half, "v_" + name + wide);
    ops.pack("v_pk_" + name + half, "v_" + name + half);
  }
  for (const char* name : {"v_min3_", "v_max3_", "v_med3_"}) {
    ops.narrow(name + half, name + wide).with(VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf);
  }
}

// The instructions that gfx9 inherited zero the high half of their destination; its own keep it.
void add_16_bit(VectorOps& ops) {
  using enum Type;
  constexpr u32 kHalves = VectorOp::kSelectsHalves | VectorOp::kKeepsOtherHalf;
  ops.narrow("v_add_u16", "v_add_u32").saturating =
      over_lanes([](u32 a, u32 b) { return std::min(a + b, 0xffffu); });
  ops.narrow("v_sub_u16", "v_sub_u32").saturating = ops.find("v_sub_u32")->saturating;
  ops.narrow("v_subrev_u16", "v_subrev_u32").saturating = ops.find("v_subrev_u32")->saturating;
  ops.alias("v_add_i16", "v_add_u32").typed({I16, I16, I16}).with(kHalves).saturating =
      over_lanes([](i32 a, i32 b) { return saturate<i16>(a + b); });
  ops.alias("v_sub_i16", "v_sub_u32").typed({I16, I16, I16}).with(kHalves).saturating =
      over_lanes([](i32 a, i32 b) { return saturate<i16>(a - b); });
  for (const std::string name : {"v_mov", "v_not", "v_and", "v_or", "v_xor", "v_cndmask"}) {
    ops.narrow(name + "_b16", name + "_b32");
  }
  ops.alias("v_cvt_u32_u16", "v_mov_b32").typed({U32, U16});
  ops.alias("v_cvt_i32_i16", "v_mov_b32").typed({I32, I16});
  ops.narrow("v_mul_lo_u16", "v_mul_lo_u32");
  ops.add("v_lshlrev_b16", [](u32 by, u32 a) { return a << (by & 15); }).typed({U16, U16, U16});
  ops.add("v_lshrrev_b16", [](u32 by, u32 a) { return a >> (by & 15); }).typed({U16, U16, U16});
  ops.add("v_ashrrev_i16", [](u32 by, i32 a) { return a >> (by & 15); }).typed({I16, U16, I16});
  ops.narrow("v_mad_legacy_u16", "v_mad_u32_u24");
  ops.alias("v_mad_legacy_i16", "v_mad_i32_i24").typed({I16, I16, I16, I16});
  ops.alias("v_mad_u16", "v_mad_legacy_u16").with(kHalves);
  ops.alias("v_mad_i16", "v_mad_legacy_i16").with(kHalves);
  ops.alias("v_mad_u32_u16", "v_mad_u32_u24")
      .typed({U32, U16, U16, U32})
      .with(VectorOp::kSelectsHalves);
  ops.alias("v_mad_i32_i16", "v_mad_i32_i24")
      .typed({I32, I16, I16, I32})
      .with(VectorOp::kSelectsHalves);
  for (const std::string name :
       {"add_u16", "sub_u16", "add_i16", "sub_i16", "mul_lo_u16", "mad_u16", "mad_i16",
        "lshlrev_b16", "lshrrev_b16", "ashrrev_i16"}) {
    ops.pack("v_pk_" + name, "v_" + name);
  }
  ops.add_slow("v_cvt_pk_u16_u32",
               [](u32 a, u32 b) { return saturate<u16>(a) | saturate<u16>(b) << 16; });
  ops.add_slow("v_cvt_pk_i16_i32",
               [](i32 a, i32 b) { return (saturate<i16>(a) & 0xffff) | saturate<i16>(b) << 16; });
}

// The mask's bits below each lane's own, from lane `First` on.
template <int First>
void count_lower_lanes(u32* results, const LaneInputs& in) {
  for (int lane = 0; lane < in.lanes; ++lane) {
    const u32 lower = static_cast<u32>(((u64{1} << lane) - 1) >> First);
    results[lane] = std::popcount(in.rows[0][lane] & lower) + in.rows[1][lane];
  }
}

}  // namespace

void add_integer_ops(VectorOps& ops) {
  add_moves(ops);
  add_logic(ops);
  add_shifts(ops);
  add_sums(ops);
  add_products(ops);
  add_extremes<u32>(ops, "u");
  add_extremes<i32>(ops, "i");
  add_16_bit(ops);
  ops.alias("v_mbcnt_lo_u32_b32", "v_bcnt_u32_b32").function = vectorised<count_lower_lanes<0>>();
  ops.alias("v_mbcnt_hi_u32_b32", "v_bcnt_u32_b32").function = vectorised<count_lower_lanes<32>>();
}

}  // namespace ckconv::sim
