add_library(ckconv_ort SHARED
  arithmetic_ops.cc attributes.cc checks.cc conv_ops.cc domain.cc exports.cc expression_attribute.cc
  gpu_executor.cc host.cc kernel.cc moving_ops.cc op.cc other_ops.cc plugin_device.cc
  plugin_factory.cc plugin_kernels.cc plugin_provider.cc shape_inference.cc tensor_op.cc
  dispatch_exports.cc plugin_allocator.cc plugin_options.cc plugin_stream.cc)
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
