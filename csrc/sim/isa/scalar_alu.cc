// Scalar arithmetic, logic and comparisons.
#include <algorithm>
#include <functional>
#include <unordered_map>

#include "sim/isa/bit_ops.h"
#include "sim/isa/families.h"
#include "sim/isa/wave.h"

namespace ckconv::sim {
namespace {

enum Form {
  Binary,        // d = f(a, b)
  Unary,         // d = f(a, d)
  Compare,       // f(a, b) only sets SCC
  SaveExec,      // d = EXEC, then EXEC = f(a, EXEC)
  WriteExec,     // d = EXEC = f(a, EXEC)
  ShortUnary,    // as Unary, with a 16-bit immediate
  ShortCompare,  // as Compare, with a 16-bit immediate
};

struct ScalarOp {
  Form form;
  Type type;
  ScalarFunction function;
};

template <class T>
constexpr Type kScalarType = sizeof(T) == 8 ? (std::is_signed_v<T> ? Type::I64 : Type::U64)
                                            : (std::is_signed_v<T> ? Type::I32 : Type::U32);

// Wraps f(a, b) as an operation that sets SCC to whether its result is not zero.
template <class F>
constexpr auto testing(F) {
  return [](auto a, auto b, bool& scc) {
    const auto result = F{}(a, b);
    scc = result != 0;
    return result;
  };
}

template <class F>
constexpr auto keeping_scc(F) {
  return [](auto a, auto b, bool&) { return F{}(a, b); };
}

u64 carry_out(u64 wide, bool& scc) {
  scc = wide >> 32;
  return wide;
}

i64 signed_overflow(i64 wide, bool& scc) {
  scc = wide != static_cast<i32>(wide);
  return wide;
}

class ScalarOps {
 public:
  ScalarOps() {
    add_arithmetic();
    add_bitwise<u32, i32>("32");
    add_bitwise<u64, i64>("64");
    add_comparison("eq", std::equal_to<>());
    add_comparison("lg", std::not_equal_to<>());
    add_comparison("gt", std::greater<>());
    add_comparison("ge", std::greater_equal<>());
    add_comparison("lt", std::less<>());
    add_comparison("le", std::less_equal<>());
    add<u64>("s_cmp_eq_u64", Compare, testing(std::equal_to<>()));
    add<u64>("s_cmp_lg_u64", Compare, testing(std::not_equal_to<>()));
  }

  const ScalarOp* find(std::string_view name) const {
    const auto found = ops_.find(std::string(name));
    return found == ops_.end() ? nullptr : &found->second;
  }

 private:
  using Text = std::string_view;

  [[gnu::noinline]] void insert(std::initializer_list<Text> parts, const ScalarOp& op) {
    std::string name;
    for (const Text part : parts) name += part;
    ops_[name] = op;
  }

  template <class T, class F>
  void add(std::initializer_list<Text> name, Form form, F) {
    insert(name, {form, kScalarType<T>, [](u64 a, u64 b, bool& scc) -> u64 {
                    return F{}(static_cast<T>(a), static_cast<T>(b), scc);
                  }});
  }

  template <class T, class F>
  void add(const char* name, Form form, F function) {
    add<T>({Text(name)}, form, function);
  }

  template <class F>
  void add_comparison(Text name, F compare) {
    add<i32>({"s_cmp_", name, "_i32"}, Compare, testing(compare));
    add<u32>({"s_cmp_", name, "_u32"}, Compare, testing(compare));
    add<i32>({"s_cmpk_", name, "_i32"}, ShortCompare, testing(compare));
    add<u32>({"s_cmpk_", name, "_u32"}, ShortCompare, testing(compare));
  }

  template <class T, class F>
  void add_logic(Text name, Text bits, F logic) {
    add<T>({"s_", name, "_b", bits}, Binary, testing(logic));
    add<T>({"s_", name, "_saveexec_b", bits}, SaveExec, testing(logic));
    add<T>({"s_", name, "_wrexec_b", bits}, WriteExec, testing(logic));
  }

  template <int Shift>
  void add_shifted_sum(const char* name) {
    add<u32>(name, Binary,
             [](u64 a, u64 b, bool& scc) { return carry_out((a << Shift) + b, scc); });
  }

