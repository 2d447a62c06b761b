#include "gpu/program.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>
#include <stdexcept>

namespace ckconv::gpu {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
// CUDA's limit on a grid's y and z, and HIP's on the threads along an axis.
constexpr int64_t kMostBlocksInYOrZ = 65535;
constexpr int64_t kMostThreadsOnHip = std::numeric_limits<uint32_t>::max();

int64_t piece_bytes_limit() {
  const char* lowered = std::getenv("CKCONV_MAX_TENSOR_BYTES");
  if (lowered == nullptr || *lowered == '\0') return kInt32Max;
  try {
    return parse_integer(lowered, 1, kInt32Max);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string("CKCONV_MAX_TENSOR_BYTES: ") + error.what());
  }
}

// Lays values out as the fields of a C struct.
class ArgumentBuffer {
 public:
  template <class Value>
  void add(Value value) {
    size_ = (size_ + sizeof value - 1) / sizeof value * sizeof value;
    std::memcpy(bytes_.data() + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  // No padding follows the last field: CUDA refuses a buffer longer than the kernel's parameters.
  std::span<std::byte> bytes() { return {bytes_.data(), size_}; }

 private:
  alignas(8) std::array<std::byte, kMostArguments * 8> bytes_{};
  size_t size_ = 0;
};

}  // namespace

// Some images of a batch.
class Program::Piece {
 public:
  Piece(const Geometry& geometry, std::span<const Buffer> tensors)
      : tensors_(tensors), whole_batch_(geometry.batch) {
    std::ranges::copy(geometry.in, &at(Size::in_d));
    std::ranges::copy(geometry.out, &at(Size::out_d));
    std::ranges::copy(geometry.pads_begin, &at(Size::pad_d));
    at(Size::in_pixels) = volume(geometry.in);
    at(Size::out_pixels) = volume(geometry.out);
    for (const Buffer& tensor : tensors) {
      if (tensor.batched)
        at(Size::image_bytes) = std::max(at(Size::image_bytes), tensor.bytes / whole_batch_);
    }
  }

  void select(int64_t first, int64_t count) {
    first_ = first;
    at(Size::batch) = count;
    at(Size::rows) = count * at(Size::out_pixels);
  }

  int64_t operator[](const Number& number) const {
    const Size* size = std::get_if<Size>(&number);
    return size != nullptr ? sizes_[static_cast<size_t>(*size)] : std::get<int64_t>(number);
  }

  // Stops growing once it is past any grid's size.
  int64_t product(const std::vector<Factor>& factors) const {
    int64_t blocks = 1;
    for (const Factor& factor : factors) {
      const int64_t value = ceil_div((*this)[factor.number], factor.divisor);
      blocks = std::min(blocks * std::min(value, kInt32Max + 1), kInt32Max + 1);
    }
    return blocks;
  }

  uintptr_t address(const TensorArgument& argument) const {
    const Buffer& tensor = tensors_[argument.index];
    const int64_t offset = tensor.batched && first_ != 0 ? tensor.bytes / whole_batch_ * first_ : 0;
    return reinterpret_cast<uintptr_t>(tensor.address) + offset;
  }

  bool meets(const Variant& variant) const {
    return std::ranges::all_of(variant.conditions, [&](const Condition& condition) {
      const int64_t value = (*this)[condition.size];
      return condition.exact ? value == condition.value : value <= condition.value;
    });
  }

  const TensorArgument* misaligned_tensor(const Variant& variant) const {
    for (const Launch& each : variant.launches) {
      for (const Argument& argument : each.record.arguments) {
        const auto* tensor = std::get_if<TensorArgument>(&argument);
        if (tensor != nullptr && (address(*tensor) & (tensor->alignment - 1)) != 0) return tensor;
      }
    }
    return nullptr;
  }

  // Whether the driver takes the grids, and every size fits its 32-bit argument.
  bool fits(const Variant& variant, bool on_cuda) const {
    for (const auto& [record, kernel] : variant.launches) {
      const int64_t most_in_x =
          on_cuda ? kInt32Max : std::min(kInt32Max, kMostThreadsOnHip / kernel.record->threads);
      if (product(record.grid[0]) > most_in_x || product(record.grid[1]) > kMostBlocksInYOrZ ||
          product(record.grid[2]) > kMostBlocksInYOrZ) {
        return false;
      }
      for (const Argument& argument : record.arguments) {
        const auto* number = std::get_if<Number>(&argument);
        if (number != nullptr && (*this)[*number] > kInt32Max) return false;
      }
    }
    return true;
  }

  std::string describe() const {
    return "batch=" + std::to_string((*this)[Size::batch]) +
           " rows=" + std::to_string((*this)[Size::rows]) +
           " image_bytes=" + std::to_string((*this)[Size::image_bytes]);
  }

 private:
  int64_t& at(Size size) { return sizes_[static_cast<size_t>(size)]; }

