// An expression of tensors that broadcast.
#pragma once

#include "primitives/program.h"

namespace ckconv::primitives {

// A thread takes kVectors runs of kWidth elements on the last axis at once, kRounds times.
// Stored is Tensor, or QuantizedTensor for an expression that may quantize.
template <typename Code, int kWidth, int kVectors, int kInputs, int kRank, typename Index,
          int kRounds, typename Stored>
struct Elementwise {
  static constexpr int kThreads = 256;

  enum class Reach { whole, single, vectors, scalars };

  // Sizes are the last `rank` of an array. Those of a last axis count vectors.
  struct Input {
    Stored tensor;
    Index offset;
    Reach reach;
    Index sizes[kRank];
  };

  Stored y;
  Index count;  // Of vectors.
  int rank;
  Index sizes[kRank];
  Input inputs[kInputs];
  Code program;

  __device__ void run() const {
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const Index tile = Index(workgroup_x()) * kRounds + round;
      const Index first = tile * kVectors * kThreads + thread_index();
      if (first >= count) return;
      Place places[kVectors];
#pragma unroll
      for (int i = 0; i < kVectors; ++i) places[i] = place_of(first, i * kThreads);
      const Values results = evaluate([&](int number) { return load(inputs[number], places); });
      with_type_of(y, [&](const Stored& known) {
#pragma unroll
        for (int i = 0; i < kVectors; ++i) {
          if (i > 0 && i * kThreads >= count - first) return;
          known.store_any(int64_t{places[i].flat} * kWidth, bit_cast<Vectors>(results).at[i]);
        }
      });
    }
  }

 private:
  using Values = Lanes<kWidth * kVectors>;
  struct Vectors {
    Lanes<kWidth> at[kVectors];
  };
  struct Place {
    Index flat, position[kRank];
  };

  // What lies past the end reads the last vector again, so that no load is in a branch.
  __device__ Place place_of(Index first, int further) const {
    Place place{first + lesser<Index>(further, count - 1 - first), {}};
    Index rest = place.flat;
#pragma unroll
    for (int axis = kRank - 1; axis >= 0; --axis) {
      place.position[axis] = rest;
      if (axis > 0 && axis > kRank - rank) place.position[axis] = take_digit(rest, sizes[axis]);
    }
    return place;
  }

  __device__ Values evaluate(const auto& operand) const {
    if constexpr (kIsSame<Stored, Tensor>) {
      return program.run(Values{}, operand);
    } else {
      return program.run(Values{}, operand, [&](Instruction step, Values value) {
        return run_quantizing<true>(step, value, [&](int n) { return inputs[n].tensor.data; });
      });
    }
  }

  __device__ static void with_type_of(const Tensor& tensor, const auto& use) {
    kVectors == 1 || tensor.element_bytes() == 1 ? use(tensor) : tensor.with_known_type(use);
  }

  __device__ static void with_type_of(const QuantizedTensor& tensor, const auto& use) {
    kVectors == 1 ? use(tensor) : tensor.with_known_type(use);
  }

  __device__ Values load(const Input& x, const Place (&places)[kVectors]) const {
    Index sources[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) sources[i] = x.reach == Reach::whole ? places[i].flat : 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      if (x.reach < Reach::vectors) break;
      if (axis < kRank - rank) continue;
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        sources[i] =
            sources[i] * x.sizes[axis] + lesser(places[i].position[axis], x.sizes[axis] - 1);
      }
    }
    if (kWidth > 1 && (x.reach == Reach::single || x.reach == Reach::scalars)) {
      static_assert(kWidth == 1 || kVectors == 1);
      return Values::all(x.tensor.template load_any<1>(x.offset + sources[0]).at[0]);
    }
    Vectors loaded;
    with_type_of(x.tensor, [&](const Stored& known) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        loaded.at[i] = known.template load_any<kWidth>(x.offset + sources[i] * kWidth);
      }
    });
    return bit_cast<Values>(loaded);
  }
};

}  // namespace ckconv::primitives
