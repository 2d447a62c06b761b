// A kernel pack, opened for one device.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "gpu/device.h"
#include "gpu/manifest.h"
#include "gpu/scratch.h"

namespace ckconv::gpu {

struct LoadedKernel {
  const KernelRecord* record;
  Function function;
};

// Whatever it throws names the pack.
class Pack {
 public:
  // Nodes and sessions share a pack for as long as its manifest stays the same.
  static std::shared_ptr<Pack> open(Device& device, const std::string& folder);

  Pack(Device& device, std::string folder, std::string manifest_text);
  ~Pack();

  Device& device() const { return device_; }
  Scratch& scratch() { return scratch_; }
  const std::vector<VariantRecord>& variants(const std::string& signature) const;
  // Loads the kernel's file when first asked.
  LoadedKernel kernel(const std::string& id);

  [[noreturn]] void refuse(const std::string& fault) const;

 private:
  Device& device_;
  const std::string folder_;
  const std::string manifest_text_;
  Manifest manifest_;
  Scratch scratch_{device_};

  struct LoadedFile {
    std::string image;  // HIP may read it again after loading.
    Module module = nullptr;
  };
  std::mutex mutex_;
  std::map<std::string, LoadedFile> files_;  // By kernel id.
};

}  // namespace ckconv::gpu
