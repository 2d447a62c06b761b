// The HIP and CUDA driver calls that we use. tests/runtime/test_declarations.py compares every
// signature, field and constant here with the vendors' headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ckconv::gpu {

using Stream = struct OpaqueStream*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Context = struct OpaqueContext*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using GraphExec = struct OpaqueGraphExec*;
using GraphNode = struct OpaqueGraphNode*;

// CALL(our name, HIP's name, CUDA's name, parameters...). Each returns 0 or an error code. CUDA's
// device addresses are 64-bit integers, which are passed as pointers are.
#define CKCONV_SHARED_CALLS(CALL)                                                                  \
  CALL(init, hipInit, cuInit, unsigned)                                                            \
  CALL(device_count, hipGetDeviceCount, cuDeviceGetCount, int*)                                    \
  CALL(allocate, hipMalloc, cuMemAlloc_v2, void**, size_t)                                         \
  CALL(free, hipFree, cuMemFree_v2, void*)                                                         \
  CALL(allocate_pinned, hipHostMalloc, cuMemHostAlloc, void**, size_t, unsigned)                   \
  CALL(free_pinned, hipHostFree, cuMemFreeHost, void*)                                             \
  CALL(copy_to_device, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, void*, const void*, size_t,       \
       Stream)                                                                                     \
  CALL(copy_to_host, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void*, const void*, size_t, Stream) \
  CALL(copy_on_device, hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, void*, const void*, size_t,       \
       Stream)                                                                                     \
  CALL(create_stream, hipStreamCreateWithFlags, cuStreamCreate, Stream*, unsigned)                 \
  CALL(synchronize, hipStreamSynchronize, cuStreamSynchronize, Stream)                             \
  CALL(load_module, hipModuleLoadData, cuModuleLoadData, Module*, const void*)                     \
  CALL(unload_module, hipModuleUnload, cuModuleUnload, Module)                                     \
  CALL(find_function, hipModuleGetFunction, cuModuleGetFunction, Function*, Module, const char*)   \
  CALL(launch_kernel, hipModuleLaunchKernel, cuLaunchKernel, Function, unsigned, unsigned,         \
       unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**)                   \
  CALL(destroy_stream, hipStreamDestroy, cuStreamDestroy_v2, Stream)                               \
  CALL(exchange_capture_mode, hipThreadExchangeStreamCaptureMode,                                  \
       cuThreadExchangeStreamCaptureMode, int*)                                                    \
  CALL(capture_status, hipStreamIsCapturing, cuStreamIsCapturing, Stream, int*)                    \
  CALL(create_graph, hipGraphCreate, cuGraphCreate, Graph*, unsigned)                              \
  CALL(instantiate, hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, GraphExec*, Graph,  \
       unsigned long long)                                                                         \
  CALL(launch_graph, hipGraphLaunch, cuGraphLaunch, GraphExec, Stream)                             \
  CALL(destroy_graph, hipGraphDestroy, cuGraphDestroy, Graph)                                      \
  CALL(destroy_graph_exec, hipGraphExecDestroy, cuGraphExecDestroy, GraphExec)

// As above, but inference needs none of these, and never looks them up. cuEventElapsedTime has a
// _v2 with the same parameters, which drivers before CUDA 12.8 lack.
#define CKCONV_TIMING_CALLS(CALL)                                                     \
  CALL(version, hipDriverGetVersion, cuDriverGetVersion, int*)                        \
  CALL(fill, hipMemsetD8Async, cuMemsetD8Async, void*, unsigned char, size_t, Stream) \
  CALL(create_event, hipEventCreateWithFlags, cuEventCreate, Event*, unsigned)        \
  CALL(record_event, hipEventRecord, cuEventRecord, Event, Stream)                    \
  CALL(elapsed_ms, hipEventElapsedTime, cuEventElapsedTime, float*, Event, Event)     \
  CALL(destroy_event, hipEventDestroy, cuEventDestroy_v2, Event)

// CALL(name, result, parameters...)
#define CKCONV_HIP_CALLS(CALL)                                                  \
  CALL(hipGetDevice, int, int*)                                                 \
  CALL(hipSetDevice, int, int)                                                  \
  CALL(hipGetDevicePropertiesR0600, int, HipDeviceProperties*, int)             \
  CALL(hipGraphAddKernelNode, int, GraphNode*, Graph, const GraphNode*, size_t, \
       const HipKernelNode*)                                                    \
  CALL(hipPeekAtLastError, int, void)                                           \
  CALL(hipGetLastError, int, void)                                              \
  CALL(hipGetErrorString, const char*, int)

