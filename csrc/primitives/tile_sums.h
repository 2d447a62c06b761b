// A workgroup's tile of fp32 or int32 sums, in registers, on the vector or the matrix units.
//
//   add<kDepth>(a, a_stride, b, b_stride, depth)   adds the product of two tiles in shared memory,
//                                                  which are zero from `depth` on
//   visit<kBand>(function)                         calls function(row, column, sum) for the
//                                                  thread's sums in the first kBand rows, and
//                                                  keeps what it returns
//   drop<kBand>()                                  moves the other rows up to their place
#pragma once

#include "primitives/matrix_unit.h"
#include "primitives/tiles.h"

namespace ckconv::primitives {

// So a loop can take registers in turn, which an index would put on the stack.
template <int kBy, typename T, int kHigh, int kWide>
__device__ void move_up(T (&rows)[kHigh][kWide]) {
#pragma unroll
  for (int i = kBy; i < kHigh; ++i) {
#pragma unroll
    for (int j = 0; j < kWide; ++j) rows[i - kBy][j] = rows[i][j];
  }
}

template <Type kType, int kRows, int kColumns, int kAcross = lesser(kColumns / 4, 16)>
class VectorSums {
 public:
  template <int kDepth>
  __device__ void add(const Bits<kType>* a, int a_stride, const Bits<kType>* b, int b_stride,
                      int depth) {
#pragma unroll 1
    for (int first = 0; first < lesser(depth, kDepth); first += kRun) {
      Run columns[kWide];
#pragma unroll
      for (int j = 0; j < kWide; ++j) {
        columns[j] = Run::load(b, column(j) * b_stride + first);
      }
#pragma unroll
      for (int i = 0; i < kHigh; ++i) {
        add_to_row(sums_[i], Run::load(a, row(i) * a_stride + first), columns);
      }
    }
  }

  template <int kBand, typename Function>
  __device__ void visit(const Function& function) {
    static_assert(kBand % kDown == 0);
#pragma unroll
    for (int i = 0; i < kBand / kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kWide; ++j) {
        sums_[i][j] = function(row(i), column(j), sums_[i][j]);
      }
    }
  }

  // As row_sums.h describes it.
  template <typename Function>
  __device__ void visit_rows(const Function& function) {
#pragma unroll
    for (int i = 0; i < kHigh; ++i) {
#pragma unroll
      for (int j = 0; j < kWide; ++j) sums_[i][j] = function(i, j * kAcross, sums_[i][j]);
    }
  }

  template <int kBand>
  __device__ void drop() {
    move_up<kBand / kDown>(sums_);
  }

  __device__ static int row(int i) { return unsigned(thread_index()) / kAcross + i * kDown; }
  __device__ static int first_column() { return column(0); }

 private:
  static constexpr int kDown = kTileThreads / kAcross;
  static constexpr int kHigh = kRows / kDown, kWide = kColumns / kAcross;
  // Without dot products, each byte of a run takes a register.
  static constexpr int kRun = kType == Type::int8 && !kHasPairProduct ? 4 : kVectorWidth<kType>;
  using Run = Packed<Bits<kType>, kRun>;

  __device__ static int column(int j) { return unsigned(thread_index()) % kAcross + j * kAcross; }

  __device__ static void add_to_row(Sum<kType> (&sums)[kWide], const Run& a,
                                    const Run (&b)[kWide]) {
    constexpr bool kInPairs = kType == Type::fp16 && kHasPairProduct;
    constexpr bool kInWords = kInPairs || kType == Type::int8;
    using Words = Packed<uint32_t, sizeof(Run) / 4>;
#pragma unroll
    for (int e = 0; e < (kInWords ? int{sizeof(Run)} / 4 : kRun); ++e) {
#pragma unroll
      for (int j = 0; j < kWide; ++j) {
        if constexpr (kType == Type::int8) {
          sums[j] = add_quad_product(bit_cast<Words>(a)[e], bit_cast<Words>(b[j])[e], sums[j]);
        } else if constexpr (kInPairs) {
          sums[j] = add_pair_product(bit_cast<Words>(a)[e], bit_cast<Words>(b[j])[e], sums[j]);
        } else {
          sums[j] = __builtin_fmaf(to_float<kType>(a[e]), to_float<kType>(b[j][e]), sums[j]);
        }
      }
    }
  }

  Sum<kType> sums_[kHigh][kWide] = {};
};

