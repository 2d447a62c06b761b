#include "ort/host.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "ort/plugin/abi.h"

namespace ckconv::ort {
namespace {

std::atomic<bool> has_plugin_api = false;

// The runtime's string getters give the size on a first call, and the text on a second.
template <class Getter>
std::string read_string(Getter get) {
  size_t size = 0;
  check(get(nullptr, &size));
  std::string text(size, '\0');
  check(get(text.data(), &size));
  return text.c_str();
}

}  // namespace

void connect(const ApiBase& base, uint32_t version) {
  // Version 1 is always there, and can report that a later one is not.
  const void* unset = nullptr;
  std::atomic_ref(api_table).compare_exchange_strong(unset, base.GetApi(1));
  if (base.GetApi(version) == nullptr) {
    throw std::runtime_error("this use of ckconv needs ONNX Runtime 1." + std::to_string(version) +
                             " or later, not " + base.GetVersionString());
  }
  if (version >= kPluginApiVersion) has_plugin_api = true;
}

void check(OrtStatus* status) {
  if (const Owned<OrtStatus, api::ReleaseStatus> failure{status}) {
    throw std::runtime_error(api::GetErrorMessage(status));
  }
}

bool succeeded(OrtStatus* status) { return !Owned<OrtStatus, api::ReleaseStatus>(status); }

Shape shape_of(const OrtTensorTypeAndShapeInfo* info) {
  size_t rank = 0;
  check(api::GetDimensionsCount(info, &rank));
  Shape shape(rank);
  check(api::GetDimensions(info, shape.data(), rank));
  return shape;
}

Tensor tensor_of(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api::GetTensorTypeAndShape(value, &info));
  const Owned<OrtTensorTypeAndShapeInfo, api::ReleaseTensorTypeAndShapeInfo> owner(info);
  Tensor tensor{.shape = shape_of(info), .data = data_of(value), .has_values = true};
  check(api::GetTensorElementType(info, &tensor.element_type));
  return tensor;
}

bool refresh(Tensor& tensor, const OrtValue* value) {
  if (tensor.has_values && has_plugin_api) {  // It allocates nothing.
    int type = 0;
    const int64_t* sizes = nullptr;
    size_t rank = 0;
    check(api::GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
    if (type == tensor.element_type && std::ranges::equal(std::span(sizes, rank), tensor.shape)) {
      tensor.data = data_of(value);
      return true;
    }
  }
  const Tensor before = std::exchange(tensor, tensor_of(value));
  return before.has_values && before.element_type == tensor.element_type &&
         before.shape == tensor.shape;
}

void* data_of(const OrtValue* value) {
  void* data = nullptr;
  check(api::GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return data;
}

const OrtValue* input(const OrtKernelContext* context, size_t index) {
  const OrtValue* value = nullptr;
  check(api::KernelContext_GetInput(context, index, &value));
  if (value == nullptr) {
    throw std::invalid_argument("input " + std::to_string(index) + " is missing");
  }
  return value;
}

OrtValue* output(OrtKernelContext* context, const Shape& shape, size_t index) {
  OrtValue* value = nullptr;
  check(api::KernelContext_GetOutput(context, index, shape.data(), shape.size(), &value));
  if (value == nullptr) throw std::invalid_argument("the output is missing");
  return value;
}

std::string node_name(const OrtKernelInfo* info) {
  return read_string(
      [&](char* text, size_t* size) { return api::KernelInfo_GetNodeName(info, text, size); });
}

std::optional<Tensor> constant_input(const OrtKernelInfo* info, size_t index) {
  int is_constant = 0;
  const OrtValue* value = nullptr;
  check(api::KernelInfoGetConstantInput_tensor(info, index, &is_constant, &value));
  return is_constant ? std::optional(tensor_of(value)) : std::nullopt;
}

std::vector<int> input_types(const OrtKernelInfo* info) {
  size_t count = 0;
  check(api::KernelInfo_GetInputCount(info, &count));
  std::vector<int> types(count);
  for (size_t index = 0; index < count; ++index) {
    OrtTypeInfo* type = nullptr;
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    const bool typed = succeeded(api::KernelInfo_GetInputTypeInfo(info, index, &type));
    const Owned<OrtTypeInfo, api::ReleaseTypeInfo> owner(type);
    if (typed) check(api::CastTypeInfoToTensorInfo(type, &tensor));
    if (tensor == nullptr) {
      throw std::invalid_argument("input " + std::to_string(index) + " is missing or no tensor");
    }
    check(api::GetTensorElementType(tensor, &types[index]));
  }
  return types;
}

std::optional<std::string> config_entry(const OrtSessionOptions* options, const char* key) {
  int present = 0;
  check(api::HasSessionConfigEntry(options, key, &present));
  if (!present) return std::nullopt;
  return read_string([&](char* text, size_t* size) {
    return api::GetSessionConfigEntry(options, key, text, size);
  });
}

}  // namespace ckconv::ort