  void add_arithmetic() {
    const auto add_signed = [](i64 a, i64 b, bool& scc) { return signed_overflow(a + b, scc); };
    const auto multiply = keeping_scc([](i64 a, i64 b) { return a * b; });
    const auto minimum = [](auto a, auto b, bool& scc) { return (scc = a < b) ? a : b; };
    const auto maximum = [](auto a, auto b, bool& scc) { return (scc = a >= b) ? a : b; };
    add_shifted_sum<0>("s_add_u32");
    add_shifted_sum<1>("s_lshl1_add_u32");
    add_shifted_sum<2>("s_lshl2_add_u32");
    add_shifted_sum<3>("s_lshl3_add_u32");
    add_shifted_sum<4>("s_lshl4_add_u32");
    add<u32>("s_addc_u32", Binary,
             [](u64 a, u64 b, bool& scc) { return carry_out(a + b + scc, scc); });
    add<u32>("s_sub_u32", Binary, [](u64 a, u64 b, bool& scc) { return carry_out(a - b, scc); });
    add<u32>("s_subb_u32", Binary,
             [](u64 a, u64 b, bool& scc) { return carry_out(a - b - scc, scc); });
    add<i32>("s_add_i32", Binary, add_signed);
    add<i32>("s_sub_i32", Binary,
             [](i64 a, i64 b, bool& scc) { return signed_overflow(a - b, scc); });
    add<u64>("s_add_u64", Binary, keeping_scc(std::plus<>()));
    add<u64>("s_sub_u64", Binary, keeping_scc(std::minus<>()));
    add<u64>("s_mul_u64", Binary, keeping_scc(std::multiplies<>()));
    add<i32>("s_mul_i32", Binary, multiply);
    add<i32>("s_mul_hi_i32", Binary, keeping_scc([](i64 a, i64 b) { return a * b >> 32; }));
    add<u32>("s_mul_hi_u32", Binary, keeping_scc([](u64 a, u64 b) { return a * b >> 32; }));
    add<i32>("s_min_i32", Binary, minimum);
    add<u32>("s_min_u32", Binary, minimum);
    add<i32>("s_max_i32", Binary, maximum);
    add<u32>("s_max_u32", Binary, maximum);
    add<i32>("s_abs_i32", Unary, testing([](i64 a, i64) { return std::abs(a); }));
    add<i32>("s_absdiff_i32", Binary,
             testing([](i64 a, i64 b) { return std::abs(i64{i32(a - b)}); }));
    add<i32>("s_sext_i32_i8", Unary, keeping_scc([](i8 a, i32) { return a; }));
    add<i32>("s_sext_i32_i16", Unary, keeping_scc([](i16 a, i32) { return a; }));
    add<u32>("s_pack_ll_b32_b16", Binary, keeping_scc([](u16 a, u32 b) { return a | b << 16; }));
    add<u32>("s_pack_lh_b32_b16", Binary,
             keeping_scc([](u16 a, u32 b) { return a | (b & ~0xffffu); }));
    add<u32>("s_pack_hl_b32_b16", Binary,
             keeping_scc([](u32 a, u32 b) { return a >> 16 | b << 16; }));
    add<u32>("s_pack_hh_b32_b16", Binary,
             keeping_scc([](u32 a, u32 b) { return a >> 16 | (b & ~0xffffu); }));
    add<i32>("s_movk_i32", ShortUnary, keeping_scc([](i32 a, i32) { return a; }));
    add<i32>("s_cmovk_i32", ShortUnary, [](i32 a, i32 d, bool& scc) { return scc ? a : d; });
    add<i32>("s_addk_i32", ShortUnary, add_signed);
    add<i32>("s_mulk_i32", ShortUnary, multiply);
  }

