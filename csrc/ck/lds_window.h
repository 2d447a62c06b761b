// How an operand's tile lies in LDS, and how CK's pipelines write and read it there.
//
// LDS serves a wave in phases of as many lanes as could fill its banks, and a phase is repeated if
// two of its lanes want different words of one bank. So each row's chunks of 16 bytes change places
// by an XOR with a mask, which is itself an XOR of one mask for each set bit of the row's number.
#pragma once

#include "ck/distribution.h"

namespace ckconv {

constexpr index_t kChunkBytes = 16;

// Beside the reads of whole chunks from neighbouring rows, by the lanes of a matrix instruction.
enum class LdsAccess { writes_of_rows, transposing_writes, transposing_reads };

struct RowMasks {
  uint32_t of_bit[6] = {};
};

// A phase meets no conflict if the bits in which its lanes' places differ move them to banks that
// are linearly independent. These masks do that for the phases of all targets, on 32 banks or 64.
constexpr RowMasks row_masks(LdsAccess access, index_t row_bytes) {
  if (access == LdsAccess::transposing_reads) {  // Of 4 rows by 64 bytes, or 8 by 32.
    return row_bytes >= 256   ? RowMasks{{4, 8, 2}}
           : row_bytes == 128 ? RowMasks{{0, 4, 2}}
           : row_bytes == 64  ? RowMasks{{0, 0, 2}}
                              : RowMasks{};
  }
  RowMasks masks = row_bytes >= 256   ? RowMasks{{9, 2, 4, 7, 2, 1}}
                   : row_bytes == 128 ? RowMasks{{1, 2, 4, 7, 2, 1}}
                   : row_bytes == 64  ? RowMasks{{0, 1, 2, 7, 4, 1}}
                   : row_bytes == 32  ? RowMasks{{0, 0, 1, 2, 4, 1}}
                                      : RowMasks{};
  // Only lanes that transpose lie eight rows apart. Each further mask can cost address registers.
  if (access == LdsAccess::writes_of_rows) masks.of_bit[4] = masks.of_bit[5] = 0;
  return masks;
}

// swizzle(first + distance), for a constant `distance` and a swizzle that changes only `kChanged`.
// If the two share no bit, then many distances share one register, and differ in an immediate.
template <bool kShareNoBit, uint32_t kChanged>
constexpr uint32_t swizzled_sum(const auto& swizzle, uint32_t first, uint32_t distance) {
  if (!kShareNoBit) return swizzle(first + distance);
  return (swizzle(first) ^ (swizzle(distance) & kChanged)) + (distance & ~kChanged);
}

// Beside an operand whose reads transpose, CK has a lane read two half chunks that lie half of a
// matrix instruction's depth apart, which would use only half of the banks. Given that depth as
// `kJoinedDepth`, the lane reads one whole chunk, and the other operand's rows move to match.
template <typename Element, index_t kRows, index_t kColumns, LdsAccess kAccess, index_t kThreads,
          uint32_t kJoinedDepth>
struct LdsLayout {
  static constexpr bool kJoinsHalves = kJoinedDepth && kAccess == LdsAccess::writes_of_rows;
  static constexpr bool kWritesFirst = false;
  static constexpr index_t get_num_of_dimension() { return 2; }
  static constexpr index_t get_element_space_size() { return kRows * kColumns; }

  static constexpr Position to_read(Position place) {
    if constexpr (kJoinsHalves) place.column = transpose_runs<2, kJoinedDepth / 8>(place.column);
    return place;
  }

  static constexpr Position to_write(Position place) {
    if constexpr (kJoinedDepth && !kJoinsHalves) {
      place.row = transpose_runs<kJoinedDepth / 8, 2>(place.row);
    }
    return place;
  }

  // In bytes, of the element at `distance` from a thread's `first`.
  static constexpr uint32_t offset(Position first, Position distance) {
    return swizzled_sum<std::has_single_bit(uint32_t{kThreads}), kChanged>(swizzle, plain(first),
                                                                           plain(distance));
  }

 private:
  static constexpr uint32_t kRowBytes = kColumns * sizeof(Element);
  static constexpr uint32_t kChanged = (kRowBytes >= 256 ? 15 : 7) * kChunkBytes;

  // Where `k` goes if each block of `kOuter` by `kInner` runs of four is transposed.
  template <uint32_t kOuter, uint32_t kInner>
  static constexpr uint32_t transpose_runs(uint32_t k) {
    const uint32_t run = k / 4 % (kOuter * kInner);
    return k - run * 4 + (run % kInner * kOuter + run / kInner) * 4;
  }

