// Reads the part of MessagePack that code object metadata uses.
#pragma once

#include <string_view>
#include <vector>

#include "sim/numeric.h"

namespace ckconv::sim {

struct Packed {
  u64 number = 0;
  std::string_view text;
  std::vector<Packed> items;  // an array's elements, or a map's keys and values in turn

  // A map's value; an empty one where the key is absent.
  const Packed& operator[](std::string_view key) const;
};

// The result points into `bytes`.
Packed unpack(std::string_view bytes);

}  // namespace ckconv::sim
