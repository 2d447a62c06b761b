// The entry points that run one convolution without ONNX Runtime, for ckconv_ort.dispatch.
#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "cpu/conv/strided_depthwise.h"
#include "gpu/workbench.h"
#include "ort/failure.h"

namespace {

using namespace ckconv;

// There is no session here whose pool could be borrowed.
cpu::ParallelFor on_threads(size_t threads) {
  return [threads](size_t count, const std::function<void(size_t)>& task) {
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t index = next++; index < count; index = next++) task(index);
    };
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(threads, count)) helpers.emplace_back(work);
    work();
  };
}

}  // namespace

// Python passes these as arrays of 64-bit integers.
static_assert(sizeof(Geometry) == 10 * sizeof(int64_t));
static_assert(sizeof(Dims) == 3 * sizeof(int64_t));

#pragma GCC visibility push(default)
extern "C" {

const char* ckconvDriverVersion(const char* kind, int* version) {
  return failure_of([&] {
    const gpu::Driver& driver = gpu::driver(kind);
    const gpu::Driver::LastErrorGuard guard(driver);
    driver.check(driver.timing_calls().version(version), "tell its version");
  });
}

const char* ckconvOpenWorkbench(const char* kind, int index, const Geometry* geometry,
                                float clamp_min, float clamp_max, const gpu::HostTensor* tensors,
                                size_t count, gpu::Workbench** workbench) {
  return failure_of([&] {
    *workbench =
        new gpu::Workbench(gpu::Device::get(gpu::driver(kind), index), *geometry,
                           {.clamp_min = clamp_min, .clamp_max = clamp_max}, {tensors, count});
  });
}

const char* ckconvLoadProgram(gpu::Workbench* workbench, const char* pack, const char* signature,
                              int constant_weights) {
  return failure_of([&] { workbench->load(pack, signature, constant_weights != 0); });
}

const char* ckconvRunProgram(gpu::Workbench* workbench, void* output) {
  return failure_of([&] { workbench->run(output); });
}

const char* ckconvTimeProgram(gpu::Workbench* workbench, int64_t warmup, size_t flush_bytes,
                              double* milliseconds, size_t repeats) {
  return failure_of([&] { workbench->time(warmup, flush_bytes, {milliseconds, repeats}); });
}

const char* ckconvCloseWorkbench(gpu::Workbench* workbench) {
  return failure_of([&] { delete workbench; });
}

// `window` holds the filter, the strides and the dilations.
const char* ckconvStridedDepthwiseGradient(int dtype, int64_t groups, int64_t out_channels,
                                           const Dims* window, const Geometry* geometry,
                                           const cpu::StridedImages* dy,
                                           const cpu::StridedImages* x, void* dw, int threads) {
  return failure_of([&] {
    const ConvProblem problem{
        .dtype = static_cast<DType>(dtype),
        .in_channels = groups,
        .out_channels = out_channels,
        .groups = groups,
        .window = {.rank = 3, .filter = window[0], .strides = window[1], .dilations = window[2]},
        .epilogue = {}};
    cpu::strided_depthwise_gradient(problem, *geometry, *dy, *x, dw, on_threads(threads));
    gpu::count(gpu::Counter::cpu);
  });
}

}  // extern "C"
#pragma GCC visibility pop
