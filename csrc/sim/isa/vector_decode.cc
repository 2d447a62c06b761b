// Decodes vector ALU instructions in all their encodings: plain, VOP3, packed, SDWA and DPP.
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
    add_float_ops(ops);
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

void decode_sources(Statement& statement, const VectorOp& op, Instruction& instruction) {
  const size_t first = op.traits & VectorOp::kFlagResult ? 2 : 1;
  statement.expect_operands(first + op.source_count);
  const bool selects = op.traits & (VectorOp::kSelectsHalves | VectorOp::kMixed);
  const u32 high = selects ? statement.take_list("op_sel", 0) : 0;
  const u32 mixed_in = op.traits & VectorOp::kMixed ? statement.take_list("op_sel_hi", 0) : 0;
  for (int i = 0; i < op.source_count; ++i) {
    Operand& source = instruction.src[i];
    source = statement.source(first + i, mixed_in >> i & 1 ? Type::F16 : op.sources[i]);
    if (!(high >> i & 1)) continue;
    if (!is_16_bit(source.type)) throw Unsupported{"op_sel on a 32-bit source"};
    select_half(source, true);
  }
  const bool high_result = high >> op.source_count || op.traits & VectorOp::kHighHalf;
  if (op.traits & VectorOp::kKeepsOtherHalf) {
    select_half(instruction.dst, high_result);
    instruction.dst.keep_rest = true;
  } else if (high_result) {
    throw Unsupported{"op_sel on a 32-bit result"};
  }
}

void note_conversion(Operand& operand) {
  operand.converted = operand.converted || is_16_bit(operand.type) || operand.width < 32 ||
                      operand.absolute || operand.negate;
}

}  // namespace

bool decode_vector_alu(Statement& statement, Instruction& instruction) {
  std::string_view name = statement.mnemonic;
  const bool sdwa = consume_suffix(name, "_sdwa"), dpp = consume_suffix(name, "_dpp");
  if (!consume_suffix(name, "_e32")) consume_suffix(name, "_e64");
  const VectorOp* op = name.starts_with("v_") ? vector_ops().find(name) : nullptr;
  if (!op) return false;

  instruction.dst = op->result == Type::Mask ? statement.scalar(0) : statement.vector(0);
  instruction.dst.type = op->result;
  if (op->traits & VectorOp::kFlagResult) instruction.flag_dst = statement.scalar(1);
  if (op->traits & VectorOp::kAccumulates) statement.operands.push_back(statement.operands[0]);
  if (op->traits & VectorOp::kReadsVcc) statement.operands.push_back("vcc");

  VectorDetail detail{};
  detail.function = op->function;
  detail.sources = op->source_count;
  detail.writes_exec = op->traits & VectorOp::kWritesExec;
  detail.immediate =
      op->traits & VectorOp::kTakesTruthTable ? statement.take_number("bitop3", 0) : op->immediate;
  take_clamp(statement, *op, detail);
  if (op->traits & VectorOp::kPacked) {
    decode_packed_sources(statement, *op, instruction);
    instruction.execute = packed_executor();
  } else {
    decode_sources(statement, *op, instruction);
    if (sdwa) take_sdwa(statement, instruction);
    if (dpp) detail.dpp = take_dpp(statement);
    instruction.execute = vector_executor();
  }
  instruction.vector = detail;
  instruction.dst.converted = detail.clamp;
  note_conversion(instruction.dst);
  for (Operand& source : instruction.src) note_conversion(source);
  return true;
}

}  // namespace ckconv::sim