  std::span<const Buffer> tensors_;
  int64_t whole_batch_;
  int64_t first_ = 0;
  std::array<int64_t, kSizeNames.size()> sizes_{};
};

Program::Program(std::shared_ptr<Pack> pack, const std::string& signature,
                 const std::vector<std::string>& tensor_names, const Epilogue& epilogue)
    : pack_(std::move(pack)),
      alignments_(tensor_names.size(), 1),
      epilogue_(epilogue),
      piece_bytes_(piece_bytes_limit()) {
  for (const VariantRecord& record : pack_->variants(signature)) {
    Variant& variant = variants_.emplace_back(Variant{record.conditions, {}});
    for (LaunchRecord resolved : record.launches) {
      for (Argument& argument : resolved.arguments) {
        auto* tensor = std::get_if<TensorArgument>(&argument);
        if (tensor == nullptr) continue;
        tensor->index = std::ranges::find(tensor_names, tensor->name) - tensor_names.begin();
        if (tensor->index == tensor_names.size()) {
          pack_->refuse("passes the tensor '" + tensor->name + "', which this op lacks");
        }
        alignments_[tensor->index] = std::max(alignments_[tensor->index], tensor->alignment);
      }
      const LoadedKernel kernel = pack_->kernel(resolved.kernel);
      variant.launches.push_back({std::move(resolved), kernel});
    }
  }
}

void Program::run(const Geometry& geometry, std::span<const Buffer> tensors, Stream stream) const {
  for (const Buffer& tensor : tensors) {
    if (!tensor.batched && tensor.bytes > kInt32Max) {
      throw std::invalid_argument("a GPU kernel cannot reach weights of 2 GiB or more");
    }
  }
  Piece piece(geometry, tensors);
  const int64_t image_bytes = piece[Size::image_bytes];
  const int64_t step = aligned_step(tensors, geometry.batch);
  // Keeps the next piece aligned where it can. Only a lowered limit gives way to that.
  const auto rounded = [&](int64_t images) {
    if (images >= step) return images / step * step;
    return step * image_bytes <= kInt32Max ? step : std::max<int64_t>(images, 1);
  };
  const bool on_cuda = pack_->device().driver().kind == "cuda";
  const Device::Scope scope(pack_->device());

  int64_t most = piece_bytes_ / image_bytes;
  if (most < geometry.batch) most = rounded(most);
  for (int64_t first = 0; first < geometry.batch;) {
    const int64_t count = std::min(most, geometry.batch - first);
    piece.select(first, count);
    const Variant& variant = choose(piece);
    if (piece.fits(variant, on_cuda)) {
      for (const Launch& each : variant.launches) launch(each, piece, stream);
      first += count;
    } else if (most = rounded(count / 2); most >= count) {
      pack_->refuse("has no kernel whose grid and 32-bit sizes reach " + piece.describe());
    }
  }
}

// The fewest images after which every batched tensor is as aligned as at its start.
int64_t Program::aligned_step(std::span<const Buffer> tensors, int64_t batch) const {
  int64_t step = 1;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (!tensors[index].batched) continue;
    const int64_t alignment = alignments_[index];
    step = std::max(step, alignment / std::gcd(alignment, tensors[index].bytes / batch));
  }
  return step;
}

const Program::Variant& Program::choose(const Piece& piece) const {
  const TensorArgument* misaligned = nullptr;
  for (const Variant& variant : variants_) {
    if (!piece.meets(variant)) continue;
    misaligned = piece.misaligned_tensor(variant);
    if (misaligned == nullptr) return variant;
  }
  if (misaligned != nullptr) {
    pack_->refuse("needs the tensor " + misaligned->name + " at an address that is a multiple of " +
                  std::to_string(misaligned->alignment));
  }
  const bool too_large = piece[Size::image_bytes] > piece_bytes_;
  pack_->refuse("has no kernel for " + piece.describe() +
                (too_large ? ": one image alone is too large" : ""));
}

void Program::launch(const Launch& launch, const Piece& piece, Stream stream) const {
  Grid grid;
  for (size_t axis = 0; axis < 3; ++axis)
    grid[axis] = static_cast<unsigned>(piece.product(launch.record.grid[axis]));
  ArgumentBuffer arguments;
  for (const Argument& argument : launch.record.arguments) {
    if (const auto* number = std::get_if<Number>(&argument)) {
      arguments.add(static_cast<int32_t>(piece[*number]));
    } else if (const auto* tensor = std::get_if<TensorArgument>(&argument)) {
      arguments.add(piece.address(*tensor));
    } else if (const auto* clamp = std::get_if<Clamp>(&argument)) {
      arguments.add(*clamp == Clamp::min ? epilogue_.clamp_min : epilogue_.clamp_max);
    } else {
      arguments.add(uintptr_t{0});
    }
  }
  const KernelRecord& kernel = *launch.kernel.record;
  pack_->device().launch(launch.kernel.function, grid, kernel.threads, kernel.shared_bytes,
                         arguments.bytes(), stream);
  count(kernel.family);
}

}  // namespace ckconv::gpu
