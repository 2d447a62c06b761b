// The standard ops that the plugin provider runs: the two copies, and Shape.
#pragma once

#include "ort/plugin/abi.h"

namespace ckconv::ort {

// Lives as long as the process.
const OrtKernelRegistry* standard_kernels();

}  // namespace ckconv::ort
