// Finds and runs llvm-objdump.
#pragma once

#include <string>
#include <string_view>

namespace ckconv::sim {

// An empty `objdump` stands for CKCONV_OBJDUMP, or else the newest one that is found.
std::string disassemble(std::string_view code_object, const char* arch, std::string objdump);

}  // namespace ckconv::sim
