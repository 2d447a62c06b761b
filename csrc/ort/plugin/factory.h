// Lists GPUs to the runtime, and makes the plugin provider for a session.
#pragma once

#include <string_view>
#include <vector>

#include "ort/plugin/abi.h"

namespace ckconv::ort {

// The drivers' factories, alive as long as the process. A registration name that ends in
// ".hip", ".cuda" or ".sim" picks that driver; any other gets the real GPUs that are present.
std::vector<EpFactory*> plugin_factories(const ApiBase& base, std::string_view registration_name);

}  // namespace ckconv::ort
