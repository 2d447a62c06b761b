#include "ort/plugin/options.h"

#include <charconv>
#include <span>
#include <string_view>

#include "ort/domain.h"
#include "ort/host.h"

namespace ckconv::ort {
namespace {

constexpr const char* kStreamEntry = "ckconv.stream";
constexpr const char* kReplayEntry = "ckconv.replay";

bool replay_entry(const OrtSessionOptions* options) {
  const std::string text = config_entry(options, kReplayEntry).value_or("1");
  if (text != "0" && text != "1") {
    throw std::invalid_argument(std::string(kReplayEntry) + " is '" + text + "', not 0 or 1");
  }
  return text == "1";
}

std::optional<gpu::Stream> stream_entry(const OrtSessionOptions* options) {
  const std::optional<std::string> text = config_entry(options, kStreamEntry);
  if (!text) return std::nullopt;
  uintptr_t handle = 0;
  const char* end = text->data() + text->size();
  const auto [rest, error] = std::from_chars(text->data(), end, handle);
  if (error != std::errc() || rest != end) {
    throw std::invalid_argument(std::string(kStreamEntry) + " is '" + *text +
                                "', not a stream's handle as a decimal number");
  }
  if (handle == gpu::kPerThreadStream) {
    throw std::invalid_argument(std::string(kStreamEntry) +
                                " names the per-thread stream, but any thread may run a session");
  }
  return reinterpret_cast<gpu::Stream>(handle);
}

// Ignoring another provider's `device_id` or `user_compute_stream` would run in the wrong place.
void refuse_provider_options(const OrtSessionOptions* options) {
  constexpr std::string_view kPrefix = "ep.ckconvexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  check(api::GetSessionOptionsConfigEntries(options, &entries));
  const Owned<OrtKeyValuePairs, api::ReleaseKeyValuePairs> owner(entries);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  api::GetKeyValuePairs(entries, &keys, &values, &count);
  for (const std::string key : std::span(keys, count)) {
    if (key.starts_with(kPrefix)) {
      throw std::invalid_argument("there is no provider option '" + key.substr(kPrefix.size()) +
                                  "': ckconv reads session config entries, such as " + kPackEntry +
                                  " and " + kStreamEntry);
    }
  }
}

}  // namespace

PluginOptions::PluginOptions(const OrtSessionOptions* options)
    : pack_folder(config_entry(options, kPackEntry).value_or("")),
      device(config_entry(options, kDeviceEntry)),
      callers_stream(stream_entry(options)),
      allows_replay(replay_entry(options)) {
  refuse_provider_options(options);
}

}  // namespace ckconv::ort
