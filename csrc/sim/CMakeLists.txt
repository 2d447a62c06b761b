set(host_sources
    launch.cc memory.cc wave_start.cc workgroup.cc
    hip/device_api.cc hip/memory_api.cc hip/module_api.cc hip/report_api.cc hip/runtime.cc
    hip/capture.cc hip/graph_api.cc hip/stream_api.cc
    loader/disassembler.cc loader/elf_file.cc loader/module.cc loader/msgpack.cc)
set(instruction_sources
    isa/access.cc isa/atomics.cc isa/control.cc isa/cross_lane.cc isa/dpp.cc isa/lds.cc
    isa/program.cc isa/relative_moves.cc isa/scalar_alu.cc isa/scalar_memory.cc isa/spelling.cc
    isa/statement.cc isa/vector_decode.cc isa/vector_execute.cc isa/vector_memory.cc isa/vector_ops.cc)
set(hazard_sources
    hazards/effects.cc hazards/lds_races.cc hazards/monitor.cc hazards/wait_counters.cc)
set(profile_sources
    profile/l2_cache.cc profile/lds_banks.cc profile/profile.cc profile/recorder.cc
    profile/schedule.cc)
set(operation_sources
    isa/vector_bytes.cc isa/vector_compare.cc isa/vector_convert.cc isa/vector_float.cc
    isa/vector_fp8.cc isa/vector_integer.cc)

add_library(ckconv_sim SHARED ${host_sources} ${instruction_sources} ${operation_sources}
            ${hazard_sources} ${profile_sources} isa/matrix.cc isa/wmma.cc)
target_link_libraries(ckconv_sim PRIVATE Threads::Threads)

# A multiply and an add must round as the simulated instruction says. The other flags let loops
# over lanes vectorise without the compile time of -O3.
target_compile_options(ckconv_sim PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
                       $<$<CONFIG:Release>:-O2 -ftree-vectorize>)
set_source_files_properties(isa/matrix.cc isa/wmma.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# The files are small, so most of their compile time would go on the standard headers.
set_target_properties(ckconv_sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(group host instruction hazard profile operation)
  set_source_files_properties(${${group}_sources} PROPERTIES UNITY_GROUP ${group})
endforeach()

# Instances of the standard library's templates would otherwise be exported, and mix with the host's.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ckconv_sim PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(ckconv_sim PROPERTIES LINK_DEPENDS ${exports})
install(TARGETS ckconv_sim LIBRARY DESTINATION ${CKCONV_LIBRARY_DIR})
