// The four scalar registers that describe a buffer.
#pragma once

#include "sim/isa/wave.h"

namespace ckconv::sim {

struct BufferDescriptor {
  // In the last register: each lane has bytes of its own. Only the scratch descriptor sets it.
  static constexpr u32 kPerLane = 1 << 23;

  BufferDescriptor(const Wave& wave, u32 reg)
      : base(wave.pair(reg) & 0xffff'ffff'ffff),
        stride(wave.sgprs[reg + 1] >> 16 & 0x3fff),
        swizzled(wave.sgprs[reg + 1] >> 31),
        records(wave.sgprs[reg + 2]),
        per_lane(wave.sgprs[reg + 3] & kPerLane) {}

  u64 base;
  u32 stride;
  bool swizzled;
  u32 records;  // bytes, unless the access is indexed and there is a stride
  bool per_lane;
};

}  // namespace ckconv::sim
