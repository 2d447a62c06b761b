// Spreads the workgroups of a kernel that starts early over all compute units.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/driver.h"
#include "gpu/manifest.h"

namespace ckconv::gpu {

// A kernel with less may rely on the first-level cache, which is the same store.
constexpr unsigned kLeastSharedBytesToSpread = 32 << 10;

// Such workgroups crowd onto the units that are free first, and leave others idle for the whole
// kernel. So each asks for so much shared memory that no unit holds more than its share of them.
inline unsigned shared_bytes_of(const KernelRecord& kernel, const Grid& grid,
                                const DeviceInfo& device) {
  if (!kernel.overlaps || kernel.shared_bytes < kLeastSharedBytesToSpread)
    return kernel.shared_bytes;
  const uint64_t workgroups = std::max<uint64_t>(uint64_t{grid[0]} * grid[1] * grid[2], 1);
  const uint64_t share = (workgroups - 1) / std::max(device.compute_units, 1) + 1;
  // The driver adds a little to each, so one more than the share just fails to fit.
  const auto crowding_out = static_cast<unsigned>(device.unit_shared_bytes / (share + 1));
  return std::max(kernel.shared_bytes, crowding_out);
}

inline unsigned most_shared_bytes_of(const KernelRecord& kernel, const DeviceInfo& device) {
  return shared_bytes_of(kernel, {1, 1, 1}, device);
}

}  // namespace ckconv::gpu
