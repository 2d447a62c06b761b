file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(ckconv_ort SHARED ${sources})
# The runtime refuses a provider whose version is not semantic, as "1.0rc1" is not. A bare CMake
# build has no version at all.
set(version 0.0.0)
if("${SKBUILD_PROJECT_VERSION}" MATCHES "^[0-9]+\\.[0-9]+\\.[0-9]+")
  set(version ${CMAKE_MATCH_0})
endif()
target_compile_definitions(ckconv_ort PRIVATE CKCONV_VERSION="${version}")
target_link_libraries(ckconv_ort PRIVATE ckconv_gpu ckconv_cpu ckconv_core Threads::Threads)
# Host code gains nothing from -O3, which takes longer to build.
target_compile_options(ckconv_ort PRIVATE $<$<CONFIG:Release>:-O2>)
# nodelete: the runtime unloads the library with its options, while tensors may still need it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ckconv_ort PRIVATE
  LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(ckconv_ort PROPERTIES LINK_DEPENDS ${exports})
install(TARGETS ckconv_ort LIBRARY DESTINATION ${CKCONV_LIBRARY_DIR})
