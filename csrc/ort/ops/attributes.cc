#include "ort/ops/attributes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>

#include "ort/host.h"

namespace ckconv::ort {
namespace {

// The longest list that an op has is that of Concat's shapes.
constexpr size_t kLongestList = 256;

[[noreturn]] void refuse(const char* name, const std::string& fault) {
  throw std::invalid_argument(std::string("the attribute ") + name + " " + fault);
}

void check_dtype(const AttributeType& type, int64_t value) {
  std::string listed;
  for (const DType dtype : type.dtypes) {
    if (value == static_cast<int>(dtype)) return;
    listed += ", " + std::to_string(static_cast<int>(dtype)) + " (" + record_of(dtype).name + ")";
  }
  refuse(type.name.data(), "holds " + std::to_string(value) + ", none of" + listed.substr(1));
}

void check_integer(const AttributeType& type, int64_t value, int64_t most) {
  if (!type.dtypes.empty()) return check_dtype(type, value);
  const auto least = static_cast<int64_t>(type.bounds.value().least);
  most = std::min(most, static_cast<int64_t>(type.bounds.value().most));
  if (value < least || value > most) {
    refuse(type.name.data(), "holds " + std::to_string(value) + ", outside " +
                                 std::to_string(least) + " to " + std::to_string(most));
  }
}

void check_real(const AttributeType& type, float value) {
  if (!type.bounds || (value >= type.bounds->least && value <= type.bounds->most)) return;
  if (std::isnan(value)) refuse(type.name.data(), "is NaN");
  char fault[80];
  std::snprintf(fault, sizeof fault, "holds %g, outside %g to %g", value, type.bounds->least,
                type.bounds->most);
  refuse(type.name.data(), fault);
}

// A signature spells a float as its bits, on which two languages cannot disagree.
int64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

// Reads up to `count` elements, and sets `count` to the number read. False if the attribute is
// absent, longer, or of another type.
bool read(const Attributes::Source& source, const char* name, int type, void* data, size_t& count) {
  if (const auto* info = std::get_if<const OrtKernelInfo*>(&source)) {
    switch (type) {
      case kAttributeInt:
        return succeeded(
            api::KernelInfoGetAttribute_int64(*info, name, static_cast<int64_t*>(data)));
      case kAttributeFloat:
        return succeeded(api::KernelInfoGetAttribute_float(*info, name, static_cast<float*>(data)));
      case kAttributeInts:
        return succeeded(api::KernelInfoGetAttributeArray_int64(
            *info, name, static_cast<int64_t*>(data), &count));
      case kAttributeFloats:
        return succeeded(
            api::KernelInfoGetAttributeArray_float(*info, name, static_cast<float*>(data), &count));
      default:
        return succeeded(
            api::KernelInfoGetAttribute_string(*info, name, static_cast<char*>(data), &count));
    }
  }
  const auto* context = std::get<const OrtShapeInferContext*>(source);
  const bool is_real = type == kAttributeFloat || type == kAttributeFloats;
  const size_t element = type == kAttributeString ? 1 : is_real ? 4 : 8;
  const OrtOpAttr* attribute = nullptr;
  size_t bytes = 0;
  const bool found = succeeded(api::ShapeInferContext_GetAttribute(context, name, &attribute)) &&
                     attribute != nullptr &&
                     succeeded(api::ReadOpAttr(attribute, type, data, count * element, &bytes));
  count = bytes / element;
  return found;
}

// A kernel can only ask for an attribute by type, so this tries the types that we read.
bool is_present(const Attributes::Source& source, const char* name) {
  if (const auto* context = std::get_if<const OrtShapeInferContext*>(&source)) {
    const OrtOpAttr* attribute = nullptr;
    return succeeded(api::ShapeInferContext_GetAttribute(*context, name, &attribute)) &&
           attribute != nullptr;
  }
  int64_t integer = 0;
  float real = 0;
  size_t count = 0;  // With no buffer, a read gives the length.
  return read(source, name, kAttributeString, nullptr, count) ||
         read(source, name, kAttributeInts, nullptr, count) ||
         read(source, name, kAttributeFloats, nullptr, count) ||
         read(source, name, kAttributeInt, &integer, count) ||
         read(source, name, kAttributeFloat, &real, count);
}

int64_t required_integer(const Attributes::Source& source, const char* name) {
  int64_t value = 0;
  size_t count = 1;
  if (!read(source, name, kAttributeInt, &value, count))
    refuse(name, "is missing or not an integer");
  return value;
}

// Empty if the attribute is absent, long, or of another type.
std::string short_text(const Attributes::Source& source, const char* name) {
  std::array<char, 32> buffer{};
  size_t count = buffer.size() - 1;
  return read(source, name, kAttributeString, buffer.data(), count) ? buffer.data() : "";
}

}  // namespace

std::string joined(const std::vector<int64_t>& values) {
  std::string text;
  for (const int64_t value : values) {
    if (!text.empty()) text += ',';
    text += std::to_string(value);
  }
  return text;
}

const AttributeType& Attributes::type_of(const char* name) const {
  const auto type = std::ranges::find(types_, name, &AttributeType::name);
  if (type == types_.end()) throw std::logic_error(std::string(name) + " is not declared");
  return *type;
}

// The runtime does not tell a custom op the version of its domain, so later nodes say their own.
void Attributes::refuse_later_version() const {
  if (!has("version")) return;
  throw std::invalid_argument("it has version " +
                              std::to_string(required_integer(source_, "version")) +
                              " of ai.ckconv, and this library reads 1");
}

int64_t Attributes::integer(const char* name, int64_t most) {
  const int64_t value = required_integer(source_, name);
  check_integer(type_of(name), value, most);
  read_[name] = std::to_string(value);
  return value;
}

DType Attributes::dtype(const char* name) { return static_cast<DType>(integer(name)); }

std::vector<DType> Attributes::dtypes(const char* name, size_t count) {
  std::vector<DType> types;
  for (const int64_t value : integers(name, count)) types.push_back(static_cast<DType>(value));
  return types;
}

std::vector<int64_t> Attributes::integers(const char* name, size_t count, int64_t most) {
  length(name, count, count);
  const std::vector<int64_t> values = required_integers(name);
  for (const int64_t value : values) check_integer(type_of(name), value, most);
  read_[name] = joined(values);
  return values;
}

float Attributes::real(const char* name) {
  float value = 0;
  size_t count = 1;
  if (!read(source_, name, kAttributeFloat, &value, count))
    refuse(name, "is missing or not a float");
  check_real(type_of(name), value);
  read_[name] = std::to_string(bits_of(value));
  return value;
}

std::vector<float> Attributes::reals(const char* name, size_t count) {
  std::vector<float> values(count);
  size_t found = count;
  if (!read(source_, name, kAttributeFloats, values.data(), found) || found != count) {
    refuse(name, "is missing or not a list of " + std::to_string(count) + " floats");
  }
  for (const float value : values) check_real(type_of(name), value);
  std::vector<int64_t> bits(count);
  std::ranges::transform(values, bits.begin(), bits_of);
  read_[name] = joined(bits);
  return values;
}

int Attributes::choice(const char* name) {
  const std::vector<std::string_view>& options = type_of(name).choices;
  const std::string text = short_text(source_, name);
  const auto chosen = std::ranges::find(options, text);
  if (chosen == options.end()) {
    std::string listed;
    for (const std::string_view option : options)
      listed.append(listed.empty() ? "" : ", ").append(option);
    refuse(name, "is missing or none of " + listed);
  }
  read_[name] = text;
  return static_cast<int>(chosen - options.begin());
}

AutoPad Attributes::auto_pad() {
  if (!is_present(source_, "auto_pad")) return AutoPad::none;
  const std::string mode = short_text(source_, "auto_pad");
  if (mode == "NOTSET") return AutoPad::none;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    refuse("auto_pad", "is not NOTSET, SAME_UPPER or SAME_LOWER");
  }
  if (is_present(source_, "pads")) refuse("auto_pad", "cannot be given together with pads");
  read_["auto_pad"] = mode;
  return mode == "SAME_UPPER" ? AutoPad::same_upper : AutoPad::same_lower;
}

