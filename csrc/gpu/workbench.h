// One op's tensors on a GPU, on which the programs of several packs are run and timed in turn.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpu/program.h"
#include "gpu/stopwatch.h"

namespace ckconv::gpu {

// ckconv_ort/runtime/workbench.py declares this too.
struct HostTensor {
  const char* name;    // As a manifest spells it.
  const void* lowest;  // The memory that its elements lie in. Null for the output.
  int64_t span;        // In bytes, as are the next two.
  int64_t origin;      // From `lowest` to its first element.
  int64_t image_stride;
  int64_t batched;
  const int64_t* shape;
  int64_t rank;
};

// For one thread at a time. It has a stream of its own, so it times no session's work.
class Workbench {
 public:
  // Uploads the tensors. The last is the output.
  Workbench(Device& device, const Geometry& geometry, const Epilogue& epilogue,
            std::span<const HostTensor> tensors);
  ~Workbench();

  void load(const std::string& pack_folder, const std::string& signature, bool constant_weights);
  // The output starts as NaN.
  void run(void* host_output);
  // Writes over `flush_bytes` of other memory before each sample, unless that is 0.
  void time(int64_t warmup, size_t flush_bytes, std::span<double> milliseconds);

 private:
  Held<void*> allocate(size_t bytes) const;
  void fill(void* address, size_t bytes) const;
  void queue_run() const;
  void wait() const;
  void release() noexcept;

  Device& device_;
  const Driver& driver_;
  const TimingCalls calls_;
  const Geometry geometry_;
  const Epilogue epilogue_;
  Held<Stream> stream_;
  std::vector<Held<void*>> memory_;
  std::deque<std::vector<int64_t>> shapes_;
  std::vector<std::string> names_;
  std::vector<Buffer> buffers_;
  std::optional<Program> program_;
  Held<void*> flush_memory_;
  size_t flush_bytes_ = 0;
};

}  // namespace ckconv::gpu