template <Type kType, int kRows, int kColumns>
class MatrixSums {
 public:
  template <int kDepth>
  __device__ void add(const Bits<kType>* a, int a_stride, const Bits<kType>* b, int b_stride, int) {
    // Unrolled, it loads all factors first, and the largest leave no registers for that.
    constexpr int kUnrolled = sizeof(MatrixUnit::Factor) > 16 ? 1 : kDepth / kBlockDepth;
#pragma unroll kUnrolled
    for (int first = 0; first < kDepth; first += kBlockDepth) {
      MatrixUnit::Factor columns[kWide];
#pragma unroll
      for (int j = 0; j < kWide; ++j) {
        columns[j] = load<true>(b + column(j) * b_stride + first, b_stride);
      }
#pragma unroll
      for (int i = 0; i < kHigh; ++i) {
        const auto rows = load<false>(a + row(i) * a_stride + first, a_stride);
#pragma unroll
        for (int j = 0; j < kWide; ++j) {
          MatrixUnit::multiply_add<kType>(rows, columns[j], blocks_[i][j]);
        }
      }
    }
  }

  template <int kBand, typename Function>
  __device__ void visit(const Function& function) {
    static_assert(kBand % (16 * kDown) == 0);
#pragma unroll
    for (int i = 0; i < kBand / (16 * kDown); ++i) {
#pragma unroll
      for (int j = 0; j < kWide; ++j) {
#pragma unroll
        for (int n = 0; n < MatrixUnit::kSums; ++n) {
          blocks_[i][j][n] =
              function(row(i) + MatrixUnit::row(n), column(j) + MatrixUnit::column(n),
                       Sum<kType>{blocks_[i][j][n]});
        }
      }
    }
  }

  template <int kBand>
  __device__ void drop() {
    move_up<kBand / (16 * kDown)>(blocks_);
  }

 private:
  static constexpr int kBlockDepth = 32 / sizeof(Bits<kType>);
  static constexpr int kWaves = kTileThreads / MatrixUnit::kWave;
  static constexpr int kAcross =
      greater(lesser(ceil_div(kColumns, 32), kWaves / 2), kWaves * 16 / kRows);
  static constexpr int kDown = kWaves / kAcross;
  static constexpr int kHigh = kRows / (16 * kDown), kWide = kColumns / (16 * kAcross);

  // Of a block.
  __device__ static int row(int i) { return (wave() / kAcross + i * kDown) * 16; }
  __device__ static int column(int j) { return (wave() % kAcross + j * kAcross) * 16; }
  __device__ static unsigned wave() { return unsigned(thread_index()) / MatrixUnit::kWave; }

  template <bool kIsRight>
  __device__ static MatrixUnit::Factor load(const Bits<kType>* lines, int stride) {
    return MatrixUnit::load<kIsRight>(reinterpret_cast<const uint16_t*>(lines),
                                      stride / (kBlockDepth / 16));
  }

  MatrixUnit::SumsOf<Sum<kType>> blocks_[kHigh][kWide] = {};
};

template <Type kType, int kRows, int kColumns>
using TileSums =
    typename Choice<kHasMatrixUnit && kType != Type::fp32, MatrixSums<kType, kRows, kColumns>,
                    VectorSums<kType, kRows, kColumns>>::Chosen;

__host__ __device__ constexpr int bits_of(int power_of_two) {
  int bits = 0;
  while (1 << bits < power_of_two) ++bits;
  return bits;
}

// Sums on their way out. In shared memory they are dealt anew, as vectors along the rows, and so
// the code that finishes them is there only once.
template <int kRows, int kColumns, typename Number = float>
struct Band {
  static constexpr int kStride = kColumns + 4, kWidth = 8;

  alignas(16) Number at[kRows * kStride];

  template <typename Sums>
  __device__ void take(Sums& sums) {
    sums.template visit<kRows>(
        [&](int row, int column, Number sum) { return at[row * kStride + column] = sum; });
  }

  // Calls store(row, column, lanes) for all before `rows` and `columns`.
  template <int kLanes, typename Store>
  __device__ void deal(int rows, int columns, const Store& store) const {
    // Single sums are dealt by the least power of two that holds a row, so few threads idle.
    int shift = bits_of(kColumns / kLanes);
    while (kLanes == 1 && shift > 0 && 1 << (shift - 1) >= columns) --shift;
    const int column = (thread_index() & ((1 << shift) - 1)) * kLanes;
    if (column >= columns) return;
#pragma unroll 1
    for (int row = thread_index() >> shift; row < rows; row += kTileThreads >> shift) {
      store(row, column, load_words<kLanes, Number>(at, row * kStride + column));
    }
  }

  template <typename Store>
  __device__ void deal(int rows, int columns, bool in_vectors, const Store& store) const {
    in_vectors ? deal<kWidth>(rows, columns, store) : deal<1>(rows, columns, store);
  }
};

}  // namespace ckconv::primitives
