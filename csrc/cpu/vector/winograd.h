// Winograd's transforms of one tile, with channels on the lanes. A form of one axis has one line.
#pragma once

#include "cpu/vector/simd.h"
#include "cpu/vector/toom_cook.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {
namespace {

// Loads Count rows that lie `stride` apart, of which `first` is the one at `begin`.
template <int Count>
CKCONV_INLINE void load_between(const float* first, int64_t stride, int begin, int end,
                                Vec (&to)[Count]) {
  if (end - begin == Count) {
    CKCONV_UNROLL for (int i = 0; i < Count; ++i) to[i] = load(first + i * stride);
  } else {
    CKCONV_UNROLL for (int i = 0; i < Count; ++i) {
      to[i] = i >= begin && i < end ? load(first + (i - begin) * stride) : Vec{};
    }
  }
}

template <int Axes, int N>
void transform_inputs(const Grid& grid, int64_t length, PointRows to) {
  constexpr int kLines = Axes == 2 ? N : 1;
  const Grid from = grid;
  const bool is_whole = from.end[0] - from.begin[0] == kLines && from.end[1] - from.begin[1] == N;
  // A tile at an edge is first copied into the midst of zeros.
  Vec padded[kLines][N];
  if (!is_whole) {
    CKCONV_UNROLL for (int i = 0; i < kLines; ++i) {
      CKCONV_UNROLL for (int j = 0; j < N; ++j) padded[i][j] = Vec{};
    }
  }
  const int64_t line_stride = is_whole ? from.strides[0] : N * kLanes;
  const int64_t stride = is_whole ? from.strides[1] : kLanes;
  for (int64_t channel = 0; channel < length; channel += kLanes) {
    for (int i = from.begin[0]; !is_whole && i < from.end[0]; ++i) {
      const float* row = from.data + (i - from.begin[0]) * from.strides[0] + channel;
      CKCONV_ROLLED for (int j = from.begin[1]; j < from.end[1]; ++j) {
        padded[i][j] = load(row + (j - from.begin[1]) * from.strides[1]);
      }
    }
    const float* line = is_whole ? from.data + channel : reinterpret_cast<const float*>(padded);
    Vec lines[kLines][N], values[N], points[N];
    CKCONV_ROLLED for (int i = 0; i < kLines; ++i) {
      CKCONV_UNROLL for (int j = 0; j < N; ++j) values[j] =
          load(line + i * line_stride + j * stride);
      project(values, lines[i]);
    }
    if constexpr (Axes == 1) {
      CKCONV_UNROLL for (int j = 0; j < N; ++j)
          store(to.data + j * to.stride + channel, lines[0][j]);
    } else {
      CKCONV_ROLLED for (int j = 0; j < N; ++j) {
        CKCONV_UNROLL for (int i = 0; i < N; ++i) values[i] = lines[i][j];
        project(values, points);
        float* column = to.data + j * to.stride + channel;
        CKCONV_UNROLL for (int i = 0; i < N; ++i) store(column + i * N * to.stride, points[i]);
      }
    }
  }
}

// The grid begins at zero.
template <int Axes, int N, int Taps>
void transform_weights(const Grid& grid, int64_t length, PointRows to) {
  const Grid from = grid;
  for (int64_t at = 0; at < length; at += kLanes) {
    Vec line[Taps], columns[Taps][Taps];
    if constexpr (Axes == 1) {
      load_between(from.data + at, from.strides[1], 0, from.end[1], line);
    } else {
      CKCONV_UNROLL for (int j = 0; j < Taps; ++j) {
        const bool inside = j < from.end[1];
        load_between(from.data + inside * j * from.strides[1] + at, from.strides[0], 0,
                     inside * from.end[0], columns[j]);
      }
    }
    float* point = to.data + at;
    CKCONV_UNROLL for (int i = 0; i < (Axes == 2 ? N : 1); ++i) {
      if constexpr (Axes == 2) {
        CKCONV_UNROLL for (int j = 0; j < Taps; ++j) line[j] = value_at<N>(i, columns[j]);
      }
      CKCONV_UNROLL for (int j = 0; j < N; ++j, point += to.stride) {
        store(point, value_at<N>(j, line));
      }
    }
  }
}

CKCONV_INLINE Vec size_of_each(Vec values) { return Vec(Words(values) & 0x7fffffff); }

// Of values that are not negative, so that a NaN is the largest.
CKCONV_INLINE Vec larger_size(Vec a, Vec b) {
  const Integers left = Integers(a), right = Integers(b);
  return Vec(left > right ? left : right);
}

template <int Distance, int... Lane>
CKCONV_INLINE Vec swap_lanes(Vec values, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
#else
  return __builtin_shuffle(values, Words{(Lane ^ Distance)...});
#endif
}

// Gives every lane the join of all.
template <int Distance = kLanes / 2, class Join>
CKCONV_INLINE Vec across_lanes(Vec values, Join join) {
  values = join(values, swap_lanes<Distance>(values, std::make_integer_sequence<int, kLanes>{}));
  if constexpr (Distance > 1) return across_lanes<Distance / 2>(values, join);
  return values;
}

// `sizes` holds each pixel's largest channels.
template <int Side>
CKCONV_INLINE bool is_trusted(Vec largest_product, const Vec (*sizes)[Side], const int (&end)[2]) {
  largest_product = across_lanes(largest_product, larger_size);
  if (!(largest_product[0] < kMostProduct)) return false;
  const Vec least = largest_product * kLeastShare;
  // One bit for each pixel.
  Words seen{}, bit = Words{} + 1;
  for (int i = 0; i < end[0]; ++i) {
    for (int j = 0; j < end[1]; ++j, bit += bit) seen |= sizes[i][j] >= least ? bit : Words{};
  }
  const auto either = [](Vec a, Vec b) { return Vec(Words(a) | Words(b)); };
  return Words(across_lanes(Vec(seen), either))[0] == bit[0] - 1;
}

// Transforms one vector of channels back, and calls visit(line, its results) on the first `count`
// lines. Returns the size of each channel's largest product.
template <int Axes, int N, int Side, class Visit>
CKCONV_INLINE Vec combine_tile(const float* products, int64_t stride, int count, Visit visit) {
  Vec largest{}, lines[Axes == 2 ? Side : 1][N], points[N], results[Side];
  const auto load_points = [&](const float* first, int64_t step, Vec(&to)[N]) {
    Vec size{};
    CKCONV_UNROLL for (int p = 0; p < N; ++p) {
      to[p] = load(first + p * step);
      size = p ? larger_size(size, size_of_each(to[p])) : size_of_each(to[p]);
    }
    largest = larger_size(largest, size);
  };
  if constexpr (Axes == 1) {
    load_points(products, stride, lines[0]);
  } else {
    CKCONV_ROLLED for (int j = 0; j < N; ++j) {
      load_points(products + j * stride, N * stride, points);
      combine(points, results);
      CKCONV_UNROLL for (int i = 0; i < Side; ++i) lines[i][j] = results[i];
    }
  }
  CKCONV_ROLLED for (int i = 0; i < (Axes == 2 ? count : 1); ++i) {
    combine(lines[i], results);
    visit(i, results);
  }
  return largest;
}

template <int Axes, int N, int Side>
bool transform_outputs(PointRows from, int64_t length, const int (&end)[2], float* to) {
  const int64_t width = (length + kLanes - 1) / kLanes * kLanes, line_stride = end[1] * width;
  Vec largest{}, sizes[Axes == 2 ? Side : 1][Side];
  for (int64_t channel = 0; channel < length; channel += kLanes) {
    // What a short line spills into the next is overwritten.
    const auto write = [&](int i, const Vec(&outputs)[Side]) {
      CKCONV_UNROLL for (int j = 0; j < Side; ++j) {
        store(to + i * line_stride + j * width + channel, outputs[j]);
        const Vec size = size_of_each(outputs[j]);
        sizes[i][j] = channel ? larger_size(sizes[i][j], size) : size;
      }
    };
    largest = larger_size(
        largest, combine_tile<Axes, N, Side>(from.data + channel, from.stride, end[0], write));
  }
  return is_trusted(largest, sizes, end);
}

template <int Axes, int N, int Taps>
float add_tap_gradients(PointRows from, int64_t length, const TapSums& sums, float so_far) {
  const TapSums to = sums;
  Vec largest = splat(so_far);
  for (int64_t channel = 0; channel < length; channel += kLanes) {
    const auto add = [&](int i, const Vec(&taps)[Taps]) {
      CKCONV_UNROLL for (int j = 0; j < Taps; ++j) {
        if (j == to.end[1]) break;
        float* sum = to.data + i * to.strides[0] + j * to.strides[1] + channel;
        store(sum, load(sum) + taps[j]);
      }
    };
    Vec sizes = combine_tile<Axes, N, Taps>(from.data + channel, from.stride, to.end[0], add);
    // The lanes past the end hold whatever followed the inputs.
    for (int64_t lane = length - channel; lane < kLanes; ++lane) sizes[lane] = 0;
    largest = larger_size(largest, sizes);
  }
  return across_lanes(largest, larger_size)[0];
}

template <Form F>
constexpr Transforms transforms_of() {
  constexpr int kSide = F.outputs + F.taps - 1;
  Transforms result{.inputs = transform_inputs<F.axes, kSide>,
                    .weights = transform_weights<F.axes, kSide, F.taps>,
                    .outputs = transform_outputs<F.axes, kSide, F.outputs>};
  if constexpr (F.sums_gradients) {
    result.gradients = transform_weights<F.axes, kSide, F.outputs>;
    result.add_taps = add_tap_gradients<F.axes, kSide, F.taps>;
  }
  return result;
}

constexpr bool fits_buffers(Form form) {
  const auto area = [&](int side) { return form.axes == 2 ? side * side : side; };
  return area(form.outputs) <= kMostTileOutputs &&
         area(form.outputs + form.taps - 1) <= kMostPoints;
}

template <class Indices = std::make_integer_sequence<int, kFormCount>>
struct EveryForm;

template <int... Index>
struct EveryForm<std::integer_sequence<int, Index...>> {
  static_assert((fits_buffers(kForms[Index]) && ...));
  static constexpr Transforms kTransforms[] = {transforms_of<kForms[Index]>()...};
};

}  // namespace
}  // namespace ckconv::cpu
