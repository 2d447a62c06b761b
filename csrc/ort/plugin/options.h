// What the plugin provider reads from a session's options.
#pragma once

#include <optional>
#include <string>

#include "gpu/driver_abi.h"
#include "ort/plugin/abi.h"

namespace ckconv::ort {

struct PluginOptions {
  // Throws for a bad entry, and for any provider option.
  explicit PluginOptions(const OrtSessionOptions* options);

  std::string pack_folder;
  std::optional<std::string> device;
  std::optional<gpu::Stream> callers_stream;
  bool allows_replay;
};

}  // namespace ckconv::ort