  static constexpr uint32_t plain(Position place) {
    return place.row * kRowBytes + place.column * sizeof(Element);
  }

  static constexpr uint32_t swizzle(uint32_t offset) {
    constexpr RowMasks masks = row_masks(kAccess, kRowBytes);
    const uint32_t row = offset / kRowBytes;
#pragma unroll
    for (index_t bit = 0; bit < 6; ++bit) {
      offset ^= (row >> bit & 1) * (masks.of_bit[bit] * kChunkBytes);
    }
    return offset;
  }
};

template <typename Element, typename Layout>
struct LdsMatrix {
  using DataType = Element;
  using TensorDesc = Layout;
  static constexpr index_t get_num_of_dimension() { return 2; }

  Element* data;
};

template <ck::address_space_enum, typename Element, auto... kParts>
__device__ auto make_tensor_view(Element* data, LdsLayout<Element, kParts...> layout) {
  return LdsMatrix<Element, decltype(layout)>{data};
}

}  // namespace ckconv

namespace ck_tile {

template <typename Element, typename Layout, typename Lengths, typename Encoding>
struct tile_window_with_static_distribution<ckconv::LdsMatrix<Element, Layout>, Lengths,
                                            ckconv::Distribution<Encoding>, 1> {
  using DataType = Element;
  using Matrix = ckconv::LdsMatrix<Element, Layout>;
  using Distribution = ckconv::Distribution<Encoding>;
  using Tile = ckconv::Tile<Element, Encoding>;

  constexpr tile_window_with_static_distribution() = default;
  __device__ tile_window_with_static_distribution(Matrix matrix, Lengths,
                                                  const array<index_t, 2>& origin, Distribution)
      : matrix_(matrix), first_(Distribution::of_thread(threadIdx.x)) {
    move(origin);
  }

  __device__ void move(const array<index_t, 2>& step) {
    first_.row += step[0];
    first_.column += step[1];
  }

  __device__ Matrix get_bottom_tensor_view() const { return matrix_; }

  __device__ __forceinline__ void store(const Tile& tile) const {
#pragma unroll
    for (index_t i = 0; i < Tile::kElements; i += kRun) {
      Run run;
      __builtin_memcpy(&run, tile.elements.data + i, sizeof(run));
      if constexpr (sizeof(Element) == 1) run ^= Run(tile.flips[i / kRun]);
      *address<Run>(i, Layout::to_write) = run;
    }
    if constexpr (Layout::kWritesFirst) __builtin_amdgcn_sched_barrier(kOnlyArithmeticPasses);
  }

  __device__ __forceinline__ void load(Tile& tile, auto...) const {
    constexpr index_t kLength = Layout::kJoinsHalves ? 2 * kRun : kRun;
    static_assert(kLength * sizeof(Element) <= ckconv::kChunkBytes);
#pragma unroll
    for (index_t i = 0; i < Tile::kElements; i += kLength) {
      const auto run = *address<RunOf<kLength>>(i, Layout::to_read);
      __builtin_memcpy(tile.elements.data + i, &run, sizeof(run));
    }
  }

  template <typename>
  __device__ __forceinline__ Tile load_transpose() const {
    Tile tile;
#ifdef __gfx950__
#pragma unroll
    for (index_t i = 0; i < Tile::kElements; i += kRun) {
      const auto run =
          amd_transpose_load_to_vgpr<Element, kRun>(address<Element>(i, Layout::to_read));
      __builtin_memcpy(tile.elements.data + i, &run, sizeof(run));
    }
#endif
    return tile;
  }

 private:
  static constexpr int kOnlyArithmeticPasses = 0xF;
  static constexpr index_t kRun =
      std::min<index_t>(Distribution::kRun, ckconv::kChunkBytes / sizeof(Element));
  // LLVM would take a vector of bytes apart.
  template <index_t kLength>
  using RunOf =
      std::conditional_t<sizeof(Element) == 1 && kLength % 4 == 0,
                         ext_vector_t<uint32_t, (kLength + 3) / 4>, ext_vector_t<Element, kLength>>;
  using Run = RunOf<kRun>;

  template <typename T>
  __device__ __forceinline__ T* address(index_t element, const auto& moved) const {
    const uint32_t offset = Layout::offset(moved(first_), moved(Distribution::of_element(element)));
    return reinterpret_cast<T*>(reinterpret_cast<char*>(matrix_.data) + offset);
  }

  Matrix matrix_;
  ckconv::Position first_;
};

}  // namespace ck_tile
