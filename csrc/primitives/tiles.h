// How a factor of a product gets from global to shared memory, one tile at a time.
//
// A factor has lines, which are the product's rows or columns, and a depth that is summed over.
#pragma once

#include "primitives/tensors.h"

namespace ckconv::primitives {

constexpr int kTileThreads = 256;

template <bool kFirst, typename First, typename Second>
struct Choice {
  using Chosen = First;
};

template <typename First, typename Second>
struct Choice<false, First, Second> {
  using Chosen = Second;
};

// Each of the two stands for all of its kind, as coding.h describes.
template <Type kType>
constexpr bool kIsQuantized = kType == Type::int8 || kType == Type::fp8;

template <Type kType>
using Bits =
    typename Choice<kType == Type::fp32, uint32_t,
                    typename Choice<kIsQuantized<kType>, uint8_t, uint16_t>::Chosen>::Chosen;

// The type that it has in shared memory, and is multiplied in.
template <Type kType>
constexpr Type kStaged = kType == Type::fp8 ? Type::fp16 : kType;

template <Type kType>
using Sum = typename Choice<kType == Type::int8, int, float>::Chosen;

// The elements of the widest load.
template <Type kType>
constexpr int kVectorWidth = 16 / sizeof(Bits<kType>);

template <Type kType>
using Vector = Packed<Bits<kType>, kVectorWidth<kType>>;

template <Type kType>
__device__ float to_float(Bits<kType> bits) {
  if constexpr (kType == Type::fp32) return bit_cast<float>(bits);
  if constexpr (kType == Type::fp16) return from_fp16(bits);
  if constexpr (kType == Type::bf16) return from_bf16(bits);
}

alignas(16) static __device__ uint32_t zeros[4];

// It chooses an address, since behind a branch the compiler waits for loads too early.
template <typename Loaded>
__device__ Loaded load_or(bool exists, const void* address, const void* otherwise) {
  return *static_cast<const Loaded*>(exists ? address : otherwise);
}

template <typename Loaded>
__device__ Loaded load_or_zero(bool exists, const void* address) {
  return load_or<Loaded>(exists, address, zeros);
}

// In a loop of integers, which clang would otherwise vectorize. Its loads would then be flat.
__device__ inline void keep_loop() { asm volatile(""); }

// Loads kCount vectors in pieces. `load(pieces)` gets the next few of each vector: packing waits
// for the loads, so all of those are started first. Bytes come a word at a time, since sixteen in
// flight would cost the whole kernel its occupancy.
template <Type kType, typename Piece, int kCount>
__device__ void load_in_pieces(Vector<kType>* vectors, const auto& load) {
  constexpr int kWords = sizeof(Piece) == 1 ? 1 : 4, kPieces = kWords * 4 / sizeof(Piece);
  struct Words {
    Packed<Piece, kPieces> rounds[4 / kWords];
  } words[kCount] = {};
#pragma unroll 1
  for (int round = 0; round < 4 / kWords; ++round) {
    if constexpr (kWords < 4) keep_loop();
    Piece pieces[kCount][kPieces];
    load(pieces);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      auto& rounds = words[i].rounds;
#pragma unroll
      for (int later = 1; later < 4 / kWords; ++later) rounds[later - 1] = rounds[later];
      auto& last = rounds[4 / kWords - 1] = {};
#pragma unroll
      for (int e = 0; e < kPieces; ++e) last.set(e, pieces[i][e]);
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) vectors[i] = bit_cast<Vector<kType>>(words[i]);
}

// Bytes that allow no vectors often allow words, as with 24 channels. `sizes` are joined by or.
template <Type kType>
__device__ bool takes_words(const void* data, uint64_t sizes) {
  return kIsQuantized<kType> && (reinterpret_cast<uintptr_t>(data) | sizes) % 4 == 0;
}

// One thread's vectors of a tile. They all start at the same depth, and run along it, or across
// the lines if the factor is turned. In shared memory every tile runs along the depth.
template <Type kType, int kLines, int kDepth>
struct Share {
  static constexpr int kWidth = kVectorWidth<kType>, kInLine = kDepth / kWidth;
  static constexpr int kCount = ceil_div(kLines * kInLine, kTileThreads);
  // An odd number of vectors spreads neighbouring lines over the banks.
  static constexpr int kStride = kDepth + kVectorWidth<kStaged<kType>>;

  struct Tile {
    alignas(16) Bits<kStaged<kType>> at[kLines * kStride];
  };

  Vector<kType> vectors[kCount];

  __device__ static int depth(bool is_turned) {
    const unsigned thread = thread_index();
    return is_turned ? thread % 16 + thread / 32 % (kDepth / 16) * 16 : thread % kInLine * kWidth;
  }

