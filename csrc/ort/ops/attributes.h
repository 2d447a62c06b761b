// A node's attributes, checked as they are read. What is read makes up the node's signature.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/problem.h"
#include "ort/abi.h"

namespace ckconv::ort {

// No attribute and no axis is larger, so that the product of any two fits in 64 bits.
constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

// A double holds every float and every integer of 32 bits.
struct Bounds {
  double least;
  double most;
};

// An attribute's declaration.
struct AttributeType {
  std::string_view name;
  std::vector<std::string_view> choices{};
  std::vector<DType> dtypes{};
  std::optional<Bounds> bounds{};  // Of each value. Only a float may lack them, and then be NaN.
  size_t least_length = 0;
  size_t most_length = 0;
  bool in_signature = true;
};

// Each getter holds an attribute to its declaration. It throws std::invalid_argument, naming it.
class Attributes {
 public:
  // The runtime shows attributes in one way to a kernel, and in another to shape inference.
  using Source = std::variant<const OrtKernelInfo*, const OrtShapeInferContext*>;

  Attributes(Source source, std::span<const AttributeType> types)
      : source_(source), types_(types) {}

  // `most` and `count` are what other attributes call for.
  int64_t integer(const char* name, int64_t most = kLargestSize);
  bool flag(const char* name) { return integer(name) != 0; }
  DType dtype(const char* name);
  std::vector<DType> dtypes(const char* name, size_t count);
  std::vector<int64_t> integers(const char* name) { return integers(name, length(name)); }
  std::vector<int64_t> integers(const char* name, size_t count, int64_t most = kLargestSize);
  float real(const char* name);
  std::vector<float> reals(const char* name, size_t count);
  // The place of the attribute's text among its choices.
  int choice(const char* name);
  AutoPad auto_pad();

  // These leave no mark on the signature.
  const AttributeType& type_of(const char* name) const;
  bool has(const char* name) const;
  size_t length(const char* name) const;
  size_t length(const char* name, size_t least, size_t most) const;
  void expect(const char* name, const std::vector<int64_t>& values) const;
  void refuse_later_version() const;

  // The key of the op in a kernel pack, as ckconv_ort.ops.signature spells it.
  std::string signature(const char* op_type) const;

 private:
  std::vector<int64_t> required_integers(const char* name) const;

  Source source_;
  std::span<const AttributeType> types_;
  std::map<std::string, std::string> read_;
};

// "1,2,3"
std::string joined(const std::vector<int64_t>& values);

}  // namespace ckconv::ort
