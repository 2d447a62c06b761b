#include "gpu/library.h"

#include <mutex>

#include "core/rocm.h"

namespace ckconv::gpu {
namespace {

// The first HIP with our calls, and a bound on the versions that the linker is asked for.
constexpr int kOldestHip = 6, kNewestHip = 16;

std::mutex preference_mutex;
std::string preferred_hip;

std::vector<std::string> hip_candidates() {
  std::vector<std::string> paths, folders{""};
  if (const std::lock_guard lock(preference_mutex); !preferred_hip.empty()) {
    paths.push_back(preferred_hip);
  }
  for (const std::string& rocm : rocm_folders()) folders.push_back(rocm + "/lib/");
  for (const std::string& folder : folders) {
    for (int version = kNewestHip; version >= kOldestHip; --version) {
      paths.push_back(folder + "libamdhip64.so." + std::to_string(version));
    }
  }
  // Last, since a distribution's link of this name may lead to HIP 5.
  for (const std::string& folder : folders) paths.push_back(folder + "libamdhip64.so");
  return paths;
}

}  // namespace

Library::Library(const std::vector<std::string>& candidates, const std::string& absent) {
  std::string reason;
  for (const int only_if_loaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& path : candidates) {
      handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | only_if_loaded);
      if (handle_ != nullptr) {
        path_ = path;
        return;
      }
      // A library that is there but lacks a dependency says more than one that is absent.
      const char* error = dlerror();
      if (!only_if_loaded && error != nullptr && reason.empty() &&
          !std::string(error).starts_with(path + ": cannot open")) {
        reason = path + " does not load: " + error;
      }
    }
  }
  throw std::runtime_error(reason.empty() ? absent : reason);
}

void prefer_hip(const std::string& path) {
  const std::lock_guard lock(preference_mutex);
  preferred_hip = path;
}

Library hip_library() {
  return {hip_candidates(),
          "libamdhip64 was not found: install ROCm 6.4 or later, or set ROCM_PATH to its folder"};
}

Library cuda_library() {
  return {{"libcuda.so.1"}, "NVIDIA's driver, libcuda.so.1, was not found"};
}

Library simulator_library() {
  Dl_info ours{};
  dladdr(reinterpret_cast<void*>(&simulator_library), &ours);
  const std::string beside = ours.dli_fname;
  const std::string path = beside.substr(0, beside.rfind('/') + 1) + "libckconv_sim.so";
  return {{path}, path + " was not found"};
}

}  // namespace ckconv::gpu
