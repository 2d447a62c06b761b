// The plugin provider of one session. It takes our nodes, which then run as custom ops.
#pragma once

#include <string>

#include "ort/kernel.h"
#include "ort/plugin_device.h"

namespace ckconv::ort {

constexpr const char* kPluginProvider = "CkConvExecutionProvider";

class PluginProvider : public Ep {
 public:
  PluginProvider(PluginDevice& device, const OrtSessionOptions* options);
  ~PluginProvider() { stream_.close(); }

  static std::unique_ptr<Executor> make_executor(const Node& node);
  static const PluginProvider& of(const OrtKernelInfo* info);

  const PluginDevice& device() const { return device_; }
  const PluginStream& stream() const { return stream_; }

 private:
  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const;

  PluginDevice& device_;
  PluginStream& stream_;
  std::string pack_folder_;
  bool replays_;
  bool takes_nodes_;
};

}  // namespace ckconv::ort
