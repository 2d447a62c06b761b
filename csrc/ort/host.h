// Calls into ONNX Runtime, with its statuses turned into exceptions and back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/tensor_problems.h"
#include "ort/abi.h"
#include "ort/failure.h"

namespace ckconv::ort {

// Binds `api` to the runtime. Throws if the runtime is older than `version`.
void connect(const ApiBase& base, uint32_t version);

// These two release the status.
void check(OrtStatus* status);
bool succeeded(OrtStatus* status);

// Runs `body` at the C boundary, which no exception may cross.
template <class Body>
OrtStatus* guarded(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return api::CreateStatus(kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return api::CreateStatus(kFail, reason_of(error));
  }
}

// Owns an object of the runtime that `release` frees.
template <class Object, auto& release>
using Owned = std::unique_ptr<Object, std::remove_cvref_t<decltype(release)>>;

struct Tensor {
  int element_type = 0;
  Shape shape;
  void* data = nullptr;
  bool has_values = false;  // Shape inference sees none.
};

Shape shape_of(const OrtTensorTypeAndShapeInfo* info);
Tensor tensor_of(const OrtValue* value);
// Makes `tensor` that of `value`, and tells whether its type and shape stay as they were.
bool refresh(Tensor& tensor, const OrtValue* value);
void* data_of(const OrtValue* value);
const OrtValue* input(const OrtKernelContext* context, size_t index);
OrtValue* output(OrtKernelContext* context, const Shape& shape, size_t index = 0);

std::string node_name(const OrtKernelInfo* info);
// Nothing for an input that a run may change.
std::optional<Tensor> constant_input(const OrtKernelInfo* info, size_t index);
// The element type of each of the node's inputs.
std::vector<int> input_types(const OrtKernelInfo* info);
std::optional<std::string> config_entry(const OrtSessionOptions* options, const char* key);

}  // namespace ckconv::ort
