// The ops as the runtime sees them: one custom op for each op type, element type and provider.
#pragma once

#include <climits>
#include <string>

#include "ort/abi.h"

namespace ckconv::ort {

constexpr const char* kDomain = "ai.ckconv";
constexpr const char* kDeviceEntry = "ckconv.device";
constexpr const char* kPackEntry = "ckconv.pack";

// Lives as long as the process. A runtime that has the ROCm provider shows a kernel no config
// entries, so each pack for that provider has a domain of its own.
OrtCustomOpDomain* custom_op_domain(bool for_gpu, const std::string& rocm_pack,
                                    int last_alias = INT_MAX);

// Does nothing where `options` has the ops already.
void register_custom_ops(OrtSessionOptions* options);

}  // namespace ckconv::ort
