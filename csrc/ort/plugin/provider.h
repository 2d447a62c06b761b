// The plugin provider of one session. It takes our nodes, which then run as custom ops.
#pragma once

#include "ort/kernel.h"
#include "ort/plugin/device.h"
#include "ort/plugin/options.h"

namespace ckconv::ort {

constexpr const char* kPluginProvider = "CkConvExecutionProvider";

class PluginProvider : public SyncingEp {
 public:
  PluginProvider(PluginDevice& device, PluginOptions options, const OrtLogger* logger);
  ~PluginProvider() { stream_.close(); }

  static std::unique_ptr<Executor> make_executor(const Node& node);
  static const PluginProvider& of(const OrtKernelInfo* info);

  const PluginDevice& device() const { return device_; }
  const PluginStream& stream() const { return stream_; }

 private:
  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const;

  PluginDevice& device_;
  PluginOptions options_;
  PluginStream& stream_;
  const OrtLogger* logger_;
};

}  // namespace ckconv::ort
