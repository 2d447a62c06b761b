// RDNA renamed many instructions and left their meaning. The decoders know each by one name.
#pragma once

#include <string>
#include <string_view>

namespace ckconv::sim {

// An RDNA mnemonic as CDNA spells it, or would if it had the instruction.
std::string cdna_spelling(std::string_view mnemonic);

}  // namespace ckconv::sim
