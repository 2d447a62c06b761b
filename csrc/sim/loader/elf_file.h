// An AMDGPU code object as an ELF file.
#pragma once

#include <elf.h>

#include <string_view>
#include <vector>

#include "sim/memory.h"

namespace ckconv::sim {

class ElfFile {
 public:
  // HIP passes no size with an image; it is taken from the headers.
  ElfFile(const void* image, const Target& target);

  std::string_view bytes() const { return bytes_; }
  std::string_view metadata() const;
  u64 symbol_address(std::string_view name) const;
  u64 loaded_size() const;
  // Copies the segments and applies the relocations.
  void load(const Region& into) const;

 private:
  std::string_view slice(u64 offset, u64 size) const;
  template <class T>
  std::vector<T> table(u64 offset, u64 size) const;
  void relocate(const Elf64_Rela& relocation, const Region& image) const;

  std::string_view bytes_;
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view symbol_names_;
};

}  // namespace ckconv::sim
