// The waves, LDS and scratch that one host thread runs a launch's workgroups on.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sim/launch.h"
#include "sim/wave_start.h"

namespace ckconv::sim {

class Workgroup {
 public:
  Workgroup(const Launch& launch, const Memory& memory, const Region& arguments, u64 packet);

  // `index` counts workgroups with x fastest.
  void run(u64 index);
  Counters counters() const;

 private:
  void advance(Wave& wave) const;

  const Launch& launch_;
  Dispatch dispatch_;
  Dim3 id_{};
  std::unique_ptr<Wave[]> storage_;
  std::span<Wave> waves_;
  std::vector<u32> lds_, scratch_;
};

}  // namespace ckconv::sim