  template <class U, class I>
  void add_bitwise(Text bits) {
    static constexpr u32 kLast = kBitsIn<U> - 1;
    add_logic<U>("and", bits, std::bit_and<>());
    add_logic<U>("or", bits, std::bit_or<>());
    add_logic<U>("xor", bits, std::bit_xor<>());
    add_logic<U>("nand", bits, [](U a, U b) { return ~(a & b); });
    add_logic<U>("nor", bits, [](U a, U b) { return ~(a | b); });
    add_logic<U>("xnor", bits, [](U a, U b) { return ~(a ^ b); });
    add_logic<U>("andn1", bits, [](U a, U b) { return ~a & b; });
    add_logic<U>("andn2", bits, [](U a, U b) { return a & ~b; });
    add_logic<U>("orn1", bits, [](U a, U b) { return ~a | b; });
    add_logic<U>("orn2", bits, [](U a, U b) { return a | ~b; });

    const auto select = [](U a, U b, bool& scc) { return scc ? a : b; };
    const auto field =
        testing([](auto a, u32 b) { return extract_field(a, b & kLast, b >> 16 & 127); });
    const auto shift_right = testing([](auto a, u32 b) { return a >> (b & kLast); });
    const auto leading = keeping_scc([](auto a, auto) { return leading_bits(a); });
    add<U>({"s_mov_b", bits}, Unary, keeping_scc([](U a, U) { return a; }));
    add<U>({"s_cmov_b", bits}, Unary, select);
    add<U>({"s_cselect_b", bits}, Binary, select);
    add<U>({"s_not_b", bits}, Unary, testing([](U a, U) { return ~a; }));
    add<U>({"s_lshl_b", bits}, Binary, testing([](U a, U b) { return a << (b & kLast); }));
    add<U>({"s_lshr_b", bits}, Binary, shift_right);
    add<I>({"s_ashr_i", bits}, Binary, shift_right);
    add<U>({"s_bfe_u", bits}, Binary, field);
    add<I>({"s_bfe_i", bits}, Binary, field);
    add<U>({"s_bfm_b", bits}, Binary,
           keeping_scc([](u32 a, u32 b) { return field_mask<U>(a, b); }));
    add<U>({"s_brev_b", bits}, Unary, keeping_scc([](U a, U) { return reverse_bits(a); }));
    add<U>({"s_bcnt0_i32_b", bits}, Unary, testing([](U a, U) { return std::popcount(~a); }));
    add<U>({"s_bcnt1_i32_b", bits}, Unary, testing([](U a, U) { return std::popcount(a); }));
    add<U>({"s_ff0_i32_b", bits}, Unary, keeping_scc([](U a, U) { return lowest_one(~a); }));
    add<U>({"s_ff1_i32_b", bits}, Unary, keeping_scc([](U a, U) { return lowest_one(a); }));
    add<U>({"s_flbit_i32_b", bits}, Unary, leading);
    add<I>(sizeof(I) == 8 ? "s_flbit_i32_i64" : "s_flbit_i32", Unary, leading);
    add<U>({"s_bitset0_b", bits}, Unary,
           keeping_scc([](U a, U d) { return d & ~(U{1} << (a & kLast)); }));
    add<U>({"s_bitset1_b", bits}, Unary,
           keeping_scc([](U a, U d) { return d | U{1} << (a & kLast); }));
    add<U>({"s_bitcmp0_b", bits}, Compare, testing([](U a, U b) { return ~a >> (b & kLast) & 1; }));
    add<U>({"s_bitcmp1_b", bits}, Compare, testing([](U a, U b) { return a >> (b & kLast) & 1; }));
  }

  std::unordered_map<std::string, ScalarOp> ops_;
};

void execute_scalar(Wave& wave, const Instruction& instruction) {
  const u64 result = instruction.scalar(wave.uniform(instruction.src[0]),
                                        wave.uniform(instruction.src[1]), wave.scc);
  if (instruction.dst) wave.set_scalar(instruction.dst, result);
}

template <Form Kind>
void execute_on_exec(Wave& wave, const Instruction& instruction) {
  const u64 before = wave.exec();
  const u64 after = instruction.scalar(wave.uniform(instruction.src[0]), before, wave.scc);
  if (instruction.dst) wave.set_scalar(instruction.dst, Kind == SaveExec ? before : after);
  wave.set_mask(kExec, after);
}

}  // namespace

bool decode_scalar_alu(Statement& statement, Instruction& instruction) {
  static const ScalarOps ops;
  const ScalarOp* op = ops.find(statement.name);
  if (!op) return false;
  statement.expect_operands(op->form == Binary ? 3 : 2);
  instruction.scalar = op->function;
  instruction.execute = op->form == SaveExec    ? execute_on_exec<SaveExec>
                        : op->form == WriteExec ? execute_on_exec<WriteExec>
                                                : execute_scalar;
  Operand second = statement.uniform(1, op->type);
  if ((op->form == ShortUnary || op->form == ShortCompare) && op->type == Type::I32) {
    second.constant = static_cast<i16>(second.constant);
  }
  if (op->form == Compare || op->form == ShortCompare) {
    instruction.src[0] = statement.uniform(0, op->type);
    instruction.src[1] = second;
  } else {
    instruction.dst = statement.scalar_result(0);
    instruction.src[0] = second;
    instruction.src[1] = op->form == Binary ? statement.uniform(2, op->type) : instruction.dst;
  }
  return true;
}

}  // namespace ckconv::sim
