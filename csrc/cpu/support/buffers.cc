#include "cpu/support/buffers.h"

#include <sys/mman.h>

#include <algorithm>

namespace ckconv::cpu {

AlignedFloats aligned_floats(int64_t count) {
  // Streaming weights through small pages would wait on address translation.
  constexpr size_t kHugePage = 2 << 20;
  const size_t size = std::max<size_t>(count, 1) * sizeof(float);
  const size_t huge = size / kHugePage * kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePage : kAlignment, size) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (huge) madvise(block, huge, MADV_HUGEPAGE);
#endif
  return AlignedFloats(static_cast<float*>(block));
}

AlignedFloats aligned_zeros(int64_t count) {
  AlignedFloats floats = aligned_floats(count);
  std::fill_n(floats.get(), count, 0.0f);
  return floats;
}

}  // namespace ckconv::cpu
