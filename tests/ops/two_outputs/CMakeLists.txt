# The library with fork.cc in place of its own ops. OP_TABLE names the table that declares that op.
cmake_minimum_required(VERSION 3.20)
project(two_outputs LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

get_filename_component(csrc ../../../csrc ABSOLUTE)
include_directories(${csrc})
add_subdirectory(${csrc}/core core)
add_subdirectory(${csrc}/gpu gpu)

file(GLOB_RECURSE layer CONFIGURE_DEPENDS ${csrc}/ort/*.cc)
list(FILTER layer EXCLUDE REGEX "(_ops|op_table|dispatch_exports)\\.cc$")
add_library(ckconv_ort SHARED fork.cc ${OP_TABLE} ${layer})
target_compile_definitions(ckconv_ort PRIVATE CKCONV_VERSION="0.0.0")
target_link_libraries(ckconv_ort PRIVATE ckconv_gpu)
target_link_options(ckconv_ort PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)

target_precompile_headers(ckconv_gpu PRIVATE
  <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
  <string> <variant> <vector>)
target_precompile_headers(ckconv_ort REUSE_FROM ckconv_gpu)
