// Runs a node from a kernel pack, under the ROCm provider or our own.
#pragma once

#include <memory>
#include <string>

#include "gpu/device.h"
#include "ort/kernel.h"

namespace ckconv::ort {

// The work goes to the stream that the provider gives each run.
std::unique_ptr<Executor> make_gpu_executor(const Node& node, gpu::Device& device,
                                            const std::string& pack_folder);

std::unique_ptr<Executor> make_rocm_executor(const Node& node, const std::string& pack_folder);

}  // namespace ckconv::ort