  // In a small tile it may lie past the last.
  __device__ static int line(bool is_turned, int i) {
    const unsigned thread = thread_index(), run = thread / kInLine;
    if (is_turned) {
      const int vector = thread / 16 % 2 + thread / (2 * kDepth) * 2 + i * (kTileThreads / kDepth);
      return vector * kWidth;
    }
    // Two short lines fill the banks if they are four apart.
    const int own = kInLine == 4 ? run / 8 * 8 + run % 2 * 4 + run % 8 / 2 : run;
    return own + i * (kTileThreads / kInLine);
  }

  __device__ void put(Bits<kType>* tile, bool is_turned) const {
    put(tile, is_turned, [](const Vector<kType>& vector) { return vector; });
  }

  __device__ void put(Bits<kStaged<kType>>* tile, bool is_turned, const auto& staged) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int own = line(is_turned, i), offset = own * kStride + depth(is_turned);
      if (kLines * kInLine % kTileThreads != 0 && own >= kLines) continue;
      const auto vector = staged(vectors[i]);
      if (is_turned) {
#pragma unroll
        for (int e = 0; e < kWidth; ++e) tile[offset + e * kStride] = vector[e];
      } else {
        vector.store(tile, offset);
      }
    }
  }
};

// A factor with strides. It is zero beyond its sizes.
template <Type kType>
class StridedFactor {
 public:
  struct Axis {
    int64_t size, stride;
  };

  __device__ StridedFactor(const void* data, int64_t offset, Axis lines, Axis depth, bool is_turned)
      : data_(static_cast<const Bits<kType>*>(data) + offset),
        lines_(lines),
        depth_(depth),
        is_turned_(is_turned) {
    const Axis along = is_turned ? lines : depth, across = is_turned ? depth : lines;
    has_vectors_ = along.stride == 1 && takes_vectors(data_) &&
                   ((along.size | across.stride) & (kVectorWidth<kType> - 1)) == 0;
    has_words_ = along.stride == 1 && takes_words<kType>(data_, along.size | across.stride);
  }

  __device__ bool is_turned() const { return is_turned_; }
  __device__ bool has_vectors() const { return has_vectors_; }

  // The same, but the compiler cannot work its offsets out before a loop and keep them in
  // registers.
  __device__ StridedFactor anew() const {
    uint32_t zero = 0;
    asm volatile("" : "+r"(zero));
    StridedFactor same = *this;
    same.lines_.stride += zero, same.depth_.stride += zero;
    return same;
  }

  template <int kLines, int kDepth>
  __device__ void fetch(Share<kType, kLines, kDepth>& share, int64_t first_line,
                        int64_t first_depth, bool in_vectors) const {
    using Own = Share<kType, kLines, kDepth>;
    const int lines = lesser<int64_t>(lines_.size - first_line, kLines);
    const int depth = Own::depth(is_turned_);
    const int depth_left = int(lesser<int64_t>(depth_.size - first_depth, kDepth)) - depth;
    const auto* corner = data_ + first_line * lines_.stride + first_depth * depth_.stride;
    const auto start = [&](int line) {
      return corner + (line * lines_.stride + depth * depth_.stride);
    };
    if (in_vectors) {
#pragma unroll
      for (int i = 0; i < Own::kCount; ++i) {
        const int line = Own::line(is_turned_, i);
        share.vectors[i] = load_or_zero<Vector<kType>>(line < lines && depth_left > 0, start(line));
      }
      return;
    }
    const auto in_pieces = [&]<typename Piece>(Piece) {
      constexpr int kInPiece = sizeof(Piece) / sizeof(Bits<kType>);
      const int64_t step = (is_turned_ ? lines_.stride : depth_.stride) * kInPiece;
      int done = 0;
      load_in_pieces<kType, Piece, Own::kCount>(share.vectors, [&](auto& pieces) {
        constexpr int kPieces = sizeof(pieces[0]) / sizeof(Piece);
#pragma unroll
        for (int i = 0; i < Own::kCount; ++i) {
          const int line = Own::line(is_turned_, i);
          int count = is_turned_ ? lines - line : depth_left;
          if (line >= lines || depth_left <= 0) count = 0;
          const auto* next = start(line) + done * step;
#pragma unroll
          for (int e = 0; e < kPieces; ++e, next += step) {
            pieces[i][e] = load_or_zero<Piece>((done + e) * kInPiece < count, next);
          }
        }
        done += kPieces;
      });
    };
    has_words_ ? in_pieces(uint32_t{}) : in_pieces(Bits<kType>{});
  }

 private:
  const Bits<kType>* data_;
  Axis lines_, depth_;
  bool is_turned_, has_vectors_, has_words_;
};

}  // namespace ckconv::primitives
