// CK sorts the axes of every descriptor by recursive templates, a quarter of the compiler's time.
// This gives the same sequences by constant evaluation. It must precede CK's other headers.
#pragma once

#include <ck_tile/core/container/sequence.hpp>

namespace ck_tile {

template <index_t... kValues>
struct sequence_unique_sort<sequence<kValues...>, less<index_t>, equal<index_t>> {
 private:
  struct Sorted {
    index_t size = 0, values[sizeof...(kValues) + 1] = {};

    constexpr void insert(index_t value) {
      index_t place = 0;
      while (place < size && values[place] < value) ++place;
      if (place < size && values[place] == value) return;
      for (index_t i = size++; i > place; --i) values[i] = values[i - 1];
      values[place] = value;
    }
  };
  static constexpr Sorted kSorted = [] {
    Sorted sorted;
    (sorted.insert(kValues), ...);
    return sorted;
  }();

  template <index_t... kPlaces>
  static sequence<kSorted.values[kPlaces]...> spelled(sequence<kPlaces...>);

 public:
  using type = decltype(spelled(make_index_sequence<kSorted.size>{}));
};

template <index_t... kValues>
struct sequence_unique_sort<const sequence<kValues...>, less<index_t>, equal<index_t>>
    : sequence_unique_sort<sequence<kValues...>, less<index_t>, equal<index_t>> {};

}  // namespace ck_tile
