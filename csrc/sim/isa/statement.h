// One line of disassembly, split into its mnemonic, operands and modifiers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/isa/instruction.h"
#include "sim/targets.h"

namespace ckconv::sim {

// Why an instruction cannot be run. It is reported when a wave reaches the instruction.
struct Unsupported {
  std::string reason;
};

bool consume_prefix(std::string_view& text, std::string_view prefix);
bool consume_suffix(std::string_view& text, std::string_view suffix);
i64 parse_integer(std::string_view text);

// A decoder takes each modifier that it understands; any that is left makes the instruction
// unsupported, so that none is ever ignored.
class Statement {
 public:
  Statement(std::string_view text, u64 at, u32 encoding, const Target& gpu);

  const Target& target;
  std::string_view mnemonic;
  std::string name;  // the mnemonic, as CDNA spells it
  std::vector<std::string_view> operands;
  u64 address;
  u32 first_word;
  std::string_view second_operation;  // of a dual instruction

  void expect_operands(size_t count) const;
  // `type` gives a constant its bits.
  Operand source(size_t index, Type type) const;
  // As `source`, but a whole register or a constant, without negation and the like.
  Operand plain(size_t index, Type type) const;
  // As `plain`, in a place that is checked.
  Operand vector(size_t index) const;
  Operand scalar(size_t index) const;
  Operand uniform(size_t index, Type type) const;
  // A vector register, or half of one.
  Operand vector_result(size_t index) const;
  // Scalar registers, or no place where the result is dropped.
  Operand scalar_result(size_t index) const;

  bool has(std::string_view key) const;
  std::optional<std::string_view> take(std::string_view key);
  bool take_flag(std::string_view key) { return take(key).has_value(); }
  i64 take_number(std::string_view key, i64 otherwise);
  // Packs a list such as [0,1,1], with its first item lowest.
  u32 take_list(std::string_view key, u32 otherwise, int bits_per_item = 1);
  // Takes the operands of an instruction that only orders or times things.
  void take_all() { modifiers_.clear(); }
  void expect_no_modifiers() const;

 private:
  std::vector<std::string_view> modifiers_;
};

}  // namespace ckconv::sim
