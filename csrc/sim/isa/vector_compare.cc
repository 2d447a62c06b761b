// Vector comparisons. A predicate is a truth table over: less, equal, greater, unordered.
#include <span>

#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

// In the order of their truth tables.
constexpr const char* kFloatPredicates[] = {"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                            "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};
constexpr const char* kIntegerPredicates[] = {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};

template <class T>
constexpr auto kCompare = [](T a, T b, Immediate table) {
  return ((a < b ? 1 : a == b ? 2 : a > b ? 4 : 8) & table.bits) != 0;
};

// The classes run: signalling NaN, quiet NaN, then -infinity up to +infinity.
template <class Bits, int Width, int MantissaWidth>
constexpr auto kInClass = [](Bits value, u32 classes) {
  constexpr Bits kSign = Bits{1} << (Width - 1), kSmallest = Bits{1} << MantissaWidth;
  constexpr Bits kInfinity = kSign - kSmallest;
  const Bits magnitude = value & (kSign - 1);
  const int size = (magnitude > 0) + (magnitude >= kSmallest) + (magnitude == kInfinity);
  const int number_class = value & kSign ? 5 - size : 6 + size;
  const int nan_class = (magnitude & kSmallest >> 1) != 0;
  return (classes >> (magnitude > kInfinity ? nan_class : number_class) & 1) != 0;
};

[[gnu::noinline]] void add_predicates(VectorOps& ops, const std::string& suffix, Type type) {
  std::span<const char* const> predicates = kIntegerPredicates;
  if (suffix[1] == 'f') predicates = kFloatPredicates;
  const std::string never = "v_cmp_f" + suffix;
  for (size_t table = 0; table < predicates.size(); ++table) {
    const std::string name = predicates[table] + suffix;
    ops.alias("v_cmp_" + name, never).typed({Type::Mask, type, type}).immediate = table;
    ops.alias("v_cmpx_" + name, "v_cmp_" + name).with(VectorOp::kWritesExec);
  }
}

template <class T>
void add_comparisons_of(VectorOps& ops, const std::string& suffix, Type type) {
  ops.add("v_cmp_f" + suffix, kCompare<T>);
  add_predicates(ops, suffix, type);
}

}  // namespace

void add_comparisons(VectorOps& ops) {
  using enum Type;
  add_comparisons_of<float>(ops, "_f16", F16);
  add_comparisons_of<float>(ops, "_f32", F32);
  add_comparisons_of<double>(ops, "_f64", F64);
  add_comparisons_of<i32>(ops, "_i16", I16);
  add_comparisons_of<i32>(ops, "_i32", I32);
  add_comparisons_of<i64>(ops, "_i64", I64);
  add_comparisons_of<u32>(ops, "_u16", U16);
  add_comparisons_of<u32>(ops, "_u32", U32);
  add_comparisons_of<u64>(ops, "_u64", U64);
  ops.add_slow("v_cmp_class_f16", kInClass<u32, 16, 10>).typed({Mask, RawF16, U32});
  ops.add("v_cmp_class_f32", kInClass<u32, 32, 23>).typed({Mask, F32, U32});
  ops.add_slow("v_cmp_class_f64", kInClass<u64, 64, 52>).typed({Mask, F64, U32});
  for (const std::string name : {"class_f16", "class_f32", "class_f64"}) {
    ops.alias("v_cmpx_" + name, "v_cmp_" + name).with(VectorOp::kWritesExec);
  }
}

}  // namespace ckconv::sim
