// Sizes, and memory whose element type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

#include "core/problem.h"

namespace ckconv::cpu {

inline constexpr size_t kAlignment = 64;

constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// The size of the fewest near-equal pieces of `total` that are at most `limit` each.
constexpr int64_t even_piece(int64_t total, int64_t limit) {
  return ceil_div(total, ceil_div(total, limit));
}

inline const void* element(const void* base, DType dtype, int64_t index) {
  return static_cast<const std::byte*>(base) + index * int64_t(size_of(dtype));
}

inline void* element(void* base, DType dtype, int64_t index) {
  return static_cast<std::byte*>(base) + index * int64_t(size_of(dtype));
}

struct AlignedDelete {
  void operator()(float* floats) const { std::free(floats); }
};

using AlignedFloats = std::unique_ptr<float[], AlignedDelete>;

// These throw std::bad_alloc. Large blocks lie on huge pages, where the system grants them.
AlignedFloats aligned_floats(int64_t count);
AlignedFloats aligned_zeros(int64_t count);

// Aligned room that is kept, and grows on demand.
class GrowingFloats {
 public:
  float* at_least(int64_t count) {
    if (room_ < count) {
      floats_ = aligned_floats(count);
      room_ = count;
    }
    return floats_.get();
  }

 private:
  AlignedFloats floats_;
  int64_t room_ = 0;
};

}  // namespace ckconv::cpu
