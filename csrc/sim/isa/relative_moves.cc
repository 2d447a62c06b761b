// Moves from and to a register whose number M0 is added to.
#include "sim/isa/families.h"
#include "sim/isa/lanes.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

Operand moved_by_m0(const Wave& wave, Operand operand) {
  const u64 first = u64{operand.reg} + wave.sgprs[kM0];
  if (first + operand.dwords > (operand.place == Place::Vector ? kFirstAccumulator : kVcc)) {
    throw Error(Status::IllegalAddress, "the register index is out of range");
  }
  operand.reg = first;
  return operand;
}

template <bool OfSource, bool OfResult>
void move_relative(Wave& wave, const Instruction& instruction) {
  const Operand from = OfSource ? moved_by_m0(wave, instruction.src[0]) : instruction.src[0];
  const Operand to = OfResult ? moved_by_m0(wave, instruction.dst) : instruction.dst;
  if (to.place == Place::Scalar) return wave.set_scalar(to, wave.uniform(from));
  u32 values[kLanes];
  if (from.place == Place::Vector) {
    write_row(values, wave.row(from.reg), wave.lanes.all());
  } else {
    fill_row(values, wave.uniform(from), wave.lanes);
  }
  write_row(wave.row(to.reg), values, wave.exec());
}

}  // namespace

bool decode_relative_move(Statement& statement, Instruction& instruction) {
  std::string_view name = statement.mnemonic;
  const bool is_vector = consume_prefix(name, "v_movrel");
  if (!is_vector && !consume_prefix(name, "s_movrel")) return false;
  if (!consume_suffix(name, "_e32")) consume_suffix(name, "_e64");
  const bool of_source = consume_prefix(name, "s"), of_result = consume_prefix(name, "d");
  if (name != "_b32" && name != "_b64") return false;

  statement.expect_operands(2);
  instruction.dst = is_vector ? statement.vector(0) : statement.scalar(0);
  instruction.src[0] = statement.plain(1, name == "_b64" ? Type::U64 : Type::U32);
  instruction.src[1] = {.reg = kM0, .place = Place::Scalar};
  instruction.execute = !of_result  ? move_relative<true, false>
                        : of_source ? move_relative<true, true>
                                    : move_relative<false, true>;
  return true;
}

}  // namespace ckconv::sim
