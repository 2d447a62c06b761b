// Some images of a batch: the values that a manifest's names have for one set of launches.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "core/problem.h"
#include "gpu/manifest.h"

namespace ckconv::gpu {

struct Buffer {
  void* address = nullptr;
  int64_t bytes = 0;
  bool batched = false;  // Its first axis is the batch.
  std::span<const int64_t> shape;
  bool dense = true;  // If not, it is a strided view, which may lie on either side of `address`.
};

class Piece {
 public:
  // Starts as an empty piece before the first.
  Piece(const Geometry& geometry, std::span<const Buffer> tensors);

  void resize(int64_t images);
  // Moves past these images.
  void advance();

  int64_t images_left() const { return whole_batch_ - first_; }
  // Of the largest tensor that has a batch.
  int64_t bytes_per_image() const { return bytes_per_image_; }

  int64_t operator[](Size size) const { return sizes_[static_cast<size_t>(size)]; }
  // Stops growing at 2^62.
  int64_t product(const Product& factors) const {
    // Most arguments are one size, and a run asks for hundreds.
    const bool is_single = factors.size() == 1 && factors[0].number && factors[0].divisor == 1;
    const Size* size = is_single ? std::get_if<Size>(&*factors[0].number) : nullptr;
    return size != nullptr ? (*this)[*size] : long_product(factors);
  }
  bool meets(const Condition& condition) const;
  uintptr_t address(size_t tensor) const;
  // From that address on. A strided view has no such size.
  std::optional<int64_t> bytes(size_t tensor) const;
  std::string describe() const;

 private:
  int64_t long_product(const Product& factors) const;
  int64_t value_of(const Number& number) const;
  int64_t& at(Size size) { return sizes_[static_cast<size_t>(size)]; }

  std::span<const Buffer> tensors_;
  int64_t whole_batch_;
  int64_t first_ = 0;
  int64_t bytes_per_image_ = 0;
  std::array<int64_t, kSizeNames.size()> sizes_{};
};

}  // namespace ckconv::gpu