bool Attributes::has(const char* name) const { return is_present(source_, name); }

size_t Attributes::length(const char* name) const {
  return length(name, type_of(name).least_length, type_of(name).most_length);
}

size_t Attributes::length(const char* name, size_t least, size_t most) const {
  const size_t count = required_integers(name).size();
  if (count < least || count > most) {
    refuse(name, "has " + std::to_string(count) + " values, not " + std::to_string(least) +
                     (most == least ? "" : " to " + std::to_string(most)));
  }
  return count;
}

void Attributes::expect(const char* name, const std::vector<int64_t>& values) const {
  if (const auto actual = required_integers(name); actual != values) {
    refuse(name, "is [" + joined(actual) + "], not [" + joined(values) + "]");
  }
}

std::string Attributes::signature(const char* op_type) const {
  std::string text = op_type;
  for (const auto& [name, value] : read_) {
    if (type_of(name.c_str()).in_signature) text += ";" + name + "=" + value;
  }
  return text;
}

std::vector<int64_t> Attributes::required_integers(const char* name) const {
  std::vector<int64_t> values(kLongestList);
  size_t count = values.size();
  if (!read(source_, name, kAttributeInts, values.data(), count)) {
    refuse(name, "is missing or not a short list of integers");
  }
  values.resize(count);
  return values;
}

}  // namespace ckconv::ort
