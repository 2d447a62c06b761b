// Atomic updates of global memory and LDS.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "sim/isa/access.h"

namespace ckconv::sim {
namespace {

template <class T, class F>
constexpr AtomicFunction on(F) {
  using Bits = std::conditional_t<sizeof(T) == 8, u64, u32>;
  return [](u64 old, u64 data, u64) -> u64 {
    const T result = F{}(std::bit_cast<T>(Bits(old)), std::bit_cast<T>(Bits(data)));
    return std::bit_cast<Bits>(result);
  };
}

template <auto Widen, auto Narrow>
u64 add_pairs(u64 old, u64 data, u64) {
  return Narrow(Widen(old) + Widen(data)) | Narrow(Widen(old >> 16) + Widen(data >> 16)) << 16;
}

struct AtomicOp {
  std::string_view global_name, lds_name;  // "_x2" and the LDS types' widths are left out
  AtomicFunction narrow, wide;
};

template <class Narrow, class Wide, class F>
constexpr AtomicOp atomic_op(std::string_view global_name, std::string_view lds_name, F update) {
  return {global_name, lds_name, on<Narrow>(update), on<Wide>(update)};
}

constexpr auto kSum = [](auto old, auto data) { return old + data; };
constexpr auto kLeast = [](auto old, auto data) { return data < old || old != old ? data : old; };
constexpr auto kMost = [](auto old, auto data) { return data > old || old != old ? data : old; };
// CDNA's LDS takes the value to compare with first, and all others take it last.
constexpr AtomicFunction kCompareSwap = [](u64 old, u64 data, u64 expected) {
  return old == expected ? data : old;
};
constexpr AtomicFunction kCompareStore = [](u64 old, u64 expected, u64 data) {
  return old == expected ? data : old;
};

constexpr AtomicOp kAtomicOps[] = {
    atomic_op<u32, u64>("swap", "wrxchg_b", [](auto, auto data) { return data; }),
    atomic_op<u32, u64>("add", "add_u", kSum),
    atomic_op<u32, u64>("sub", "sub_u", [](auto old, auto data) { return old - data; }),
    atomic_op<i32, i64>("smin", "min_i", kLeast),
    atomic_op<u32, u64>("umin", "min_u", kLeast),
    atomic_op<i32, i64>("smax", "max_i", kMost),
    atomic_op<u32, u64>("umax", "max_u", kMost),
    atomic_op<u32, u64>("and", "and_b", [](auto old, auto data) { return old & data; }),
    atomic_op<u32, u64>("or", "or_b", [](auto old, auto data) { return old | data; }),
    atomic_op<u32, u64>("xor", "xor_b", [](auto old, auto data) { return old ^ data; }),
    atomic_op<u32, u64>("inc", "inc_u",
                        [](auto old, auto limit) { return old >= limit ? 0 : old + 1; }),
    atomic_op<u32, u64>(
        "dec", "dec_u",
        [](auto old, auto limit) { return old == 0 || old > limit ? limit : old - 1; }),
    atomic_op<float, double>("add_f", "add_f", kSum),
    atomic_op<float, double>("min_f", "min_f", kLeast),
    atomic_op<float, double>("max_f", "max_f", kMost),
    {"cmpswap", "cmpswap", kCompareSwap, kCompareSwap},
    {"cmpstore_b", "cmpstore_b", kCompareSwap, kCompareSwap},
    {"cmpst_b", "cmpst_b", kCompareStore, kCompareStore},
    {"pk_add_f16", "pk_add_f16", add_pairs<from_half, to_half>, nullptr},
    {"pk_add_bf16", "pk_add_bf16", add_pairs<from_bfloat, to_bfloat>, nullptr},
};

}  // namespace

bool parse_atomic(std::string_view name, MemoryDetail& detail) {
  const bool wide = consume_suffix(name, "_x2") || consume_suffix(name, "64");
  consume_suffix(name, "32");
  for (const AtomicOp& op : kAtomicOps) {
    if (name != op.global_name && name != op.lds_name) continue;
    detail.atomic = wide ? op.wide : op.narrow;
    detail.transfer.bytes = wide ? 8 : 4;
  }
  return detail.atomic != nullptr;
}

void apply_atomic(Wave& wave, const Instruction& instruction, const LanePointers& pointers) {
  const u32 bytes = instruction.memory.transfer.bytes;
  const auto value_of = [&](const Operand& operand, int lane) -> u64 {
    if (!operand) return 0;
    const u32* row = wave.row(operand.reg);
    return row[lane] | (bytes == 8 ? u64{row[kLanes + lane]} << 32 : 0);
  };
  static std::mutex between_workgroups;
  const std::lock_guard lock(between_workgroups);
  for (int lane = 0; lane < wave.lanes; ++lane) {
    if (!has_lane(wave.exec(), lane)) continue;
    u64 old = 0;
    if (pointers.at[lane] != pointers.idle) {
      std::memcpy(&old, pointers.at[lane], bytes);
      const u64 updated = instruction.memory.atomic(old, value_of(instruction.src[1], lane),
                                                    value_of(instruction.src[2], lane));
      std::memcpy(pointers.at[lane], &updated, bytes);
    }
    if (!instruction.dst) continue;
    wave.row(instruction.dst.reg)[lane] = static_cast<u32>(old);
    if (bytes == 8) wave.row(instruction.dst.reg + 1)[lane] = old >> 32;
  }
}

}  // namespace ckconv::sim
