// Reductions of a matrix's rows or columns, and softmax. As in path.cc, the table at the end is
// the only symbol that this file may give to the linker.
#include "cpu/support/row_loops.h"
#include "cpu/vector/math.h"

namespace ckconv::cpu {
namespace {

// One running sum would drift over more terms than these.
constexpr int64_t kShortSum = 64;
// So many stay in the first-level cache from pass to pass.
constexpr int64_t kCachedElements = 2048;

constexpr auto kAdd = [](Vec a, Vec b) { return a + b; };
constexpr auto kMultiply = [](Vec a, Vec b) { return a * b; };
constexpr auto kSmaller = [](Vec a, Vec b) { return b != b ? b : at_most(a, b); };
constexpr auto kLarger = [](Vec a, Vec b) { return b != b ? b : at_least(a, b); };
constexpr auto kLargerNumber = [](Vec a, Vec b) { return at_least(a, b); };  // May drop a NaN.

CKCONV_INLINE Vec padded(Vec values, Whole, float) { return values; }
CKCONV_INLINE Vec padded(Vec values, Part part, float padding) {
  return lane_numbers() < uint32_t(part.count) ? values : splat(padding);
}

// Leaves the result in every lane.
template <class Join>
CKCONV_INLINE Vec across_lanes(Vec values, Join join) {
  CKCONV_UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    values = join(values, permute(values, lane_numbers() ^ distance));
  }
  return values;
}

// The sum of term(first element, lanes) over a row's vectors.
template <class Term>
CKCONV_INLINE float row_sum(int64_t count, Term term) {
  double total = 0;
  for (int64_t first = 0; first < count; first += kShortSum * kLanes) {
    Vec sum{};
    for_each_vector(smaller(kShortSum * kLanes, count - first),
                    [&](int64_t i, auto lanes) { sum += term(first + i, lanes); });
    total += across_lanes(sum, kAdd)[0];
  }
  return float(total);
}

// Four running results hide the latency of `join`.
template <class T, class Join>
CKCONV_INLINE Vec row_fold(const T* row, int64_t count, float neutral, Join join) {
  Vec total = splat(neutral);
  int64_t done = 0;
  if (count >= 4 * kLanes) {
    Vec four[] = {total, total, total, total};
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
      CKCONV_UNROLL for (int i = 0; i < 4; ++i) {
        four[i] = join(four[i], load(row + done + i * kLanes));
      }
    }
    total = join(join(four[0], four[1]), join(four[2], four[3]));
  }
  for_each_vector(count - done, [&](int64_t i, auto lanes) {
    total = join(total, padded(load(row + done + i, lanes), lanes, neutral));
  });
  return across_lanes(total, join);
}

// Calls `body` with the fold's neutral value, and with what joins two vectors.
template <class Body>
CKCONV_INLINE void with_fold(Fold fold, Body body) {
  switch (fold) {
    case Fold::sum:
      return body(0.f, kAdd);
    case Fold::maximum:
      return body(-kInfinity, kLarger);
    case Fold::minimum:
      return body(kInfinity, kSmaller);
    case Fold::product:
      return body(1.f, kMultiply);
  }
}

__attribute__((flatten)) void reduce_rows(Fold fold, const float* x, int64_t stride, int64_t rows,
                                          int64_t columns, float* y) {
  with_fold(fold, [&](float neutral, auto join) {
    for (int64_t row = 0; row < rows; ++row, x += stride) {
      const auto term = [&](int64_t i, auto lanes) { return load(x + i, lanes); };
      y[row] = fold == Fold::sum ? row_sum(columns, term) : row_fold(x, columns, neutral, join)[0];
    }
  });
}

// A band of rows at a time, so that each of its cache lines is fetched once.
__attribute__((flatten)) void reduce_columns(Fold fold, const float* x, int64_t stride,
                                             int64_t rows, int64_t columns, float* y) {
  with_fold(fold, [&](float neutral, auto join) {
    for_each_vector(columns, [&](int64_t i, auto lanes) { store(y + i, splat(neutral), lanes); });
    for (int64_t first = 0; first < rows; first += kShortSum) {
      for_each_vector(columns, [&](int64_t column, auto lanes) {
        Vec part = splat(neutral);
        for (int64_t row = first; row < smaller(first + kShortSum, rows); ++row) {
          part = join(part, load(x + row * stride + column, lanes));
        }
        store(y + column, join(load(y + column, lanes), part), lanes);
      });
    }
  });
}

