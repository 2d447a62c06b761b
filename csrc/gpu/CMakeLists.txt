add_library(ckconv_gpu STATIC
  device.cc driver.cc library.cc manifest.cc memory_pool.cc pack.cc piece.cc program.cc replay.cc
  scratch.cc sha256.cc stopwatch.cc workbench.cc)
target_link_libraries(ckconv_gpu PUBLIC ckconv_core ${CMAKE_DL_LIBS})
target_compile_options(ckconv_gpu PRIVATE $<$<CONFIG:Release>:-O2>)
