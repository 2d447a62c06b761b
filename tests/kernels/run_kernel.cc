// Runs one op of the CPU back end where there is no ONNX Runtime: under qemu, or a sanitizer.
// The arguments are integers, in the order in which they are read below. The inputs arrive on stdin
// and the output leaves on stdout, as raw bytes. Each tensor is a heap block of its exact size.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/kernels.h"

using namespace ckconv;

namespace {

using Bytes = std::vector<unsigned char>;

char** next_argument;

int64_t integer() { return std::stoll(*next_argument++); }
float real() { return std::stof(*next_argument++); }
Dims dims() { return {integer(), integer(), integer()}; }

Window window() {
  return {int(integer()), dims(), dims(), dims(), dims(), dims(), AutoPad(integer())};
}

Bytes input(DType dtype, int64_t count) {
  Bytes bytes(count * size_of(dtype));
  if (count && std::fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) {
    throw std::runtime_error("stdin ends too soon");
  }
  return bytes;
}

// All ones is a NaN in every type.
Bytes poisoned(DType dtype, int64_t count) { return Bytes(count * size_of(dtype), 0xff); }

// Backwards, which exposes a task that writes into the next one's output.
void parallel_for(size_t count, const std::function<void(size_t)>& task) {
  while (count > 0) task(--count);
}

// `image` is that of the node's X.
Bytes run_conv(const std::string& op, const ConvProblem& problem, int64_t batch,
               const Dims& image) {
  const DType dtype = problem.dtype;
  const Geometry geometry = op == "transposed"
                                ? problem.window.transposed_over(batch, image, {dims(), dims()})
                                : problem.window.over(batch, image);
  const int64_t large = batch * volume(geometry.in) * problem.in_channels;
  const int64_t small = batch * volume(geometry.out) * problem.out_channels;
  const int64_t weights = problem.out_channels * problem.filter_size();
  const bool forward = op == "forward";
  const Bytes first = input(dtype, forward ? large : small);
  if (op == "backward_weight") {
    Bytes dw = poisoned(dtype, weights);
    cpu::weight_gradient(problem, geometry, first.data(), input(dtype, large).data(), dw.data(),
                         parallel_for);
    return dw;
  }
  const Bytes w = input(dtype, weights);
  const int64_t outputs = forward ? small : large;
  const int64_t channels = forward ? problem.out_channels : problem.in_channels;
  const Bytes bias = input(DType::f32, op == "backward_data" ? 0 : channels);
  const Bytes residual = input(dtype, problem.epilogue.residual ? outputs : 0);
  Bytes y = poisoned(dtype, outputs);
  const auto apply = [&](const auto& kernel) {
    kernel.run(
        geometry, first.data(),
        {bias.empty() ? nullptr : reinterpret_cast<const float*>(bias.data()), residual.data()},
        y.data(), parallel_for);
  };
  if (forward) {
    apply(cpu::Conv(problem, w.data(), parallel_for));
  } else {
    apply(cpu::BackwardData(problem, w.data(), parallel_for));
  }
  return y;
}

Bytes run(const std::string& op) {
  const DType dtype = DType(integer());
  const int64_t batch = integer(), channels = integer();
  const Dims image = dims();
  const int64_t size = batch * volume(image) * channels;
  Bytes y;
  if (op == "forward" || op == "transposed" || op == "backward_data" || op == "backward_weight") {
    const ConvProblem problem{dtype,     channels, integer(),
                              integer(), window(), {integer() != 0, real(), real()}};
    y = run_conv(op, problem, batch, image);
  } else if (op == "bias_gradient") {
    y = poisoned(dtype, channels);
    cpu::bias_gradient(dtype, batch * volume(image), channels, input(dtype, size).data(), y.data(),
                       parallel_for);
  } else if (op == "pool") {
    const PoolProblem problem{dtype, channels, PoolKind(integer()), window()};
    const Geometry geometry = problem.window.over(batch, image);
    y = poisoned(dtype, batch * volume(geometry.out) * channels);
    cpu::pool(problem, geometry, input(dtype, size).data(), y.data(), parallel_for);
  } else if (op == "global_average") {
    y = poisoned(dtype, batch * channels);
    cpu::global_average_pool(dtype, batch, volume(image), channels, input(dtype, size).data(),
                             y.data(), parallel_for);
  } else if (op == "layout") {
    const LayoutProblem problem{DType(integer()), dtype, channels, integer() != 0};
    y = poisoned(dtype, size);
    cpu::change_layout(problem, batch, volume(image), input(problem.in_dtype, size).data(),
                       y.data(), parallel_for);
  } else {
    throw std::runtime_error("no op is called " + op);
  }
  return y;
}

}  // namespace

int main(int, char** arguments) {
  next_argument = arguments + 2;
  const Bytes y = run(arguments[1]);
  return y.empty() || std::fwrite(y.data(), 1, y.size(), stdout) == y.size() ? 0 : 1;
}
