// What a plugin provider needs beyond abi.h, as of ONNX Runtime 1.24. It is tested the same way.
#pragma once

#include "ort/abi.h"

struct OrtEpApi;
struct OrtEpDevice;
struct OrtEpGraphSupportInfo;
struct OrtGraph;
struct OrtHardwareDevice;
struct OrtKernelDef;
struct OrtKernelDefBuilder;
struct OrtKernelRegistry;
struct OrtLogger;
struct OrtMemoryDevice;
struct OrtNode;
struct OrtRunOptions;
struct OrtSyncStream;
struct OrtValueInfo;

namespace ckconv::ort {

constexpr uint32_t kPluginApiVersion = 24;

// OrtHardwareDeviceType_GPU
constexpr int kGpuHardware = 1;
// OrtMemoryInfoDeviceType_CPU
constexpr int kCpuMemoryDevice = 0;
// OrtMemoryInfoDeviceType_GPU
constexpr int kGpuMemoryDevice = 1;
// OrtDeviceMemoryType_DEFAULT
constexpr int kDeviceOnlyMemory = 0;
// OrtDeviceAllocator
constexpr int kDeviceAllocator = 0;
// OrtMemTypeCPUOutput
constexpr int kHostOutput = -1;
// ORT_LOGGING_LEVEL_WARNING
constexpr int kWarning = 2;

struct DataTransferImpl {
  uint32_t ort_version_supported;
  void (*Release)(DataTransferImpl*);
  bool (*CanCopy)(const DataTransferImpl*, const OrtMemoryDevice*, const OrtMemoryDevice*);
  OrtStatus* (*CopyTensors)(DataTransferImpl*, const OrtValue**, OrtValue**, OrtSyncStream**,
                            size_t);
};

struct SyncNotificationImpl {
  uint32_t ort_version_supported;
  void (*Release)(SyncNotificationImpl*);
  OrtStatus* (*Activate)(SyncNotificationImpl*);
  OrtStatus* (*WaitOnDevice)(SyncNotificationImpl*, OrtSyncStream*);
  OrtStatus* (*WaitOnHost)(SyncNotificationImpl*);
};

struct SyncStreamImpl {
  uint32_t ort_version_supported;
  void (*Release)(SyncStreamImpl*);
  void* (*GetHandle)(SyncStreamImpl*);
  OrtStatus* (*CreateNotification)(SyncStreamImpl*, SyncNotificationImpl**);
  OrtStatus* (*Flush)(SyncStreamImpl*);
  OrtStatus* (*OnSessionRunEnd)(SyncStreamImpl*);
};

struct KernelImpl {
  uint32_t ort_version_supported;
  uint32_t flags;
  OrtStatus* (*Compute)(KernelImpl*, OrtKernelContext*);
  void (*Release)(KernelImpl*);
  void* PrePackWeight;
  void* SetSharedPrePackedWeight;
};

struct Ep {
  uint32_t ort_version_supported;
  const char* (*GetName)(const Ep*);
  OrtStatus* (*GetCapability)(Ep*, const OrtGraph*, OrtEpGraphSupportInfo*);
  void* Compile;
  void* ReleaseNodeComputeInfos;
  void* GetPreferredDataLayout;
  void* ShouldConvertDataLayoutForOp;
  void* SetDynamicOptions;
  OrtStatus* (*OnRunStart)(Ep*, const OrtRunOptions*);
  OrtStatus* (*OnRunEnd)(Ep*, const OrtRunOptions*, bool);
  OrtStatus* (*CreateAllocator)(Ep*, const OrtMemoryInfo*, Allocator**);
  OrtStatus* (*CreateSyncStreamForDevice)(Ep*, const OrtMemoryDevice*, SyncStreamImpl**);
  void* GetCompiledModelCompatibilityInfo;
  OrtStatus* (*GetKernelRegistry)(Ep*, const OrtKernelRegistry**);
  void* IsConcurrentRunSupported;
};

// What 1.25 adds. An older runtime does not look at it, and the tested headers lack it.
struct SyncingEp : Ep {
  static constexpr uint32_t kVersion = 25;
  OrtStatus* (*Sync)(Ep*);
  void* CreateProfiler;
};

struct EpFactory {
  uint32_t ort_version_supported;
  const char* (*GetName)(const EpFactory*);
  const char* (*GetVendor)(const EpFactory*);
  OrtStatus* (*GetSupportedDevices)(EpFactory*, const OrtHardwareDevice* const*, size_t,
                                    OrtEpDevice**, size_t, size_t*);
  OrtStatus* (*CreateEp)(EpFactory*, const OrtHardwareDevice* const*,
                         const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions*,
                         const OrtLogger*, Ep**);
  void (*ReleaseEp)(EpFactory*, Ep*);
  uint32_t (*GetVendorId)(const EpFactory*);
  const char* (*GetVersion)(const EpFactory*);
  void* ValidateCompiledModelCompatibilityInfo;
  OrtStatus* (*CreateAllocator)(EpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                Allocator**);
  void (*ReleaseAllocator)(EpFactory*, Allocator*);
  OrtStatus* (*CreateDataTransfer)(EpFactory*, DataTransferImpl**);
  bool (*IsStreamAware)(const EpFactory*);
  OrtStatus* (*CreateSyncStreamForDevice)(EpFactory*, const OrtMemoryDevice*,
                                          const OrtKeyValuePairs*, SyncStreamImpl**);
  void* GetHardwareDeviceIncompatibilityDetails;
  void* CreateExternalResourceImporterForDevice;
  OrtStatus* (*GetNumCustomOpDomains)(EpFactory*, size_t*);
  OrtStatus* (*GetCustomOpDomains)(EpFactory*, OrtCustomOpDomain**, size_t);
};

namespace api {

constexpr Fallible<247, const OrtLogger*, int, const char*, const char*, int, const char*>
    Logger_LogMessage;
constexpr Plain<295, void(OrtKeyValuePairs**)> CreateKeyValuePairs;
constexpr Plain<296, void(OrtKeyValuePairs*, const char*, const char*)> AddKeyValuePair;
constexpr Plain<298,
                void(const OrtKeyValuePairs*, const char* const**, const char* const**, size_t*)>
    GetKeyValuePairs;
constexpr Plain<300, void(OrtKeyValuePairs*)> ReleaseKeyValuePairs;
constexpr Plain<317, const OrtEpApi*()> GetEpApi;
constexpr Fallible<318, const OrtValue*, size_t*> GetTensorSizeInBytes;
constexpr Fallible<320, const char*, int, uint32_t, int32_t, int, size_t, int, OrtMemoryInfo**>
    CreateMemoryInfo_V2;
constexpr Fallible<323, const OrtValueInfo*, const OrtNode**, size_t*> ValueInfo_GetValueProducer;
constexpr Fallible<344, const OrtGraph*, size_t*> Graph_GetNumNodes;
constexpr Fallible<345, const OrtGraph*, const OrtNode**, size_t> Graph_GetNodes;
constexpr Fallible<350, const OrtNode*, const char**> Node_GetOperatorType;
constexpr Fallible<351, const OrtNode*, const char**> Node_GetDomain;
constexpr Fallible<354, const OrtNode*, const OrtValueInfo**, size_t> Node_GetInputs;
constexpr Fallible<379, const OrtSessionOptions*, OrtKeyValuePairs**>
    GetSessionOptionsConfigEntries;
constexpr Plain<384, void*(OrtSyncStream*)> SyncStream_GetHandle;
constexpr Fallible<414, const OrtValue*, int*, const int64_t**, size_t*>
    GetTensorElementTypeAndShapeDataReference;

}  // namespace api

// The runtime's OrtEpApi.
inline const void* ep_api_table = nullptr;

namespace ep_api {

template <size_t Index, class Signature>
using Plain = Slot<ep_api_table, Index, Signature>;
template <size_t Index, class... Arguments>
using Fallible = Plain<Index, OrtStatus*(Arguments...)>;
using CreateKernel = OrtStatus* (*)(void*, const OrtKernelInfo*, KernelImpl**);

constexpr Fallible<0, EpFactory*, const OrtHardwareDevice*, const OrtKeyValuePairs*,
                   const OrtKeyValuePairs*, OrtEpDevice**>
    CreateEpDevice;
constexpr Fallible<3, OrtEpGraphSupportInfo*, const OrtNode*> EpGraphSupportInfo_AddSingleNode;
constexpr Fallible<5, OrtEpDevice*, const OrtMemoryInfo*> EpDevice_AddAllocatorInfo;
constexpr Plain<6, const OrtMemoryDevice*(const OrtMemoryInfo*)> MemoryInfo_GetMemoryDevice;
constexpr Plain<7, const OrtMemoryDevice*(const OrtValue*)> Value_GetMemoryDevice;
constexpr Plain<9, int(const OrtMemoryDevice*)> MemoryDevice_GetDeviceType;
constexpr Plain<10, int(const OrtMemoryDevice*)> MemoryDevice_GetMemoryType;
constexpr Plain<11, uint32_t(const OrtMemoryDevice*)> MemoryDevice_GetVendorId;
constexpr Plain<12, uint32_t(const OrtMemoryDevice*)> MemoryDevice_GetDeviceId;
constexpr Fallible<16, int, uint32_t, uint32_t, const char*, const OrtKeyValuePairs*,
                   OrtHardwareDevice**>
    CreateHardwareDevice;
constexpr Fallible<18, OrtKernelRegistry**> CreateKernelRegistry;
constexpr Fallible<20, OrtKernelRegistry*, const OrtKernelDef*, CreateKernel, void*>
    KernelRegistry_AddKernel;
constexpr Fallible<21, OrtKernelDefBuilder**> CreateKernelDefBuilder;
constexpr Plain<22, void(OrtKernelDefBuilder*)> ReleaseKernelDefBuilder;
constexpr Fallible<23, OrtKernelDefBuilder*, const char*> KernelDefBuilder_SetOperatorType;
constexpr Fallible<24, OrtKernelDefBuilder*, const char*> KernelDefBuilder_SetDomain;
constexpr Fallible<25, OrtKernelDefBuilder*, int, int> KernelDefBuilder_SetSinceVersion;
constexpr Fallible<26, OrtKernelDefBuilder*, const char*> KernelDefBuilder_SetExecutionProvider;
constexpr Fallible<27, OrtKernelDefBuilder*, size_t, int> KernelDefBuilder_SetInputMemType;
constexpr Fallible<28, OrtKernelDefBuilder*, size_t, int> KernelDefBuilder_SetOutputMemType;
constexpr Fallible<32, OrtKernelDefBuilder*, OrtKernelDef**> KernelDefBuilder_Build;
constexpr Plain<33, void(OrtKernelDef*)> ReleaseKernelDef;
constexpr Fallible<41, OrtEpGraphSupportInfo*, const OrtNode*, const OrtKernelDef**>
    EpGraphSupportInfo_LookUpKernel;
constexpr Fallible<43, const OrtKernelInfo*, const Ep**> KernelInfo_GetEp;

}  // namespace ep_api
}  // namespace ckconv::ort
