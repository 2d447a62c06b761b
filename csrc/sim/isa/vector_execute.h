// Runs a vector ALU instruction: reads the sources, calls its lane function, writes the results.
#pragma once

#include "sim/isa/instruction.h"

namespace ckconv::sim {

Execute vector_executor();
Execute packed_executor();
Execute dual_executor();
// For scalar sources. The result goes to a scalar register or, if it is a truth, to SCC.
Execute uniform_executor();

}  // namespace ckconv::sim
