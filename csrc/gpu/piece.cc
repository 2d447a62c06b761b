#include "gpu/piece.h"

#include <algorithm>
#include <stdexcept>

namespace ckconv::gpu {

Piece::Piece(const Geometry& geometry, std::span<const Buffer> tensors)
    : tensors_(tensors), whole_batch_(volume(geometry.out) > 0 ? geometry.batch : 0) {
  std::ranges::copy(geometry.in, &at(Size::in_d));
  std::ranges::copy(geometry.out, &at(Size::out_d));
  std::ranges::copy(geometry.pads_begin, &at(Size::pad_d));
  at(Size::in_pixels) = volume(geometry.in);
  at(Size::out_pixels) = volume(geometry.out);
  for (const Buffer& tensor : tensors) {
    const int64_t bytes = tensor.bytes / (tensor.batched ? std::max<int64_t>(whole_batch_, 1) : 1);
    at(Size::image_bytes) = std::max(at(Size::image_bytes), bytes);
    if (tensor.batched) bytes_per_image_ = std::max(bytes_per_image_, bytes);
  }
}

void Piece::resize(int64_t images) {
  at(Size::batch) = images;
  at(Size::rows) = images * at(Size::out_pixels);
}

void Piece::advance() {
  first_ += at(Size::batch);
  ++at(Size::piece);
}

int64_t Piece::value_of(const Number& number) const {
  if (const Size* size = std::get_if<Size>(&number)) return (*this)[*size];
  if (const Product* group = std::get_if<Product>(&number)) return product(*group);
  const Extent* extent = std::get_if<Extent>(&number);
  if (extent == nullptr) return std::get<int64_t>(number);
  const std::span<const int64_t> shape = tensors_[extent->index].shape;
  if (extent->axis >= shape.size()) {
    throw std::runtime_error("the kernel pack reads the axis " + std::to_string(extent->axis) +
                             " of the tensor " + extent->tensor + ", which has no such axis");
  }
  return shape[extent->axis];
}

int64_t Piece::long_product(const Product& factors) const {
  constexpr int64_t kMost = int64_t{1} << 62;
  int64_t result = 1;
  for (const auto& [number, divisor, addend] : factors) {
    if (!number) {
      result = ceil_div(result, divisor) + addend;
      continue;
    }
    const int64_t value = divisor > 1 ? ceil_div(value_of(*number), divisor) : value_of(*number);
    if (__builtin_mul_overflow(result, value, &result) || result > kMost) return kMost;
  }
  return result;
}

bool Piece::meets(const Condition& condition) const {
  const int64_t size = product(condition.size), bound = product(condition.bound);
  return condition.exact ? size == bound : size <= bound;
}

uintptr_t Piece::address(size_t tensor) const {
  const Buffer& buffer = tensors_[tensor];
  const int64_t offset = buffer.batched && first_ != 0 ? buffer.bytes / whole_batch_ * first_ : 0;
  return reinterpret_cast<uintptr_t>(buffer.address) + offset;
}

std::optional<int64_t> Piece::bytes(size_t tensor) const {
  const Buffer& buffer = tensors_[tensor];
  if (!buffer.dense) return std::nullopt;
  const int64_t images = (*this)[Size::batch];
  return buffer.batched && images < whole_batch_ ? buffer.bytes / whole_batch_ * images
                                                 : buffer.bytes;
}

std::string Piece::describe() const {
  return "batch=" + std::to_string((*this)[Size::batch]) +
         " rows=" + std::to_string((*this)[Size::rows]) +
         " image_bytes=" + std::to_string((*this)[Size::image_bytes]);
}

}  // namespace ckconv::gpu
