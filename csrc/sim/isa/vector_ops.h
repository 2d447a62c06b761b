// The table of vector ALU operations. Each is written as a function of one lane's values.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "sim/isa/lanes.h"

namespace ckconv::sim {

constexpr int kMaxSources = 4;
// Results take up to three rows: the low dword, the high dword, and a flag.
constexpr int kFlagRow = 2;

struct LaneInputs {
  const u32* rows[kMaxSources];
  u32 immediate;
  Overflow overflow;
  LaneCount lanes;
};

// A result with a carry or the like.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

// As a last parameter, this receives what a modifier says, such as a truth table. An `Overflow`
// there receives the wave's mode.
struct Immediate {
  u32 bits;
};

struct VectorOp {
  enum Trait : u32 {
    kFlagResult = 1 << 0,
    kAccumulates = 1 << 1,  // the destination is the last source
    kReadsVcc = 1 << 2,     // VCC is the last source
    kWritesExec = 1 << 3,
    kSelectsHalves = 1 << 4,  // takes op_sel
    kKeepsOtherHalf = 1 << 5,
    kPacked = 1 << 6,
    kMixed = 1 << 7,  // op_sel_hi says which sources are fp16
    kHighHalf = 1 << 8,
    kTakesTruthTable = 1 << 9,
    kFlushesHalves = 1 << 10,  // reads a subnormal fp16 as zero
    kSelectsByte = 1 << 11,    // of its first source
    kTakesSigns = 1 << 12,     // neg_lo says which factors are signed
  };

  LaneFunction function = nullptr;
  LaneFunction saturating = nullptr;  // an integer operation under `clamp`
  Type result = Type::U32;
  Type sources[kMaxSources] = {};
  u8 source_count = 0;
  u8 immediate = 0;
  u32 traits = 0;

  VectorOp& with(u32 more) {
    traits |= more;
    return *this;
  }
  // The result's type, then the sources'.
  VectorOp& typed(std::initializer_list<Type> types);
};

namespace lane_types {

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_same_v<T, bool>) return Type::Mask;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 8 ? Type::F64 : Type::F32;
  if constexpr (std::is_signed_v<T>) return sizeof(T) == 8 ? Type::I64 : Type::I32;
  return sizeof(T) == 8 ? Type::U64 : Type::U32;
}

template <class T>
T load(const u32* row, int lane) {
  if constexpr (std::is_same_v<T, bool>) {
    return row[lane] != 0;
  } else if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(row[lane] | u64{row[kLanes + lane]} << 32);
  } else {
    return std::bit_cast<T>(row[lane]);
  }
}

template <class T>
constexpr bool kIsOperand = !std::is_same_v<T, Immediate> && !std::is_same_v<T, Overflow>;

template <class T>
T argument(const LaneInputs& in, size_t index, int lane) {
  if constexpr (std::is_same_v<T, Immediate>) {
    return {in.immediate};
  } else if constexpr (std::is_same_v<T, Overflow>) {
    return in.overflow;
  } else {
    return load<T>(in.rows[index], lane);
  }
}

template <class T>
void store(u32* rows, int lane, T value) {
  if constexpr (requires { value.flag; }) {
    store(rows, lane, value.value);
    rows[kFlagRow * kLanes + lane] = value.flag;
  } else if constexpr (std::is_same_v<T, bool>) {
    rows[lane] = value;
  } else if constexpr (sizeof(T) == 8) {
    rows[lane] = static_cast<u32>(std::bit_cast<u64>(value));
    rows[kLanes + lane] = std::bit_cast<u64>(value) >> 32;
  } else {
    rows[lane] = std::bit_cast<u32>(value);
  }
}

template <class F, class Call = decltype(&F::operator())>
struct Lifted;

template <class F, class Result, class... Sources>
struct Lifted<F, Result (F::*)(Sources...) const> {
  template <size_t... I>
  static void apply(u32* __restrict results, LaneInputs in, std::index_sequence<I...>) {
    for (int lane = 0; lane < in.lanes; ++lane) {
      store(results, lane, F{}(argument<Sources>(in, I, lane)...));
    }
  }

  static void run(u32* results, const LaneInputs& in) {
    apply(results, in, std::index_sequence_for<Sources...>());
  }

  static constexpr VectorOp signature() {
    VectorOp op{.sources = {type_of<Sources>()...}, .source_count = (kIsOperand<Sources> + ...)};
    if constexpr (requires { Result::flag; }) {
      op.result = type_of<decltype(Result::value)>();
      op.traits = VectorOp::kFlagResult;
    } else {
      op.result = type_of<Result>();
    }
    return op;
  }
};

}  // namespace lane_types

template <class F>
LaneFunction over_lanes(F) {
  return vectorised<lane_types::Lifted<F>::run>();
}

class VectorOps {
 public:
  // The types of the operands come from the function's signature.
  template <class F>
  VectorOp& add(std::string_view name, F function) {
    static constexpr VectorOp kSignature = lane_types::Lifted<F>::signature();
    return insert(name, kSignature, over_lanes(function));
  }

  // For an operation that vectors would not speed up, or that convolutions have no use for.
  template <class F>
  VectorOp& add_slow(std::string_view name, F) {
    static constexpr VectorOp kSignature = lane_types::Lifted<F>::signature();
    return insert(name, kSignature, lane_types::Lifted<F>::run);
  }

  VectorOp& alias(std::string_view name, std::string_view original);
  // The same function, on 16-bit types where the original has 32-bit ones.
  VectorOp& narrow(std::string_view name, std::string_view original);
  // The same function, on both halves of each operand.
  VectorOp& pack(std::string_view name, std::string_view original);
  const VectorOp* find(std::string_view name) const;

 private:
  [[gnu::noinline]] VectorOp& insert(std::string_view name, const VectorOp& op,
                                     LaneFunction function);

  std::unordered_map<std::string, VectorOp> ops_;
};

// Ends the name of what an operation is on a target whose 8-bit floats are FNUZ.
constexpr char kFnuzSuffix[] = "_fnuz";

void add_integer_ops(VectorOps& ops);
void add_byte_ops(VectorOps& ops);
void add_fp8_ops(VectorOps& ops);
void add_float_ops(VectorOps& ops);
void add_conversions(VectorOps& ops);
void add_comparisons(VectorOps& ops);

}  // namespace ckconv::sim
