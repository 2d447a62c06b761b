// What the bits of a convolution's factors stand for. A kernel for Type::int8 takes an X in uint8
// too, and one for Type::fp8 takes either encoding.
//
//   padding()               the address of a vector of X that adds nothing to a sum
//   x(bits), w(bits)        an element's number. X's zero point is taken off, and W's is not
//   w_zeros<kWidth>()       those of the first channels
//   staged_x, staged_w      a vector as a tiled product wants it in shared memory, in kStaged
#pragma once

#include "primitives/quantized_epilogue.h"
#include "primitives/tiles.h"

namespace ckconv::primitives {

template <Type kType>
using EpilogueFor = typename Choice<kIsQuantized<kType>, QuantizedEpilogue<>, Epilogue<>>::Chosen;

template <Type kType>
class Coding {
 public:
  __device__ Coding() {}
  __device__ Coding(const Epilogue<>&, uint32_t) {}

  __device__ const void* padding() const { return zeros; }
  __device__ float x(Bits<kType> bits) const { return to_float<kType>(bits); }
  __device__ float w(Bits<kType> bits) const { return to_float<kType>(bits); }
  __device__ Vector<kType> staged_x(const Vector<kType>& vector) const { return vector; }
  __device__ Vector<kType> staged_w(const Vector<kType>& vector) const { return vector; }

  template <int kWidth>
  __device__ Lanes<kWidth> w_zeros() const {
    return {};
  }
};

template <>
class Coding<Type::fp8> {
 public:
  __device__ Coding(const QuantizedEpilogue<>& epilogue, uint32_t) : type_(epilogue.factors.type) {}

  __device__ const void* padding() const { return zeros; }
  __device__ float x(uint8_t bits) const { return from_fp8(bits, type_); }
  __device__ float w(uint8_t bits) const { return x(bits); }

  __device__ Packed<uint16_t, 16> staged_x(const Vector<Type::fp8>& vector) const {
    Packed<uint32_t, 8> pairs{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t four = bit_cast<Packed<uint32_t, 4>>(vector)[i];
      pairs.set(2 * i, fp16_pair((four & 0xFF) << 8 | (four & 0xFF00) << 16));
      pairs.set(2 * i + 1, fp16_pair((four >> 8 & 0xFF00) | (four & 0xFF000000)));
    }
    return bit_cast<Packed<uint16_t, 16>>(pairs);
  }

  __device__ Packed<uint16_t, 16> staged_w(const Vector<Type::fp8>& vector) const {
    return staged_x(vector);
  }

  template <int kWidth>
  __device__ Lanes<kWidth> w_zeros() const {
    return {};
  }

 private:
  // Of the high byte of each half. As in from_fp8, the fields move and a product mends the scale.
  __device__ uint32_t fp16_pair(uint32_t bytes) const {
    constexpr uint32_t kBoth = 0x00010001, kSigns = 0x8000 * kBoth;
    const bool is_ocp = type_ == Type::fp8;
    // Only the bits of NaN turn into all ones here, and so carry into the place of the sign.
    const uint32_t turned = is_ocp ? 0 : 0x7F00 * kBoth, any_sign = is_ocp ? kSigns : 0;
    const uint32_t sizes = bytes & ~kSigns;
    const uint32_t nans = ((sizes ^ turned) + 0x0100 * kBoth) & (bytes | any_sign) & kSigns;
    const uint32_t small = (bytes & kSigns) | sizes >> 1 | (nans - (nans >> 15));
    return pair_product(small, (is_ocp ? 0x5C00 : 0x5800) * kBoth);  // By 256 or 128.
  }

  Type type_;
};

// Sixteen of each byte. So padding stays a choice of an address, as in load_or.
struct RepeatedBytes {
  alignas(16) uint32_t words[256][4] = {};

  __host__ __device__ constexpr RepeatedBytes() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      for (uint32_t& word : words[byte]) word = byte * 0x01010101;
    }
  }
};

static __device__ RepeatedBytes repeated_bytes;

// A uint8 with its highest bit flipped is an int8 that is less by 128, and so is its zero point.
template <>
class Coding<Type::int8> {
 public:
  __device__ Coding(const QuantizedEpilogue<>& epilogue, uint32_t first_channel)
      : flips_(epilogue.factors.type == Type::uint8 ? 0x80808080 : 0),
        x_zero_(load_or_zero<uint8_t>(epilogue.factors.x_zero, epilogue.factors.x_zero)),
        w_zeros_(epilogue.factors.w_zeros),
        first_channel_(first_channel) {}

  __device__ const void* padding() const { return repeated_bytes.words[x_zero_]; }
  __device__ int x(uint8_t bits) const { return int8_t(bits ^ flips_) - x_zero(); }
  __device__ int w(uint8_t bits) const { return int8_t(bits); }

  __device__ Vector<Type::int8> staged_x(const Vector<Type::int8>& vector) const {
    Packed<uint32_t, 4> flipped{};
#pragma unroll
    for (int i = 0; i < 4; ++i) flipped.set(i, bit_cast<Packed<uint32_t, 4>>(vector)[i] ^ flips_);
    return bit_cast<Vector<Type::int8>>(flipped);
  }

  __device__ Vector<Type::int8> staged_w(const Vector<Type::int8>& vector) const { return vector; }

  // That of the staged X.
  __device__ int x_zero() const { return int8_t(x_zero_ ^ flips_); }
  __device__ bool has_w_zeros() const { return w_zeros_; }

  template <int kWidth>
  __device__ Lanes<kWidth, int> w_zeros(int further = 0) const {
    Lanes<kWidth, int> lanes{};
    if (!w_zeros_) return lanes;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) lanes.at[i] = w_zeros_[int64_t{first_channel_} + further + i];
    return lanes;
  }

 private:
  uint32_t flips_;
  uint8_t x_zero_;
  const int8_t* w_zeros_;
  uint32_t first_channel_;
};

}  // namespace ckconv::primitives
