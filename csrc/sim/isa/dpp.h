// Data-parallel primitives: a vector instruction's first source, read from other lanes.
#pragma once

#include "sim/isa/statement.h"
#include "sim/isa/wave.h"

namespace ckconv::sim {

Dpp take_dpp(Statement& statement);

// Fills `rows`, and returns the lanes that the instruction writes.
[[gnu::noinline]] u64 read_with_dpp(Wave& wave, const Operand& operand, Dpp dpp, u32* rows);

}  // namespace ckconv::sim
