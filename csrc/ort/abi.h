// The part of ONNX Runtime's C API that the custom ops use. No wheel ships the official headers;
// tests/runtime/test_declarations.py compares every slot, field and constant here with them.
#pragma once

#include <cstddef>
#include <cstdint>

struct OrtApi;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtMemoryInfo;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTypeInfo;
struct OrtValue;

namespace ckconv::ort {

constexpr uint32_t kCustomOpApiVersion = 19;

// ORT_FAIL
constexpr int kFail = 1;
// ORT_INVALID_ARGUMENT
constexpr int kInvalidArgument = 2;
// ORT_OP_ATTR_INT
constexpr int kAttributeInt = 1;
// ORT_OP_ATTR_INTS
constexpr int kAttributeInts = 2;
// ORT_OP_ATTR_FLOAT
constexpr int kAttributeFloat = 3;
// ORT_OP_ATTR_FLOATS
constexpr int kAttributeFloats = 4;
// ORT_OP_ATTR_STRING
constexpr int kAttributeString = 5;
// INPUT_OUTPUT_REQUIRED
constexpr int kRequired = 0;
// INPUT_OUTPUT_VARIADIC
constexpr int kVariadic = 2;
// ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED
constexpr int kAnyType = 0;
// OrtMemTypeCPUInput
constexpr int kHostInput = -2;
// OrtMemTypeDefault
constexpr int kProviderMemory = 0;

struct ApiBase {
  const OrtApi* (*GetApi)(uint32_t);
  const char* (*GetVersionString)();
};

// In these structs a `void*` field is a callback that we leave null.
struct Allocator {
  uint32_t version;
  void* (*Alloc)(Allocator*, size_t);
  void (*Free)(Allocator*, void*);
  const OrtMemoryInfo* (*Info)(const Allocator*);
  void* (*Reserve)(Allocator*, size_t);
  OrtStatus* (*GetStats)(const Allocator*, OrtKeyValuePairs**);
  void* AllocOnStream;
};

struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void*);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  void* GetVariadicOutputMinArity;
  void* GetVariadicOutputHomogeneity;
  OrtStatus* (*CreateKernelV2)(const CustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  OrtStatus* (*KernelComputeV2)(void*, OrtKernelContext*);
  OrtStatus* (*InferOutputShapeFn)(const CustomOp*, OrtShapeInferContext*);
  void* GetStartVersion;
  void* GetEndVersion;
  size_t (*GetMayInplace)(int**, int**);
  void (*ReleaseMayInplace)(int*, int*);
  size_t (*GetAliasMap)(int**, int**);
  void (*ReleaseAliasMap)(int*, int*);
};

// One function of a table that the runtime hands over: `entry(arguments)` calls slot `Index`.
template <const void*& Table, size_t Index, class Signature>
struct Slot;

template <const void*& Table, size_t Index, class Result, class... Arguments>
struct Slot<Table, Index, Result(Arguments...)> {
  using Function = Result (*)(Arguments...);
  static constexpr size_t index = Index;

  Result operator()(Arguments... arguments) const {
    return static_cast<const Function*>(Table)[Index](arguments...);
  }
};

// The runtime's OrtApi. Every version is the same table, grown at its end.
inline const void* api_table = nullptr;

