#include "cpu/support/vector_path.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/kernels.h"

#ifdef CKCONV_X86_PATHS
#include <cpuid.h>
#endif

namespace ckconv::cpu {
namespace {

// Fastest first.
std::vector<const VectorPath*> runnable_paths() {
  std::vector<const VectorPath*> paths;
#ifdef CKCONV_X86_PATHS
  // Older clangs do not know "f16c" as a feature name.
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      paths.push_back(&avx512_path);
    }
    paths.push_back(&avx2_path);
  }
#endif
  paths.push_back(&portable_path);
  return paths;
}

const VectorPath& choose_path() {
  const char* setting = std::getenv("CKCONV_CPU_ISA");
  const std::string wanted = setting ? setting : "";
  std::string names;
  for (const VectorPath* path : runnable_paths()) {
    if (wanted.empty() || wanted == path->name) return *path;
    names += (names.empty() ? "" : ", ") + std::string(path->name);
  }
  throw std::invalid_argument("CKCONV_CPU_ISA is '" + wanted +
                              "', but the vector paths that this processor runs are: " + names);
}

}  // namespace

const VectorPath& chosen_path() {
  static const VectorPath& path = choose_path();
  return path;
}

const char* vector_path() { return chosen_path().name; }

}  // namespace ckconv::cpu
