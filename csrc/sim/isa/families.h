// One decoder for each family of instructions. It returns false for a mnemonic that it lacks.
#pragma once

#include "sim/isa/instruction.h"
#include "sim/isa/statement.h"

namespace ckconv::sim {

bool decode_control(Statement& statement, Instruction& instruction);
bool decode_scalar_alu(Statement& statement, Instruction& instruction);
bool decode_vector_alu(Statement& statement, Instruction& instruction);
bool decode_cross_lane(Statement& statement, Instruction& instruction);
bool decode_matrix(Statement& statement, Instruction& instruction);
bool decode_wmma(Statement& statement, Instruction& instruction);
bool decode_relative_move(Statement& statement, Instruction& instruction);
bool decode_lds(Statement& statement, Instruction& instruction);
bool decode_scalar_memory(Statement& statement, Instruction& instruction);
bool decode_vector_memory(Statement& statement, Instruction& instruction);

}  // namespace ckconv::sim
