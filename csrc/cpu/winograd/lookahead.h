// What the products of a block fetch into the cache as they go, so that the transforms need not
// wait. Each product takes a small share: a processor drops the requests of a burst.
#pragma once

#include <algorithm>

#include "core/problem.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {

inline ByteRange bytes_of(const float* first, int64_t count) {
  return {reinterpret_cast<uintptr_t>(first), count * int64_t(sizeof(float))};
}

// Hands out the taps of a piece, each of `length` floats, over some products.
class TapLookahead {
 public:
  TapLookahead() = default;
  TapLookahead(const Grid& taps, int64_t length, int64_t products)
      : taps_(taps),
        length_(length),
        share_(ceil_div(length, std::max<int64_t>(products / (taps.end[0] * taps.end[1]), 1))) {}

  ByteRange advance() {
    const ByteRange next =
        bytes_of(taps_.data + line_ * taps_.strides[0] + tap_ * taps_.strides[1] + done_, share_);
    if ((done_ += share_) < length_) return next;
    done_ = 0;
    if (++tap_ < taps_.end[1]) return next;
    tap_ = 0;
    if (++line_ == taps_.end[0]) line_ = share_ = 0;
    return next;
  }

 private:
  Grid taps_{};
  int64_t length_ = 0;
  int64_t share_ = 0;
  int64_t line_ = 0, tap_ = 0, done_ = 0;
};

// Hands out up to three tensors in turn, at the pace at which a run's steps move through them.
class TensorLookahead {
 public:
  TensorLookahead(int64_t steps, int64_t step_products) : steps_(steps), products_(step_products) {}

  // In bytes. `lead` is how far a tile reaches past its first pixel.
  void add(const void* tensor, int64_t size, int64_t lead) {
    leads_[count_] = lead;
    tensors_[count_++] = {reinterpret_cast<uintptr_t>(tensor), size};
  }

  // The copy that one step advances.
  TensorLookahead at(int64_t step) const {
    TensorLookahead result = *this;
    for (int i = 0; i < count_; ++i) {
      const auto [address, size] = tensors_[i];
      const int64_t begin = std::min(leads_[i] + step * (size / steps_), size - 1);
      const int64_t length = std::min(size / steps_, size - begin);
      result.tensors_[i] = {address + begin, length / ceil_div(products_, count_)};
    }
    return result;
  }

  ByteRange advance() {
    if (++turn_ == count_) turn_ = 0;
    const ByteRange next = tensors_[turn_];
    tensors_[turn_].address += next.size;
    return next;
  }

 private:
  int64_t steps_;
  int64_t products_;
  ByteRange tensors_[3] = {};
  int64_t leads_[3] = {};
  int count_ = 0;
  int turn_ = 0;
};

}  // namespace ckconv::cpu
