// Finds and runs llvm-objdump.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "sim/targets.h"

namespace ckconv::sim {

// Keeps its recent listings, as a process loads the same kernels for one model after another.
class Disassembler {
 public:
  // An empty path stands for CKCONV_OBJDUMP, or else the newest one that is found.
  void use(std::string objdump) { objdump_ = std::move(objdump); }

  std::string listing(std::string_view code_object, const Target& target);

 private:
  std::string objdump_;
  std::unordered_map<std::string, std::string> listings_;
  size_t kept_bytes_ = 0;
};

}  // namespace ckconv::sim