// 2^24 e^x, for x up to 0. The factor cancels in a softmax, and lifts what would be subnormal. At
// the lower bound the power of two has no bit set, so a mask gives 0 with no slow underflow.
CKCONV_INLINE Vec scaled_exp(Vec x) {
  const auto [power, rest] = split_exponential(at_least(x, splat(-104.6f)));
  const Vec scale = two_to_the(power + 24);
  return multiply_add(rest, scale, scale);
}

template <class X, class Y>
CKCONV_INLINE void softmax_row(const X* x, int64_t count, float* powers, Y* y) {
  const Vec most = row_fold(x, count, -kInfinity, kLargerNumber);  // A NaN still reaches the sum.
  const float total = row_sum(count, [&](int64_t i, auto lanes) {
    const Vec power = scaled_exp(padded(load(x + i, lanes) - most, lanes, -kInfinity));
    store(powers + i, power);
    // The other two passes do too little to hide a wait for memory.
    __builtin_prefetch(y + i, 1);
    __builtin_prefetch(x + count + i);
    return power;
  });
  const float share = 1 / total;
  for_each_vector(count,
                  [&](int64_t i, auto lanes) { store(y + i, load(powers + i) * share, lanes); });
}

// The logarithm of a sum of powers, from the count of those that are 1 and the scaled sum of the
// others. So a likely class keeps the digits of its logarithm, which is near 0.
CKCONV_INLINE Vec log_of_total(Vec ones, Vec others) {
  const Vec excess = multiply_add(others, splat(0x1p-24f), ones - 1);
  return excess < 1 ? log1p(excess) : log(excess + 1);
}

// Counts a distance of 0 from the maximum, and gives the scaled power of any other.
CKCONV_INLINE Vec power_below_one(Vec distance, Vec& ones) {
  ones += distance == 0 ? splat(1) : Vec{};
  return distance == 0 ? Vec{} : scaled_exp(distance);
}

// Up to a vector of short rows share one logarithm.
template <class X, class Y>
CKCONV_INLINE void log_softmax_rows(const X* x, int64_t rows, int64_t count, Y* y) {
  float most[kLanes], ones[kLanes] = {}, others[kLanes] = {}, shifts[kLanes];
  for (int64_t row = 0; row < rows; ++row) {
    most[row] = row_fold(x + row * count, count, -kInfinity, kLargerNumber)[0];
  }
  for (int64_t row = 0, at = 0; row < rows; ++row, at += count) {
    Vec counts{};
    others[row] = row_sum(count, [&](int64_t i, auto lanes) {
      __builtin_prefetch(y + at + i, 1);
      __builtin_prefetch(x + at + rows * count + i);
      return power_below_one(padded(load(x + at + i, lanes) - most[row], lanes, -kInfinity),
                             counts);
    });
    ones[row] = across_lanes(counts, kAdd)[0];
  }
  store(shifts, log_of_total(load(ones), load(others)));
  for (int64_t row = 0, at = 0; row < rows; ++row, at += count) {
    for_each_vector(count, [&](int64_t i, auto lanes) {
      store(y + at + i, load(x + at + i, lanes) - most[row] - shifts[row], lanes);
    });
  }
}

// Some columns of a matrix, as `count` vectors that lie `step` apart. Where the matrix is narrow,
// a vector holds `rows` of its rows, and the last one perhaps fewer.
template <class Lanes>
struct Strip {
  int64_t count;
  int64_t step;
  Lanes lanes;
  Part last_lanes;
  int rows;
  Words next_row;  // For each lane, that of the same column in the next row, round and round.

  template <class Body>
  CKCONV_INLINE void for_each(Body body) const {
    for (int64_t i = 0; i + 1 < count; ++i) body(i, lanes);
    body(count - 1, last_lanes);
  }

