// The ops that move elements. They keep every bit, unless they change the type.
#pragma once

#include "primitives/tensors.h"

namespace ckconv::primitives {

constexpr int kMaxRank = 6;

// The result as `count` vectors of `width` elements, of which a thread takes `rounds`.
struct VectorWalk {
  static constexpr int kThreads = 256;

  int64_t count;
  int width, rounds;

  template <typename Visit>
  __device__ void for_each_vector(const Visit& visit) const {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const int64_t flat = (int64_t{workgroup_x()} * rounds + round) * kThreads + thread_index();
      if (flat < count) visit(flat);
    }
  }

  // Calls `use` with a Packed of a vector's size.
  template <typename Use>
  __device__ void with_vector_of(const Tensor& y, const Use& use) const {
    const int bytes = width * y.element_bytes();
    if (bytes == 16) return use(Packed<uint32_t, 4>{});
    if (bytes == 8) return use(Packed<uint32_t, 2>{});
    if (bytes == 4) return use(Packed<uint32_t, 1>{});
    if (bytes == 2) return use(Packed<uint16_t, 1>{});
    use(Packed<uint8_t, 1>{});
  }

  // Both places count vectors.
  __device__ void move(const void* x, int64_t source, const Tensor& y, int64_t target) const {
    with_vector_of(y, [&](auto vector) {
      using Vector = decltype(vector);
      static_cast<Vector*>(y.data)[target] = static_cast<const Vector*>(x)[source];
    });
  }

  __device__ void fill(const Tensor& y, int64_t target, float value) const {
#pragma unroll 1
    for (int i = 0; i < width; ++i) y.store_any(target * width + i, Lanes<1>{value});
  }
};

// A slice, a pad, a repetition or a transpose, as ckconv_ort/kernels/plan/copying.py describes it.
// A thread takes its rounds kAtOnce at a time, so that they share the branches.
template <typename Index>
struct Copy : VectorWalk {
  static constexpr int kAtOnce = 4;

  enum class Kind { same, slice, wrap, constant, reflect, edge };

  struct Axis {
    Index size, x_size, x_stride;
    int start, step;
    Kind kind;

    __device__ Index source_of(Index position) const {
      const auto clamped = [&](Index at) { return lesser(greater(at, Index{0}), x_size - 1); };
      if (kind == Kind::slice) return clamped(start < 0 ? start + x_size : start) + position * step;
      position += Index{start} * step;
      if (kind == Kind::constant) return position;
      if (kind == Kind::edge) return clamped(position);
      const Index period = kind == Kind::wrap ? x_size : greater(2 * x_size - 2, Index{1});
      position = greater(position, -position);
      const Index phase = take_digit(position, period);
      return kind == Kind::wrap ? phase : lesser(phase, period - phase);
    }
  };

  Tensor x, y;  // If their types differ, a vector is one element.
  float constant;
  int rank;
  Axis axes[kMaxRank];

  __device__ void run() const {
#pragma unroll 1
    for (int round = 0; round < rounds; round += kAtOnce) {
      const int64_t first = (int64_t{workgroup_x()} * rounds + round) * kThreads + thread_index();
      if (first >= count) return;
      const int64_t left = count - first;
      Index sources[kAtOnce];
      find(first, left, sources);
      if (x.type == y.type) {
        with_vector_of(y, [&](auto vector) {
          auto* const to = static_cast<decltype(vector)*>(y.data) + first;
          const auto* const from = static_cast<const decltype(vector)*>(x.data);
          copy(sources, [&](Index at) { return from[at]; }, [&](int i, auto v) { to[i] = v; });
        });
      } else {
        x.with_known_type([&](const Tensor& from) {
          copy(
              sources, [&](Index at) { return from[at]; },
              [&](int i, float v) { y.store(first + i, v); });
        });
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (sources[i] < 0 && i * kThreads < left) fill(y, first + i * kThreads, constant);
      }
    }
  }

 private:
  // A vector in the padding or past the end gets -1.
  __device__ void find(Index first, int64_t left, Index (&sources)[kAtOnce]) const {
    Index rest[kAtOnce];
    bool exists[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      exists[i] = i * kThreads < left, sources[i] = 0, rest[i] = first + exists[i] * i * kThreads;
    }
#pragma unroll 1
    for (int index = rank - 1; index >= 0; --index) {
      const Axis axis = axes[index];
      Index at[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) at[i] = rest[i];
      if (index > 0) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) at[i] = take_digit(rest[i], axis.size);
      }
      if (axis.kind != Kind::same) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          at[i] = axis.source_of(at[i]);
          if (at[i] < 0 || at[i] >= axis.x_size) exists[i] = false, at[i] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) sources[i] += at[i] * axis.x_stride;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) sources[i] = exists[i] ? sources[i] : -1;
  }

  // All loads start before the first store.
  template <typename Load, typename Store>
  __device__ static void copy(const Index (&sources)[kAtOnce], Load load, Store store) {
    decltype(load(0)) values[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (sources[i] >= 0) values[i] = load(sources[i]);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (sources[i] >= 0) store(i * kThreads, values[i]);
    }
  }
};

// The matrix that has a column of those side by side. `column` becomes that in this matrix.
template <typename Input>
__device__ Input input_at(const Input* inputs, int used, int64_t& column) {
  Input own = inputs[0];
#pragma unroll 1
  for (int index = 1; index < used; ++index) {
    const Input next = inputs[index];
    // Once a thread has stayed, its column stays below that input's end.
    if (column >= own.columns) column -= own.columns, own = next;
  }
  return own;
}

// Joins matrices side by side.
struct Concat : VectorWalk {
  struct Input {
    const void* data;
    int64_t columns;
  };

  Tensor y;
  int64_t columns;
  int used;
  Input inputs[32];

  __device__ void run() const {
    for_each_vector([&](int64_t flat) {
      int64_t row = flat, column = take_digit(row, columns);
      const Input own = input_at(inputs, used, column);
      move(own.data, row * own.columns + column, y, flat);
    });
  }
};

// Neighbouring indices give the positions on the picked axes of x. One out of bounds gives 0.
struct LookUp : VectorWalk {
  struct Axis {
    int64_t size, x_stride, index_stride;
  };
  struct Picked {
    int64_t size, stride;
  };

  const void* x;
  const int64_t* indices;
  Tensor y;
  int rank, picks;
  Axis axes[kMaxRank];
  Picked picked[kMaxRank];

  __device__ void run() const {
    for_each_vector([&](int64_t flat) {
      int64_t source = 0, place = 0, rest = flat;
#pragma unroll 1
      for (int index = rank - 1; index >= 0; --index) {
        const int64_t position = index > 0 ? take_digit(rest, axes[index].size) : rest;
        source += position * axes[index].x_stride;
        place += position * axes[index].index_stride;
      }
#pragma unroll 1
      for (int index = 0; index < picks; ++index) {
        const auto [size, stride] = picked[index];
        const int64_t given = indices[place + index], at = given < 0 ? given + size : given;
        if (at < 0 || at >= size) return fill(y, flat, 0);
        source += at * stride;
      }
      move(x, source, y, flat);
    });
  }
};

struct Fill : VectorWalk {
  Tensor y;
  float value;
  int counts_up;

  __device__ void run() const {
    for_each_vector([&](int64_t flat) { fill(y, flat, counts_up ? flat : value); });
  }
};

}  // namespace ckconv::primitives
