// A node's attributes, checked as they are read. What is read makes up the node's signature.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/problem.h"
#include "ort/abi.h"

namespace ckconv::ort {

// No attribute and no axis is larger, so that the product of any two fits in 64 bits.
constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

// Each getter throws std::invalid_argument, naming the attribute.
class Attributes {
 public:
  // The runtime shows attributes in one way to a kernel, and in another to shape inference.
  using Source = std::variant<const OrtKernelInfo*, const OrtShapeInferContext*>;

  explicit Attributes(Source source) : source_(source) {}

  int64_t integer(const char* name, int64_t least = 1, int64_t most = kLargestSize);
  bool flag(const char* name) { return integer(name, 0, 1) != 0; }
  DType dtype(const char* name);
  std::vector<DType> dtypes(const char* name, size_t count);
  std::vector<int64_t> integers(const char* name, size_t count, int64_t least,
                                int64_t most = kLargestSize);
  float real(const char* name);
  std::vector<float> reals(const char* name, size_t count);
  // The place of the attribute's text among `options`.
  int choice(const char* name, std::initializer_list<std::string_view> options);
  AutoPad auto_pad();

  // These leave no mark on the signature.
  bool has(const char* name) const;
  float bound(const char* name) const;
  size_t length(const char* name, size_t least, size_t most) const;
  void expect(const char* name, const std::vector<int64_t>& values) const;

  // The key of the op in a kernel pack, as ckconv_ort.ops.signature spells it.
  std::string signature(const char* op_type) const;

 private:
  std::vector<int64_t> required_integers(const char* name) const;

  Source source_;
  std::map<std::string, std::string> read_;
};

// "1,2,3"
std::string joined(const std::vector<int64_t>& values);

}  // namespace ckconv::ort
