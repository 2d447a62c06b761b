// Which elements of a tile each thread holds, read straight from CK's encoding.
//
// CK builds a chain of coordinate transforms for each distribution, and instantiates templates for
// each element that a thread holds. That would be most of an instance's compile time. Its pipelines
// and matrix instructions use these types in place of its own.
#pragma once

#include "ck/arguments.h"

namespace ckconv {

struct Position {
  index_t row = 0, column = 0;
};

// An encoding factors the rows and the columns, and makes each factor a digit of either the
// thread's number or the element's. A digit's major picks replicas (0), rows (1) or columns (2).
template <typename Encoding>
class Distribution {
  template <typename Sequences, index_t kIndex>
  using Nth = std::tuple_element_t<kIndex, Sequences>;
  using Rows = Nth<typename Encoding::HsLengthss, 0>;
  using Columns = Nth<typename Encoding::HsLengthss, 1>;
  using ElementMajors = typename Encoding::Ys2RHsMajor;
  using ElementMinors = typename Encoding::Ys2RHsMinor;

  static constexpr index_t length(index_t major, index_t minor) {
    if (major == 0) return Encoding::RsLengths::at(minor);
    return major == 1 ? Rows::at(minor) : Columns::at(minor);
  }

  static constexpr index_t stride(index_t major, index_t minor) {
    if (major == 0) return 0;
    index_t product = 1;
    while (++minor < (major == 1 ? Rows::size() : Columns::size())) product *= length(major, minor);
    return product;
  }

  template <index_t... kMajors, index_t... kMinors>
  static constexpr Position position(uint32_t number, ck::sequence<kMajors...>,
                                     ck::sequence<kMinors...>) {
    constexpr index_t majors[] = {kMajors...};
    constexpr index_t lengths[] = {length(kMajors, kMinors)...};
    constexpr index_t strides[] = {stride(kMajors, kMinors)...};
    Position sum;
#pragma unroll
    for (index_t digit = sizeof...(kMajors) - 1; digit >= 0; --digit) {
      const index_t distance = number % lengths[digit] * strides[digit];
      if (majors[digit] == 1) sum.row += distance;
      if (majors[digit] == 2) sum.column += distance;
      number /= lengths[digit];
    }
    return sum;
  }

  template <index_t... kMajors, index_t... kMinors>
  static ck::sequence<length(kMajors, kMinors)...> lengths(ck::sequence<kMajors...>,
                                                           ck::sequence<kMinors...>);

  template <typename... Sequences>
  static ck::sequence_merge_t<Sequences...> joined(ck::tuple<Sequences...>*);
  template <typename Sequences>
  using Joined = decltype(joined(static_cast<Sequences*>(nullptr)));

 public:
  // Of the digits of an element's number.
  using Lengths = decltype(lengths(ElementMajors{}, ElementMinors{}));
  static constexpr index_t kElements = Lengths::product();
  // How many of a thread's elements follow each other in a row.
  static constexpr index_t kRun = position(1, ElementMajors{}, ElementMinors{}).column == 1
                                      ? Lengths::at(Lengths::size() - 1)
                                      : 1;

  // Where a thread's first element lies.
  static constexpr Position of_thread(uint32_t thread) {
    return position(thread, Joined<typename Encoding::Ps2RHssMajor>{},
                    Joined<typename Encoding::Ps2RHssMinor>{});
  }

  // How far an element lies from its thread's first.
  static constexpr Position of_element(uint32_t element) {
    return position(element, ElementMajors{}, ElementMinors{});
  }

  // The rest is what CK asks of a distribution.
  using DstrEncode = Encoding;
  static constexpr index_t NDimY = Lengths::size();
  static constexpr index_t get_num_of_dimension_y() { return NDimY; }
  static constexpr Encoding get_static_tile_distribution_encoding() { return {}; }

  struct ElementDescriptor {
    static constexpr auto get_lengths() { return ck::sequence_to_tuple_of_number(Lengths{}); }
    static constexpr index_t get_element_space_size() { return kElements; }
  };
  static constexpr ElementDescriptor get_ys_to_d_descriptor() { return {}; }
};

template <typename Element, typename Encoding>
using Tile = ck::static_distributed_tensor<Element, Distribution<Encoding>>;

}  // namespace ckconv