namespace api {

template <size_t Index, class Signature>
using Plain = Slot<api_table, Index, Signature>;
template <size_t Index, class... Arguments>
using Fallible = Plain<Index, OrtStatus*(Arguments...)>;
using TypeAndShape = OrtTensorTypeAndShapeInfo;

constexpr Fallible<0, int, const char*> CreateStatus;
constexpr Plain<2, const char*(const OrtStatus*)> GetErrorMessage;
constexpr Fallible<26, const char*, OrtCustomOpDomain**> CreateCustomOpDomain;
constexpr Fallible<27, OrtCustomOpDomain*, const CustomOp*> CustomOpDomain_Add;
constexpr Fallible<28, OrtSessionOptions*, OrtCustomOpDomain*> AddCustomOpDomain;
constexpr Fallible<51, OrtValue*, void**> GetTensorMutableData;
constexpr Fallible<55, const OrtTypeInfo*, const TypeAndShape**> CastTypeInfoToTensorInfo;
constexpr Fallible<57, TypeAndShape**> CreateTensorTypeAndShapeInfo;
constexpr Fallible<58, TypeAndShape*, int> SetTensorElementType;
constexpr Fallible<59, TypeAndShape*, const int64_t*, size_t> SetDimensions;
constexpr Fallible<60, const TypeAndShape*, int*> GetTensorElementType;
constexpr Fallible<61, const TypeAndShape*, size_t*> GetDimensionsCount;
constexpr Fallible<62, const TypeAndShape*, int64_t*, size_t> GetDimensions;
constexpr Fallible<63, const TypeAndShape*, const char**, size_t> GetSymbolicDimensions;
constexpr Fallible<65, const OrtValue*, TypeAndShape**> GetTensorTypeAndShape;
constexpr Fallible<72, const OrtMemoryInfo*, int*> MemoryInfoGetId;
constexpr Fallible<85, const OrtKernelInfo*, const char*, float*> KernelInfoGetAttribute_float;
constexpr Fallible<86, const OrtKernelInfo*, const char*, int64_t*> KernelInfoGetAttribute_int64;
constexpr Fallible<87, const OrtKernelInfo*, const char*, char*, size_t*>
    KernelInfoGetAttribute_string;
constexpr Fallible<90, const OrtKernelContext*, size_t, const OrtValue**> KernelContext_GetInput;
constexpr Fallible<91, OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**>
    KernelContext_GetOutput;
constexpr Plain<93, void(OrtStatus*)> ReleaseStatus;
constexpr Plain<98, void(OrtTypeInfo*)> ReleaseTypeInfo;
constexpr Plain<99, void(TypeAndShape*)> ReleaseTensorTypeAndShapeInfo;
constexpr Fallible<130, OrtSessionOptions*, const char*, const char*> AddSessionConfigEntry;
constexpr Plain<132, void(Allocator*)> ReleaseAllocator;
constexpr Fallible<162, const OrtKernelInfo*, const char*, float*, size_t*>
    KernelInfoGetAttributeArray_float;
constexpr Fallible<163, const OrtKernelInfo*, const char*, int64_t*, size_t*>
    KernelInfoGetAttributeArray_int64;
constexpr Fallible<193, const OrtKernelContext*, void**> KernelContext_GetGPUComputeStream;
constexpr Fallible<230, const OrtKernelInfo*, size_t*> KernelInfo_GetInputCount;
constexpr Fallible<234, const OrtKernelInfo*, size_t, OrtTypeInfo**> KernelInfo_GetInputTypeInfo;
constexpr Fallible<237, const OrtSessionOptions*, const char*, int*> HasSessionConfigEntry;
constexpr Fallible<238, const OrtSessionOptions*, const char*, char*, size_t*>
    GetSessionConfigEntry;
constexpr Fallible<244, const OrtKernelInfo*, char*, size_t*> KernelInfo_GetNodeName;
constexpr Fallible<249, const OrtKernelInfo*, size_t, int*, const OrtValue**>
    KernelInfoGetConstantInput_tensor;
constexpr Fallible<267, const OrtShapeInferContext*, size_t*> ShapeInferContext_GetInputCount;
constexpr Fallible<268, const OrtShapeInferContext*, size_t, TypeAndShape**>
    ShapeInferContext_GetInputTypeShape;
constexpr Fallible<269, const OrtShapeInferContext*, const char*, const OrtOpAttr**>
    ShapeInferContext_GetAttribute;
constexpr Fallible<270, const OrtShapeInferContext*, size_t, const TypeAndShape*>
    ShapeInferContext_SetOutputTypeShape;
constexpr Fallible<271, TypeAndShape*, const char**, size_t> SetSymbolicDimensions;
constexpr Fallible<272, const OrtOpAttr*, int, void*, size_t, size_t*> ReadOpAttr;
constexpr Fallible<274, const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*>
    KernelContext_ParallelFor;
constexpr Fallible<278, const OrtKernelInfo*, int, Allocator**> KernelInfoGetAllocator;

}  // namespace api
}  // namespace ckconv::ort
