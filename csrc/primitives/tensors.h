// Loads and stores of tensors whose type only the launch knows. All arithmetic is in fp32.
#pragma once

#include "primitives/platform.h"

namespace ckconv::primitives {

// The values are ONNX's.
enum class Type {
  fp32 = 1,
  uint8 = 2,
  int8 = 3,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  fp16 = 10,
  bf16 = 16,
  fp8 = 17,
  fp8_fnuz = 18
};

// Neighbouring elements that one thread holds.
template <int kWidth, typename Number = float>
struct Lanes {
  Number at[kWidth];

  __device__ static Lanes all(Number value) {
    Lanes lanes;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) lanes.at[i] = value;
    return lanes;
  }

  __device__ void operator+=(const Lanes& other) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) at[i] += other.at[i];
  }
};

// Neighbouring elements as they lie in memory. It is made of words, which compilers keep whole.
template <typename Bits, int kWidth>
class Packed {
 public:
  __device__ static Packed load(const void* data, int64_t offset) {
    return *reinterpret_cast<const Packed*>(static_cast<const Bits*>(data) + offset);
  }

  __device__ void store(void* data, int64_t offset) const {
    *reinterpret_cast<Packed*>(static_cast<Bits*>(data) + offset) = *this;
  }

  __device__ Bits operator[](int i) const { return words_[i / kInWord] >> shift(i); }
  // Each element is set once, after all were zero.
  __device__ void set(int i, Bits bits) { words_[i / kInWord] |= Word{bits} << shift(i); }

 private:
  static constexpr int kBytes = sizeof(Bits) * kWidth;
  using Word = decltype([] {
    if constexpr (kBytes < 4) {
      return Bits{};
    } else {
      return uint32_t{};
    }
  }());
  static constexpr int kInWord = sizeof(Word) / sizeof(Bits);
  __device__ static constexpr int shift(int i) { return i % kInWord * sizeof(Bits) * 8; }

  alignas(lesser(kBytes, 16)) Word words_[kWidth / kInWord];
};

template <typename... Pointers>
__device__ bool takes_vectors(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

__device__ inline float from_bf16(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

// Ties go to the even number.
__device__ inline uint16_t to_bf16(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The low bits of the whole part.
__device__ inline uint8_t to_uint8(float x) {
  return x > -2147483648.f && x < 2147483648.f ? int32_t(x) : 0;
}

template <typename Bits, int kWidth, typename Convert>
__device__ auto load_as(const void* data, int64_t offset, Convert convert) {
  const auto packed = Packed<Bits, kWidth>::load(data, offset);
  Lanes<kWidth, decltype(convert(Bits{}))> lanes;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) lanes.at[i] = convert(packed[i]);
  return lanes;
}

template <typename Bits, int kWidth, typename Convert>
__device__ void store_as(void* data, int64_t offset, const Lanes<kWidth>& lanes, Convert convert) {
  Packed<Bits, kWidth> packed{};
#pragma unroll
  for (int i = 0; i < kWidth; ++i) packed.set(i, convert(lanes.at[i]));
  packed.store(data, offset);
}

// An offset counts elements, and is a multiple of the width.
template <int kWidth, typename Number>
__device__ Lanes<kWidth, Number> load_words(const void* data, int64_t offset) {
  return load_as<uint32_t, kWidth>(data, offset, [](uint32_t x) { return bit_cast<Number>(x); });
}

template <int kWidth>
__device__ Lanes<kWidth> load_fp32(const void* data, int64_t offset) {
  return load_words<kWidth, float>(data, offset);
}

template <int kWidth>
__device__ void store_fp32(void* data, int64_t offset, const Lanes<kWidth>& lanes) {
  store_as<uint32_t>(data, offset, lanes, [](float x) { return bit_cast<uint32_t>(x); });
}

struct Tensor {
  void* data;
  Type type;

  // For the float types.
  template <int kWidth = 1>
  __device__ Lanes<kWidth> load(int64_t offset) const {
    if (type == Type::fp16) {
      return load_as<uint16_t, kWidth>(data, offset, [](uint16_t x) { return from_fp16(x); });
    }
    if (type == Type::fp32) return load_fp32<kWidth>(data, offset);
    return load_as<uint16_t, kWidth>(data, offset, [](uint16_t x) { return from_bf16(x); });
  }

  template <int kWidth>
  __device__ void store(int64_t offset, const Lanes<kWidth>& lanes) const {
    if (type == Type::fp16) {
      return store_as<uint16_t>(data, offset, lanes, [](float x) { return to_fp16(x); });
    }
    if (type == Type::fp32) return store_fp32(data, offset, lanes);
    store_as<uint16_t>(data, offset, lanes, [](float x) { return to_bf16(x); });
  }

  __device__ float operator[](int64_t offset) const { return load(offset).at[0]; }
  __device__ void store(int64_t offset, float value) const { store(offset, Lanes<1>{value}); }

  // Calls `use` with a copy whose type the compiler knows. Otherwise each of several loads is in a
  // branch of its own, and waits for the one before it.
  template <typename Use>
  __device__ void with_known_type(const Use& use) const {
    if (type == Type::fp16) return use(Tensor{data, Type::fp16});
    if (type == Type::fp32) return use(Tensor{data, Type::fp32});
    use(Tensor{data, Type::bf16});
  }

  __device__ int element_bytes() const {
    return type == Type::fp32 ? 4 : type == Type::fp16 || type == Type::bf16 ? 2 : 1;
  }

  // For bytes too, and for integers one at a time.
  template <int kWidth>
  __device__ Lanes<kWidth> load_any(int64_t offset) const {
    if (type == Type::uint8 || type == Type::boolean) {
      return load_as<uint8_t, kWidth>(data, offset, [](uint8_t x) { return float(x); });
    }
    if constexpr (kWidth == 1) {
      if (type == Type::int32) return {float(static_cast<const int32_t*>(data)[offset])};
      if (type == Type::int64) return {float(static_cast<const int64_t*>(data)[offset])};
    }
    return load<kWidth>(offset);
  }

  // For bytes too.
  template <int kWidth>
  __device__ void store_any(int64_t offset, const Lanes<kWidth>& lanes) const {
    if (type != Type::uint8 && type != Type::boolean) return store(offset, lanes);
    store_as<uint8_t>(data, offset, lanes,
                      [&](float x) { return type == Type::uint8 ? to_uint8(x) : x != 0; });
  }
};

}  // namespace ckconv::primitives