namespace ck_tile {

template <typename... Parts>
constexpr auto make_static_tile_distribution(tile_distribution_encoding<Parts...>) {
  return ckconv::Distribution<tile_distribution_encoding<Parts...>>{};
}

template <typename Element, typename Encoding>
struct static_distributed_tensor<Element, ckconv::Distribution<Encoding>> {
  using DataType = Element;
  using StaticTileDistribution = ckconv::Distribution<Encoding>;
  static constexpr index_t kElements = StaticTileDistribution::kElements;

  static constexpr StaticTileDistribution get_tile_distribution() { return {}; }
  static constexpr index_t get_thread_buffer_size() { return kElements; }
  constexpr auto& get_thread_buffer() { return elements; }
  constexpr const auto& get_thread_buffer() const { return elements; }

  // A slice is what one matrix instruction takes, and the first two digits pick it.
  template <index_t kOuter, index_t kInner, index_t... kZeros, index_t... kLengths>
  __device__ auto get_y_sliced_thread_data(sequence<kOuter, kInner, kZeros...>,
                                           sequence<1, 1, kLengths...>) const {
    thread_buffer<Element, (kLengths * ...)> slice;
    __builtin_memcpy(&slice, elements.data + slice_start(kOuter, kInner), sizeof(slice));
    return slice;
  }

  template <index_t kOuter, index_t kInner, index_t... kZeros, index_t... kLengths>
  __device__ void set_y_sliced_thread_data(sequence<kOuter, kInner, kZeros...>,
                                           sequence<1, 1, kLengths...>,
                                           const thread_buffer<Element, (kLengths * ...)>& slice) {
    __builtin_memcpy(elements.data + slice_start(kOuter, kInner), &slice, sizeof(slice));
  }

  static constexpr index_t slice_start(index_t outer, index_t inner) {
    using Lengths = typename StaticTileDistribution::Lengths;
    return (outer * Lengths::at(1) + inner) * (kElements / Lengths::at(0) / Lengths::at(1));
  }

  thread_buffer<Element, kElements> elements;
  // For each run of bytes that was loaded. To apply them at once would be to wait for the load.
  [[no_unique_address]] std::conditional_t<
      sizeof(Element) == 1, uint32_t[kElements / StaticTileDistribution::kRun], null_type> flips;
};

template <typename Element, typename Encoding>
__device__ void tile_elementwise_inout(const auto& change, ckconv::Tile<Element, Encoding>& tile) {
#pragma unroll
  for (Element& element : tile.elements.data) change(element);
}

// Each thread transposes its own block.
template <typename Element, typename To, typename From>
__device__ void transpose_tile2d(ckconv::Tile<Element, To>& to,
                                 const ckconv::Tile<Element, From>& from) {
  using Lengths = typename ckconv::Distribution<From>::Lengths;
  constexpr index_t kRows = Lengths::at(0), kColumns = Lengths::at(1);
  if constexpr (sizeof(Element) == 2 && kRows % 2 == 0 && kColumns % 2 == 0) {
    uint32_t pairs[kRows][kColumns / 2], transposed[kColumns][kRows / 2];
    __builtin_memcpy(pairs, &from, sizeof(pairs));
#pragma unroll
    for (index_t i = 0; i < kRows / 2 * kColumns; ++i) {
      const index_t row = i / kColumns * 2, column = i % kColumns;
      const uint32_t halves = column % 2 ? 0x07060302 : 0x05040100;
      transposed[column][row / 2] =
          __builtin_amdgcn_perm(pairs[row + 1][column / 2], pairs[row][column / 2], halves);
    }
    __builtin_memcpy(to.elements.data, transposed, sizeof(transposed));
  } else {
#pragma unroll
    for (index_t i = 0; i < kRows * kColumns; ++i) {
      to.elements.data[i % kColumns * kRows + i / kColumns] = from.elements.data[i];
    }
  }
}

}  // namespace ck_tile
