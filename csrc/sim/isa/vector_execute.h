// Runs a vector ALU instruction: reads the sources, calls its lane function, writes the results.
#pragma once

#include "sim/isa/instruction.h"

namespace ckconv::sim {

Execute vector_executor();
Execute packed_executor();

}  // namespace ckconv::sim
