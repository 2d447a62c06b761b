// Finds and loads the drivers' shared libraries.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace ckconv::gpu {

// A library that is never closed: drivers keep threads and exit handlers.
class Library {
 public:
  // Prefers one that the process has loaded, whose streams and memory the host may hand us.
  // `absent` is the error where no candidate exists.
  Library(const std::vector<std::string>& candidates, const std::string& absent);

  template <class Pointer>
  bool find(const char* name, Pointer& function) const {
    function = reinterpret_cast<Pointer>(dlsym(handle_, name));
    return function != nullptr;
  }

  template <class Pointer>
  void require(const char* name, Pointer& function) const {
    if (!find(name, function)) throw std::runtime_error(path_ + " is too old: it lacks " + name);
  }

 private:
  void* handle_ = nullptr;
  std::string path_;
};

// Names a libamdhip64 that the host would load later, and so goes before the system's.
void prefer_hip(const std::string& path);

Library hip_library();
Library cuda_library();
Library simulator_library();

}  // namespace ckconv::gpu
