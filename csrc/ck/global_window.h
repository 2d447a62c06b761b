// How CK's pipelines load the tiles of an operand from global memory.
#pragma once

#include "ck/distribution.h"
#include "ck/matrices.h"

namespace ckconv {

// Which axis of an operand's matrix is the reduction. Its second axis is the one dense in memory.
enum class Reduction { first_axis, second_axis };

// What bytes are XORed with on their way into LDS: those that are loaded, and the zeros for the
// rest.
struct Flips {
  uint32_t present = 0, absent = 0;
};

// A matrix that reads as zero from `end` on along its reduction, if `kHasEnd`. Its other axis needs
// no such test: what lies past it only reaches sums that are dropped, and the GPU keeps each load
// within the tensor. `kStepsTwice` tells that a round of the main loop takes two steps.
template <typename Element, typename Descriptor, Reduction kReduction, bool kHasEnd,
          bool kStepsTwice>
struct GlobalMatrix {
  using DataType = Element;
  using TensorDesc = Descriptor;
  static constexpr index_t get_num_of_dimension() { return 2; }
  static constexpr bool kAlongRows = kReduction == Reduction::second_axis;

  // An offset is the sum of a part for each axis. This one, in bytes, is the same in all steps.
  __device__ __forceinline__ uint32_t fixed_part(Position place) const {
    const Location start =
        kAlongRows ? locate(descriptor, place.row, 0) : locate(descriptor, 0, place.column);
    uint32_t bytes = uint32_t(start.offset - locate(descriptor, 0, 0).offset) * sizeof(Element);
    // LLVM would mix its terms with the other part's, and multiply them in each step.
    asm("" : "+v"(bytes));
    return bytes;
  }

  __device__ __forceinline__ uint32_t moving_part(Position place) const {
    const Location step =
        kAlongRows ? locate(descriptor, 0, place.column) : locate(descriptor, place.row, 0);
    return uint32_t(step.offset) * sizeof(Element);
  }

  template <index_t kCount>
  __device__ __forceinline__ auto load(Position place, uint32_t offset, auto&... flip) const {
    const bool is_before_end = !kHasEnd || (kAlongRows ? place.column : place.row) < end;
    const bool exists = is_before_end & locate(descriptor, place.row, place.column).exists;
    ((flip = exists ? flips.present : flips.absent), ...);
    // The GPU gives zeros for an offset past the tensor. CK would load anyway and then choose,
    // which makes each step wait for the loads that it has just begun.
    if (!exists) offset = kPastAnyTensor;
    if constexpr (requires { Descriptor::kStored; }) {
      static_assert(kCount == Descriptor::kChannels);
      return load_stem_pixel(offset);
    } else {
      return load_bytes<kCount * sizeof(Element)>(offset);
    }
  }

  const Element* data;
  Descriptor descriptor;
  index_t end;
  Flips flips{};

 private:
  // The bits of -2.0f, which an instruction can name without a register.
  static constexpr uint32_t kPastAnyTensor = 0xC000'0000;

  // Two channels and then one, so that nothing past the tensor is read. ROCm lets a load begin at
  // any byte, and LLVM relies on that too.
  __device__ __forceinline__ auto load_stem_pixel(uint32_t offset) const {
    const auto pair = load_bytes<2 * sizeof(Element)>(offset);
    const auto third = load_bytes<sizeof(Element)>(offset + 2 * sizeof(Element));
    struct {
      decltype(pair) first_two;
      decltype(third) last, zero;
    } pixel{pair, third, 0};
    return pixel;
  }

  template <index_t kBytes>
  __device__ __forceinline__ auto load_bytes(index_t offset) const {
    const auto tensor =
        ck::make_wave_buffer_resource(data, descriptor.get_element_space_size() * sizeof(Element));
    if constexpr (kBytes == 16) return ck::llvm_amdgcn_raw_buffer_load_i32x4(tensor, offset, 0, 0);
    if constexpr (kBytes == 8) return ck::llvm_amdgcn_raw_buffer_load_i32x2(tensor, offset, 0, 0);
    if constexpr (kBytes == 4) return ck::llvm_amdgcn_raw_buffer_load_i32(tensor, offset, 0, 0);
    if constexpr (kBytes == 2) return ck::llvm_amdgcn_raw_buffer_load_i16(tensor, offset, 0, 0);
    if constexpr (kBytes == 1) return ck::llvm_amdgcn_raw_buffer_load_i8(tensor, offset, 0, 0);
  }
};

}  // namespace ckconv

namespace ck_tile {

template <typename Element, typename Descriptor, ckconv::Reduction kReduction, bool kHasEnd,
          bool kStepsTwice, typename Lengths, typename Encoding>
struct tile_window_with_static_distribution<
    ckconv::GlobalMatrix<Element, Descriptor, kReduction, kHasEnd, kStepsTwice>, Lengths,
    ckconv::Distribution<Encoding>, 1> {
  using Matrix = ckconv::GlobalMatrix<Element, Descriptor, kReduction, kHasEnd, kStepsTwice>;
  using Distribution = ckconv::Distribution<Encoding>;
  using BottomTensorIndex = array<index_t, 2>;

  constexpr tile_window_with_static_distribution() = default;
  __device__ tile_window_with_static_distribution(const Matrix& matrix, Lengths,
                                                  const BottomTensorIndex& origin, Distribution)
      : matrix_(matrix), first_(Distribution::of_thread(threadIdx.x)) {
    move(origin);
#pragma unroll
    for (index_t i = 0; i < std::ssize(fixed_parts_); ++i)
      fixed_parts_[i] = matrix.fixed_part(place(i));
  }

  static constexpr Distribution get_tile_distribution() { return {}; }

  __device__ void move(const BottomTensorIndex& step) {
    first_.row += step[0];
    first_.column += step[1];
    // LLVM would count each of a thread's rows, or each step of a round, in registers of its own.
    if constexpr (!Matrix::kAlongRows) asm("" : "+v"(first_.row));
    if constexpr (kStepsTwice) asm("" : "+v"(first_.column));
  }

  // The arguments serve products of several tensors, and functions of their elements.
  __device__ __forceinline__ auto load(const auto&...) const {
    ckconv::Tile<Element, Encoding> tile;
#pragma unroll
    for (index_t i = 0; i < kRuns; ++i) {
      const uint32_t offset =
          fixed_parts_[Matrix::kAlongRows ? i : 0] + matrix_.moving_part(place(i));
      if constexpr (sizeof(Element) == 1) {
        const auto run = matrix_.template load<kRun>(place(i), offset, tile.flips[i]);
        __builtin_memcpy(tile.elements.data + i * kRun, &run, sizeof(run));
      } else {
        const auto run = matrix_.template load<kRun>(place(i), offset);
        __builtin_memcpy(tile.elements.data + i * kRun, &run, sizeof(run));
      }
    }
    return tile;
  }

 private:
  // A thread's runs lie below each other.
  static constexpr index_t kRun = Distribution::kRun, kRuns = Distribution::kElements / kRun;

  __device__ __forceinline__ ckconv::Position place(index_t run) const {
    return {first_.row + Distribution::of_element(run * kRun).row, first_.column};
  }

  Matrix matrix_;
  ckconv::Position first_;
  uint32_t fixed_parts_[Matrix::kAlongRows ? kRuns : 1];
};

}  // namespace ck_tile
