# The ops, the CPU kernels and the packs' host code around run_nodes.cc, under ASan and UBSan.
cmake_minimum_required(VERSION 3.20)
project(run_nodes LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
# Optimizing the checks would take several times as long as the brief runs do.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -O0 -g1 -D_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})

get_filename_component(csrc ../../csrc ABSOLUTE)
include_directories(${csrc})
foreach(part core cpu gpu)
  add_subdirectory(${csrc}/${part} ${part})
endforeach()

file(GLOB ops ${csrc}/ort/*.cc ${csrc}/ort/ops/*.cc)
list(FILTER ops EXCLUDE REGEX "/([^/]*exports|domain)\\.cc$")
add_executable(run_nodes run_nodes.cc host.cc ${ops})
target_link_libraries(run_nodes PRIVATE ckconv_gpu ckconv_cpu)

target_precompile_headers(ckconv_gpu PRIVATE
  <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <numeric> <span> <string>
  <variant> <vector>)
foreach(target ckconv_cpu run_nodes)
  target_precompile_headers(${target} REUSE_FROM ckconv_gpu)
endforeach()

# The inner loops are inlined many times over. ASan still sees each of their accesses, and without
# these checks on each pointer they build in a third of the time.
foreach(path portable avx2 avx512)
  if(TARGET ckconv_cpu_${path})
    target_compile_options(ckconv_cpu_${path} PRIVATE -w -fno-sanitize-address-use-after-scope
      -fno-sanitize=null,alignment,pointer-overflow,object-size
      $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  endif()
endforeach()
