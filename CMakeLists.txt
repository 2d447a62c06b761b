cmake_minimum_required(VERSION 3.20)
project(ckconv LANGUAGES CXX)

option(CKCONV_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${CKCONV_WERROR}>:-Werror>)
include_directories(csrc)
find_package(Threads REQUIRED)

set(CKCONV_LIBRARY_DIR ckconv_ort/lib)
foreach(part core cpu gpu ort sim)
  add_subdirectory(csrc/${part})
endforeach()

# The CK Tile wrappers are compiled on the user's machine, for the user's target.
install(DIRECTORY csrc/ck DESTINATION ckconv_ort/include)
