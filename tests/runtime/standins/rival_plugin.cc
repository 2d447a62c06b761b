// A GPU maker's own plugin provider, listed as the runtime lists AMD's GPUs on Linux: with no word
// on whether they are discrete. It only tells that it was chosen.
#include <onnxruntime_c_api.h>

namespace {

constexpr uint32_t kVendor = 0x1002;
const OrtApi* api;
OrtEpFactory factory;

}  // namespace

extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t, size_t* count) {
  api = base->GetApi(ORT_API_VERSION);
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return "RivalExecutionProvider"; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "maker"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return kVendor; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const*, size_t,
                                   OrtEpDevice** listed, size_t, size_t* found) noexcept {
    OrtHardwareDevice* gpu = nullptr;
    if (OrtStatus* failure = api->GetEpApi()->CreateHardwareDevice(OrtHardwareDeviceType_GPU,
                                                                   kVendor, 0, "", nullptr, &gpu)) {
      return failure;
    }
    *found = 1;
    return api->GetEpApi()->CreateEpDevice(self, gpu, nullptr, nullptr, listed);
  };
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    *transfer = nullptr;
    return OrtStatusPtr{};
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions*,
                        const OrtLogger*, OrtEp**) noexcept {
    return api->CreateStatus(ORT_FAIL, "the rival was chosen");
  };
  factories[0] = &factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
