// The registers that a wave starts with, as the AMDHSA ABI lays them out.
#pragma once

#include "sim/launch.h"

namespace ckconv::sim {

// What every wave of a launch is told.
struct Dispatch {
  const Launch& launch;
  Region arguments;
  u64 packet;
};

// `number` is the wave's place in its workgroup. Registers that the ABI leaves open are poison.
void start_wave(Wave& wave, const Dispatch& dispatch, const Dim3& workgroup, u32 number);

}  // namespace ckconv::sim
