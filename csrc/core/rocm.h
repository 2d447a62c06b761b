// Where ROCm is installed. ckconv_ort/kernels/jit/rocm.py seeks the compiler in the same folders.
#pragma once

#include <glob.h>
#include <string.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

namespace ckconv {

inline std::vector<std::string> newest_first(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(
      paths, [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) > 0; });
  return paths;
}

// Up to 7.2 a release is the prefix, or `rocm-7.2.0` beside it. Later ones are `core-10.0` in it.
inline std::vector<std::string> rocm_folders() {
  std::vector<std::string> folders;
  for (const char* prefix : {static_cast<const char*>(std::getenv("ROCM_PATH")), "/opt/rocm"}) {
    if (prefix == nullptr || *prefix == '\0') continue;
    folders.insert(folders.end(), {prefix, prefix + std::string("/core")});
    for (const char* release : {"/core-[0-9]*", "-[0-9]*"}) {
      const auto found = newest_first(prefix + std::string(release));
      folders.insert(folders.end(), found.begin(), found.end());
    }
  }
  return folders;
}

}  // namespace ckconv
