// The CPU back end. Tensors are dense and channels-last; the caller has checked their shapes.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "core/problem.h"

namespace ckconv::cpu {

// Runs task(0) to task(count - 1) on the host's thread pool and waits. Tasks do not throw.
using ParallelFor = std::function<void(size_t count, const std::function<void(size_t)>& task)>;

// A ParallelFor for where there is no pool.
void serial_for(size_t count, const std::function<void(size_t)>& task);

// The vector path in use: "avx512", "avx2" or "portable". CKCONV_CPU_ISA overrides the choice;
// if it names no path that this processor runs, this and all below throw std::invalid_argument.
const char* vector_path();

// The tensors that a problem's epilogue reads.
struct EpilogueInputs {
  const float* bias = nullptr;  // One value for each channel of the result. Null in a gradient.
  const void* residual = nullptr;
  std::span<const void* const> operands{};
};

// A convolution with its weights packed. `run` may be called from several threads at once.
class Conv {
 public:
  // `weights` is [K, filter..., C / groups] in the problem's type, and is not kept.
  Conv(const ConvProblem& problem, const void* weights, const ParallelFor& parallel_for);
  ~Conv();

  void run(const Geometry& geometry, const void* x, const EpilogueInputs& inputs, void* y,
           const ParallelFor& parallel_for) const;

 private:
  struct Packed;
  std::unique_ptr<const Packed> packed_;
};

// The gradient of a convolution's input, or with a bias a transposed convolution. As `Conv`.
class BackwardData {
 public:
  BackwardData(const ConvProblem& problem, const void* weights, const ParallelFor& parallel_for);
  ~BackwardData();

  void run(const Geometry& geometry, const void* dy, const EpilogueInputs& inputs, void* dx,
           const ParallelFor& parallel_for) const;

 private:
  struct Packed;
  std::unique_ptr<const Packed> packed_;
};

void weight_gradient(const ConvProblem& problem, const Geometry& geometry, const void* dy,
                     const void* x, void* dw, const ParallelFor& parallel_for);

// `pixels` counts those of the whole batch.
void bias_gradient(DType dtype, int64_t pixels, int64_t channels, const void* dy, void* db,
                   const ParallelFor& parallel_for);

void pool(const PoolProblem& problem, const Geometry& geometry, const void* x, void* y,
          const ParallelFor& parallel_for);

void global_average_pool(DType dtype, int64_t batch, int64_t pixels, int64_t channels,
                         const void* x, void* y, const ParallelFor& parallel_for);

void change_layout(const LayoutProblem& problem, int64_t batch, int64_t pixels, const void* x,
                   void* y, const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
