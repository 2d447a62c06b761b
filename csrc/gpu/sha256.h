// SHA-256, as in FIPS 180-4. The library links nothing that has it.
#pragma once

#include <string>
#include <string_view>

namespace ckconv::gpu {

// 64 hexadecimal digits, in lower case.
std::string sha256(std::string_view message);

}  // namespace ckconv::gpu
