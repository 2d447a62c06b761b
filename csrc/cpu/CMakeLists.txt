add_library(ckconv_cpu STATIC
  backward_data.cc backward_weight.cc buffers.cc conv.cc copies.cc dense.cc depthwise.cc
  direct_filters.cc direct_pixels.cc elementwise.cc evaluator.cc fused_epilogue.cc gather.cc
  gradient_structure.cc implicit_gemm.cc layout.cc norms.cc panels.cc patches.cc phases.cc
  pixel_sum.cc pointwise.cc pool.cc resize.cc sliding.cc strided_depthwise.cc tasks.cc tiling.cc
  vector_path.cc weight_structure.cc window_runs.cc winograd.cc
  winograd_block.cc winograd_gradient.cc)
target_link_libraries(ckconv_cpu PUBLIC ckconv_core)

# Compiles the inner loops once more, with the flags that follow the path's name.
function(add_vector_path name)
  string(TOUPPER ${name} macro)
  add_library(ckconv_cpu_${name} OBJECT vector/path.cc)
  target_compile_definitions(ckconv_cpu_${name} PRIVATE CKCONV_PATH_${macro})
  # Some virtual machines never predict an indirect jump, so a switch takes branches.
  target_compile_options(ckconv_cpu_${name} PRIVATE
    -ffp-contract=off -fno-exceptions -fno-jump-tables -fno-math-errno ${ARGN})
  target_sources(ckconv_cpu PRIVATE $<TARGET_OBJECTS:ckconv_cpu_${name}>)
endfunction()

add_vector_path(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_vector_path(avx2 ${avx2_flags})
  add_vector_path(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_compile_definitions(ckconv_cpu PRIVATE CKCONV_X86_PATHS)
endif()
