# The CPU back end alone, around run_kernel.cc. test_cpu_builds.py builds it.
cmake_minimum_required(VERSION 3.20)
project(run_kernel LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wshadow -Werror)
include_directories(../../csrc)
add_subdirectory(../../csrc/core core)
add_subdirectory(../../csrc/cpu cpu)

add_executable(run_kernel run_kernel.cc)
target_link_libraries(run_kernel PRIVATE ckconv_cpu)
