#include "gpu/workbench.h"

#include <algorithm>
#include <stdexcept>

namespace ckconv::gpu {
namespace {

// In every byte, this makes a NaN of fp32, fp16 and bf16.
constexpr unsigned char kPoison = 0xFF;

}  // namespace

Workbench::Workbench(Device& device, const Geometry& geometry, const Epilogue& epilogue,
                     std::span<const HostTensor> tensors)
    : device_(device),
      driver_(device.driver()),
      calls_(driver_.timing_calls()),
      geometry_(geometry),
      epilogue_(epilogue),
      stream_(nullptr, driver_.destroy_stream),
      flush_memory_(nullptr, driver_.free) {
  const Device::Scope scope(device_);
  try {
    Stream stream = nullptr;
    driver_.check(driver_.create_stream(&stream, kNonBlockingStream), "create a stream");
    stream_.reset(stream);
    for (const HostTensor& tensor : tensors) {
      auto* lowest = static_cast<std::byte*>(memory_.emplace_back(allocate(tensor.span)).get());
      if (tensor.lowest != nullptr && tensor.span > 0) {
        device_.copy(Direction::to_device, lowest, tensor.lowest, tensor.span, stream);
      }
      names_.emplace_back(tensor.name);
      // A piece finds its first image by dividing these bytes, which also serves a strided view.
      const int64_t bytes = tensor.batched ? tensor.image_stride * geometry.batch : tensor.span;
      buffers_.push_back({lowest + tensor.origin, bytes, tensor.batched != 0,
                          shapes_.emplace_back(tensor.shape, tensor.shape + tensor.rank), false});
    }
    wait();
  } catch (...) {
    release();
    throw;
  }
}

Workbench::~Workbench() { release(); }

void Workbench::release() noexcept {
  try {
    const Device::Scope scope(device_);
    if (stream_) driver_.synchronize(stream_.get());
    program_.reset();
    flush_memory_.reset();
    memory_.clear();
    stream_.reset();
  } catch (const std::exception&) {
    // The driver has shut down or the device has failed, and all of it went with that.
  }
}

void Workbench::load(const std::string& pack_folder, const std::string& signature,
                     bool constant_weights) {
  const Device::Scope scope(device_);
  wait();  // A run that failed halfway may have left launches of the old program.
  // The old program goes last: a pack that both use then stays loaded.
  Program loaded(Pack::open(device_, pack_folder), signature, names_, epilogue_, constant_weights);
  program_.emplace(std::move(loaded));
}

void Workbench::run(void* host_output) {
  const Device::Scope scope(device_);
  const Buffer& output = buffers_.back();
  if (output.bytes == 0) return;
  fill(output.address, output.bytes);
  queue_run();
  // A copy that was still queued when a kernel's fault is reported could outlive `host_output`.
  wait();
  device_.copy(Direction::to_host, host_output, output.address, output.bytes, stream_.get());
  wait();
}

void Workbench::time(int64_t warmup, size_t flush_bytes, std::span<double> milliseconds) {
  const Device::Scope scope(device_);
  if (flush_bytes > flush_bytes_) {
    flush_memory_ = allocate(flush_bytes);
    flush_bytes_ = flush_bytes;
  }
  // Even without a warm-up, one run has to allocate the scratch memory and pack the weights.
  for (int64_t run = 0; run < std::max<int64_t>(warmup, 1); ++run) queue_run();
  wait();
  const Stopwatch stopwatch(driver_, calls_, stream_.get(),
                            Device::launches_of([this] { queue_run(); }));
  if (flush_bytes == 0) return stopwatch.time_warm(milliseconds);
  stopwatch.time_cold(milliseconds, [&] { fill(flush_memory_.get(), flush_bytes); });
}

Held<void*> Workbench::allocate(size_t bytes) const {
  void* address = nullptr;
  if (bytes > 0) driver_.check(driver_.allocate(&address, bytes), "allocate memory");
  return {address, driver_.free};
}

void Workbench::fill(void* address, size_t bytes) const {
  driver_.check(calls_.fill(address, kPoison, bytes, stream_.get()), "fill memory");
}

void Workbench::queue_run() const {
  if (!program_) throw std::logic_error("no program is loaded");
  program_->run(geometry_, buffers_, stream_.get());
}

void Workbench::wait() const {
  driver_.check(driver_.synchronize(stream_.get()), "finish its work");
}

}  // namespace ckconv::gpu
