// Decodes vector ALU instructions in all their encodings: plain, VOP3, packed, dual, SDWA and DPP.
// The scalar unit's floating point is here too, as it has the same operations.
#include <algorithm>

#include "sim/isa/dpp.h"
#include "sim/isa/families.h"
#include "sim/isa/vector_execute.h"
#include "sim/isa/vector_ops.h"

namespace ckconv::sim {
namespace {

const VectorOps& vector_ops() {
  static const VectorOps table = [] {
    VectorOps ops;
    add_integer_ops(ops);
    add_byte_ops(ops);
    add_float_ops(ops);
    add_fp8_ops(ops);
    add_conversions(ops);
    add_comparisons(ops);
    return ops;
  }();
  return table;
}

void select_half(Operand& operand, bool high) {
  operand.shift = high ? 16 : 0;
  operand.width = 16;
}

void take_sdwa_field(Statement& statement, std::string_view name, Operand& operand) {
  std::string_view field = statement.take(name).value_or("DWORD");
  if (field == "DWORD") return;
  operand.width = consume_prefix(field, "BYTE_") ? 8 : 16;
  consume_prefix(field, "WORD_");
  operand.shift = operand.width * parse_integer(field);
}

void take_sdwa(Statement& statement, Instruction& instruction) {
  take_sdwa_field(statement, "src0_sel", instruction.src[0]);
  take_sdwa_field(statement, "src1_sel", instruction.src[1]);
  take_sdwa_field(statement, "dst_sel", instruction.dst);
  const auto unused = statement.take("dst_unused");
  instruction.dst.sign_extend = unused == "UNUSED_SEXT";
  instruction.dst.keep_rest = unused == "UNUSED_PRESERVE";
}

void take_clamp(Statement& statement, const VectorOp& op, VectorDetail& detail) {
  if (op.result == Type::F16 || op.result == Type::F32 || op.result == Type::F64) {
    detail.clamp = statement.take_flag("clamp");
  } else if (op.saturating && statement.take_flag("clamp")) {
    detail.function = op.saturating;
  }
}

u8 take_immediate(Statement& statement, const VectorOp& op) {
  if (op.traits & VectorOp::kTakesTruthTable) return statement.take_number("bitop3", 0);
  if (!(op.traits & VectorOp::kTakesSigns)) return op.immediate;
  const u32 are_signed = statement.take_list("neg_lo", 0);
  if (are_signed > 3) throw Unsupported{"neg_lo on integer sums"};
  return are_signed;
}

// Half of a packed source: 16 bits of a register, or one register of a pair.
Operand packed_half(const Statement& statement, size_t index, Type type, bool high, bool negate) {
  Operand operand = statement.source(index, type);
  operand.negate = operand.negate != negate;
  if (is_16_bit(type)) {
    select_half(operand, high);
  } else if (high) {
    // An inline integer fills 64 bits, and an inline float only the low 32.
    const bool negative_integer =
        static_cast<i32>(operand.constant) >= -16 && operand.constant >> 31;
    operand.constant = negative_integer ? 0xffffffff : 0;
    operand.reg += operand.dwords - 1;
  }
  operand.dwords = 1;
  return operand;
}

void decode_packed_sources(Statement& statement, const VectorOp& op, Instruction& instruction) {
  const u32 high[2] = {statement.take_list("op_sel", 0), statement.take_list("op_sel_hi", 7)};
  if (statement.mnemonic == "v_pk_mov_b32") {  // each half has a source of its own
    statement.expect_operands(3);
    instruction.src[0] = packed_half(statement, 1, Type::U32, high[0] & 1, false);
    instruction.src[3] = packed_half(statement, 2, Type::U32, high[0] & 2, false);
    return;
  }
  statement.expect_operands(1 + op.source_count);
  u32 negate[2] = {};
  if (op.result == Type::F16 || op.result == Type::F32) {
    negate[0] = statement.take_list("neg_lo", 0);
    negate[1] = statement.take_list("neg_hi", 0);
  }
  for (int half = 0; half < 2; ++half) {
    for (int i = 0; i < op.source_count; ++i) {
      instruction.src[3 * half + i] =
          packed_half(statement, 1 + i, op.sources[i], high[half] >> i & 1, negate[half] >> i & 1);
    }
  }
}

// Which operands are high halves: a bit for each source, and then one for the result.
struct HighHalves {
  u32 sources;
  bool result;
};

bool is_rdna_vop3(const Statement& statement) {
  return statement.target.is_rdna() && statement.first_word >> 26 == 0b110101;
}

// The two lowest bits of op_sel number the byte. RDNA has them in the other order.
void take_source_byte(Statement& statement, Operand& source) {
  u32 byte = statement.take_list("op_sel", 0);
  if (is_rdna_vop3(statement)) {
    statement.take("byte_sel");
    byte = (statement.first_word >> 10 & 2) | (statement.first_word >> 12 & 1);
  }
  if (byte > 3) throw Unsupported{"op_sel on a 32-bit result"};
  if (!byte) return;
  source.shift = 8 * byte;
  source.width = 8;
}

HighHalves take_op_sel(Statement& statement, const VectorOp& op) {
  if (op.traits & VectorOp::kSelectsByte) return {};
  if (is_rdna_vop3(statement)) {
    if (op.traits & VectorOp::kFlagResult) return {};
    // From the encoding, as some versions of LLVM leave these bits out of the text.
    statement.take("op_sel");
    const u32 bits = statement.first_word >> 11 & 15;
    return {op.traits & VectorOp::kAccumulates ? (bits & 3) | (bits >> 3) << 2 : bits & 7,
            bits > 7};
  }
  const bool selects = op.traits & (VectorOp::kSelectsHalves | VectorOp::kMixed);
  const u32 bits = selects ? statement.take_list("op_sel", 0) : 0;
  return {bits, bits >> op.source_count != 0};
}

void decode_sources(Statement& statement, const VectorOp& op, Instruction& instruction) {
  const size_t first = op.traits & VectorOp::kFlagResult ? 2 : 1;
  statement.expect_operands(first + op.source_count);
  const HighHalves high = take_op_sel(statement, op);
  const u32 mixed_in = op.traits & VectorOp::kMixed ? statement.take_list("op_sel_hi", 0) : 0;
  for (int i = 0; i < op.source_count; ++i) {
    Operand& source = instruction.src[i];
    source = statement.source(first + i, mixed_in >> i & 1 ? Type::F16 : op.sources[i]);
    source.flushes = source.type == Type::F16 && op.traits & VectorOp::kFlushesHalves;
    if (!(high.sources >> i & 1) || source.shift) continue;
    if (!is_16_bit(source.type)) throw Unsupported{"op_sel on a 32-bit source"};
    select_half(source, true);
  }
  if (op.traits & VectorOp::kSelectsByte) take_source_byte(statement, instruction.src[0]);
  Operand& dst = instruction.dst;
  const bool high_result = high.result || dst.shift || op.traits & VectorOp::kHighHalf;
  // On RDNA, every 16-bit result leaves the other half of a vector register as it is.
  const bool is_half = statement.target.is_rdna() && is_16_bit(dst.type);
  if (statement.name.ends_with("_sdwa")) return;  // which says itself what is kept
  if (dst.place == Place::Vector && (is_half || op.traits & VectorOp::kKeepsOtherHalf)) {
    select_half(dst, high_result);
    dst.keep_rest = true;
  } else if (high_result) {
    throw Unsupported{"op_sel on a 32-bit result"};
  }
}

// RDNA widens an inline constant to a pair of 16-bit floats in a way of its own for each of these.
void refuse_inline_pairs(const Statement& statement, const VectorOp& op) {
  const bool reads_pairs = op.sources[0] == Type::RawF16x2 || op.sources[0] == Type::RawBf16x2 ||
                           statement.name == "v_pk_fmac_f16";
  if (!statement.target.is_rdna() || !reads_pairs) return;
  for (const size_t i : {1, 2}) {
    const Operand source = statement.source(i, op.sources[0]);
    if (source.place == Place::Constant && source.constant &&
        !statement.operands[i].starts_with("0x")) {
      throw Unsupported{"an inline constant for a pair of 16-bit floats"};
    }
  }
}

// Writes out the operands that the text leaves unsaid.
void add_implied_operands(Statement& statement, const VectorOp& op) {
  std::vector<std::string_view>& operands = statement.operands;
  const bool is_rdna = statement.target.is_rdna();
  if (is_rdna && op.traits & VectorOp::kWritesExec) operands.insert(operands.begin(), "exec_lo");
  if (op.traits & VectorOp::kAccumulates) operands.push_back(operands.at(0));
  if (op.traits & VectorOp::kReadsVcc) operands.push_back(is_rdna ? "vcc_lo" : "vcc");
}

void note_conversion(Operand& operand) {
  operand.converted = operand.converted || is_16_bit(operand.type) || operand.width < 32 ||
                      operand.absolute || operand.negate;
}

enum class Unit { Vector, Scalar };

void decode_operation(Statement& statement, const VectorOp& op, Unit unit,
                      Instruction& instruction) {
  add_implied_operands(statement, op);
  refuse_inline_pairs(statement, op);
  const bool to_scalar = unit == Unit::Scalar || op.result == Type::Mask;
  instruction.dst = to_scalar ? statement.scalar_result(0) : statement.vector_result(0);
  instruction.dst.type = op.result;
  if (op.traits & VectorOp::kFlagResult) instruction.flag_dst = statement.scalar_result(1);

  VectorDetail detail{};
  detail.function = op.function;
  detail.sources = op.source_count;
  detail.writes_exec = op.traits & VectorOp::kWritesExec;
  detail.immediate = take_immediate(statement, op);
  take_clamp(statement, op, detail);
  if (op.traits & VectorOp::kPacked) {
    decode_packed_sources(statement, op, instruction);
    instruction.execute = packed_executor();
  } else {
    decode_sources(statement, op, instruction);
    if (statement.name.ends_with("_sdwa")) take_sdwa(statement, instruction);
    // RDNA's comparisons have no suffix to show it.
    if (statement.has("row_mask") || statement.has("dpp8")) detail.dpp = take_dpp(statement);
    instruction.execute = unit == Unit::Scalar ? uniform_executor() : vector_executor();
  }
  instruction.vector = detail;
  instruction.dst.converted = detail.clamp;
  note_conversion(instruction.dst);
  for (Operand& source : instruction.src) note_conversion(source);
}

// `name` lacks the prefix that says which unit runs the operation.
const VectorOp* find_operation(std::string_view name, const Target& target) {
  for (const char* encoding : {"_sdwa", "_dpp", "_e32", "_e64"}) consume_suffix(name, encoding);
  const std::string key = "v_" + std::string(name);
  const VectorOp* own = target.has_fnuz() ? vector_ops().find(key + kFnuzSuffix) : nullptr;
  return own ? own : vector_ops().find(key);
}

bool decode_dual(Statement& statement, Instruction& instruction) {
  Statement second(statement.second_operation, statement.address, statement.first_word,
                   statement.target);
  instruction.dual = {};
  for (int i = 0; Statement* half : {&statement, &second}) {
    std::string_view name = half->name;
    const VectorOp* op =
        consume_prefix(name, "v_dual_") ? find_operation(name, half->target) : nullptr;
    if (!op) return false;
    if (name == "cndmask_b32") half->operands.push_back("vcc_lo");
    Instruction single;
    decode_operation(*half, *op, Unit::Vector, single);
    half->expect_no_modifiers();
    (i ? instruction.second_dst : instruction.dst) = single.dst;
    std::copy_n(single.src, 3, instruction.src + 3 * i);
    instruction.dual.functions[i] = single.vector.function;
    instruction.dual.sources[i++] = single.vector.sources;
  }
  instruction.execute = dual_executor();
  return true;
}

bool decode_scalar_float(Statement& statement, std::string_view name, Instruction& instruction) {
  const bool of_high_half = name == "cvt_hi_f32_f16";
  const VectorOp* op = find_operation(of_high_half ? "cvt_f32_f16" : name, statement.target);
  if (!op) return false;
  if (op->result == Type::Mask) statement.operands.insert(statement.operands.begin(), "null");
  decode_operation(statement, *op, Unit::Scalar, instruction);
  if (of_high_half) select_half(instruction.src[0], true);
  return true;
}

}  // namespace

bool decode_vector_alu(Statement& statement, Instruction& instruction) {
  if (!statement.second_operation.empty()) return decode_dual(statement, instruction);
  std::string_view name = statement.name;
  if (consume_prefix(name, "v_s_") || consume_prefix(name, "s_")) {
    const bool is_float = name.find("_f32") != name.npos || name.find("_f16") != name.npos;
    return is_float && decode_scalar_float(statement, name, instruction);
  }
  const VectorOp* op =
      consume_prefix(name, "v_") ? find_operation(name, statement.target) : nullptr;
  if (op) decode_operation(statement, *op, Unit::Vector, instruction);
  return op != nullptr;
}

}  // namespace ckconv::sim