  template <class Join>
  CKCONV_INLINE Vec across_rows(Vec values, Join join) const {
    Vec total = values;
    for (int row = 1; row < rows; ++row) total = join(total, values = permute(values, next_row));
    return total;
  }
};

template <bool kIsLog, class X, class Y, class Lanes>
CKCONV_INLINE void softmax_strip(const X* x, const Strip<Lanes> strip, float* kept, Y* y) {
  Vec most = splat(-kInfinity);
  strip.for_each([&](int64_t i, auto lanes) {
    const Vec values = padded(load(x + i * strip.step, lanes), lanes, -kInfinity);
    store(kept + i * kLanes, values);
    most = kLargerNumber(most, values);
  });
  most = strip.across_rows(most, kLargerNumber);
  Vec total{}, ones{};
  for (int64_t first = 0; first < strip.count; first += kShortSum) {
    Vec sum{};
    for (int64_t i = first; i < smaller(first + kShortSum, strip.count); ++i) {
      const Vec distance = load(kept + i * kLanes) - most;
      const Vec power = kIsLog ? power_below_one(distance, ones) : scaled_exp(distance);
      store(kept + i * kLanes, kIsLog ? distance : power);
      sum += power;
    }
    total += sum;
  }
  total = strip.across_rows(total, kAdd);
  const Vec by = kIsLog ? log_of_total(strip.across_rows(ones, kAdd), total) : 1 / total;
  strip.for_each([&](int64_t i, auto lanes) {
    const Vec each = load(kept + i * kLanes);
    store(y + i * strip.step, kIsLog ? each - by : each * by, lanes);
  });
}

template <bool kIsLog, class X, class Y>
CKCONV_INLINE void softmax_of(const X* x, const Softmax& work, Y* y) {
  const int64_t outer = work.outer, length = work.length, inner = work.inner, size = length * inner;
  float* const powers = work.scratch;
  if (inner == 1 && kIsLog) {
    const int64_t block = smaller(kLanes, 1 + kCachedElements / length);
    for (int64_t row = 0; row < outer; row += block) {
      log_softmax_rows(x + row * size, smaller(block, outer - row), length, y + row * size);
    }
  } else if (inner == 1) {
    for (int64_t at = 0; at < outer * size; at += size) softmax_row(x + at, length, powers, y + at);
  } else if (2 * inner <= kLanes) {
    const int rows = int(kLanes / inner), width = rows * int(inner);
    const int64_t count = (length + rows - 1) / rows;
    const Words next_row = (lane_numbers() + uint32_t(inner)) % uint32_t(width);
    const Strip<Part> strip{count, width,   {width}, {int(size - (count - 1) * width)},
                            rows,  next_row};
    for (int64_t at = 0; at < outer * size; at += size)
      softmax_strip<kIsLog>(x + at, strip, powers, y + at);
  } else {
    for (int64_t at = 0; at < outer * size; at += size) {
      for_each_vector(work.columns, [&]<class Lanes>(int64_t column, Lanes lanes) {
        const Part last{int(smaller(kLanes, work.columns - column))};
        const Strip<Lanes> strip{length, inner, lanes, last, 1, {}};
        softmax_strip<kIsLog>(x + at + column, strip, powers, y + at + column);
      });
    }
  }
}

__attribute__((flatten)) void softmax(DType x_dtype, const void* x, const Softmax& work,
                                      DType y_dtype, void* y) {
  with_type(x_dtype, [&]<class X>(X) {
    with_type(y_dtype, [&]<class Y>(Y) {
      const auto* from = static_cast<const X*>(x);
      auto* to = static_cast<Y*>(y);
      work.is_log ? softmax_of<true>(from, work, to) : softmax_of<false>(from, work, to);
    });
  });
}

}  // namespace

#if defined(CKCONV_PATH_AVX512)
constinit const RowLoops avx512_row_loops = {reduce_rows, reduce_columns, softmax};
#elif defined(CKCONV_PATH_AVX2)
constinit const RowLoops avx2_row_loops = {reduce_rows, reduce_columns, softmax};
#else
constinit const RowLoops portable_row_loops = {reduce_rows, reduce_columns, softmax};
#endif

}  // namespace ckconv::cpu