#define CKCONV_CUDA_CALLS(CALL)                                                   \
  CALL(cuDeviceGet, int, int*, int)                                               \
  CALL(cuDeviceGetName, int, char*, int, int)                                     \
  CALL(cuDeviceGetAttribute, int, int*, int, int)                                 \
  CALL(cuDevicePrimaryCtxRetain, int, Context*, int)                              \
  CALL(cuCtxGetCurrent, int, Context*)                                            \
  CALL(cuCtxSetCurrent, int, Context)                                             \
  CALL(cuFuncSetAttribute, int, Function, int, int)                               \
  CALL(cuGetErrorString, int, int, const char**)                                  \
  CALL(cuGraphAddKernelNode_v2, int, GraphNode*, Graph, const GraphNode*, size_t, \
       const CudaKernelNode*)

// Those that let a kernel start early. Drivers before CUDA 12.3 lack the last.
#define CKCONV_CUDA_OVERLAP_CALLS(CALL)                                                            \
  CALL(cuLaunchKernelEx, int, const CudaLaunch*, Function, void**, void**)                         \
  CALL(cuGraphAddDependencies_v2, int, Graph, const GraphNode*, const GraphNode*, const CudaEdge*, \
       size_t)

struct alignas(8) HipDeviceProperties {
  char name[256];
  char unused_after_name[132];
  int multiProcessorCount;
  char unused_after_count[4];
  int integrated;
  char unused_after_integrated[760];
  char gcnArchName[256];
  char unused_tail[56];
};

struct HipExtent {
  unsigned x;
  unsigned y;
  unsigned z;
};

struct HipKernelNode {
  HipExtent blockDim;
  void** extra;
  void* func;
  HipExtent gridDim;
  void** kernelParams;
  unsigned sharedMemBytes;
};

struct alignas(8) CudaLaunchAttribute {
  int id;
  char unused_after_id[4];
  int value;
  char unused_tail[60];
};

struct CudaLaunch {
  unsigned gridDimX;
  unsigned gridDimY;
  unsigned gridDimZ;
  unsigned blockDimX;
  unsigned blockDimY;
  unsigned blockDimZ;
  unsigned sharedMemBytes;
  Stream hStream;
  CudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

struct CudaKernelNode {
  Function func;
  unsigned gridDimX;
  unsigned gridDimY;
  unsigned gridDimZ;
  unsigned blockDimX;
  unsigned blockDimY;
  unsigned blockDimZ;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra;
  char unused_tail[16];
};

struct CudaEdge {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  char unused_tail[5];
};

// hipErrorOutOfMemory CUDA_ERROR_OUT_OF_MEMORY
constexpr int kOutOfMemory = 2;
// hipErrorNoDevice CUDA_ERROR_NO_DEVICE
constexpr int kNoDevice = 100;
// hipErrorInvalidDevice CUDA_ERROR_INVALID_DEVICE
constexpr int kInvalidDevice = 101;
// hipHostMallocPortable CU_MEMHOSTALLOC_PORTABLE
constexpr unsigned kPinnedForEveryDevice = 1;
// hipHostMallocMapped CU_MEMHOSTALLOC_DEVICEMAP
constexpr unsigned kPinnedForKernels = 2;
// hipStreamDefault CU_STREAM_DEFAULT
constexpr unsigned kBlockingStream = 0;
// hipStreamNonBlocking CU_STREAM_NON_BLOCKING
constexpr unsigned kNonBlockingStream = 1;
// hipStreamPerThread CU_STREAM_PER_THREAD
constexpr uintptr_t kPerThreadStream = 2;
// hipEventDefault CU_EVENT_DEFAULT
constexpr unsigned kTimedEvent = 0;
// hipStreamCaptureModeRelaxed CU_STREAM_CAPTURE_MODE_RELAXED
constexpr int kRelaxedCaptureMode = 2;
// hipStreamCaptureStatusNone CU_STREAM_CAPTURE_STATUS_NONE
constexpr int kNotCaptured = 0;
// HIP_LAUNCH_PARAM_BUFFER_POINTER CU_LAUNCH_PARAM_BUFFER_POINTER
constexpr uintptr_t kArgumentBuffer = 1;
// HIP_LAUNCH_PARAM_BUFFER_SIZE CU_LAUNCH_PARAM_BUFFER_SIZE
constexpr uintptr_t kArgumentSize = 2;
// HIP_LAUNCH_PARAM_END
constexpr uintptr_t kHipArgumentsEnd = 3;
// CU_LAUNCH_PARAM_END
constexpr uintptr_t kCudaArgumentsEnd = 0;
// CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
constexpr int kCudaMultiprocessors = 16;
// CU_DEVICE_ATTRIBUTE_INTEGRATED
constexpr int kCudaIntegrated = 18;
// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCudaMajorVersion = 75;
// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr int kCudaMinorVersion = 76;
// CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
constexpr int kCudaUnitSharedBytes = 81;
// CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr int kCudaDynamicSharedLimit = 8;
// CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
constexpr int kCudaMayStartEarly = 6;
// CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
constexpr unsigned char kCudaEarlyPort = 1;
// CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
constexpr unsigned char kCudaEarlyEdge = 1;

}  // namespace ckconv::gpu
