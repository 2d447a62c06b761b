#include "sim/loader/module.h"

#include "sim/loader/msgpack.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

// Round to nearest even and keep subnormals: what HIP and Triton ask for.
constexpr u32 kDefaultFloatMode = 0xf0;
// Firmware that preloads arguments skips this much code, which loads them where it cannot.
constexpr u64 kPreloadPrologue = 256;

Kernel read_kernel(const Packed& metadata, const ElfFile& file, const Module& module) {
  Kernel kernel;
  kernel.name = metadata[".name"].text;
  const auto refuse = [&](Status status, const std::string& why) {
    return Error(status, "kernel " + kernel.name + " " + why);
  };

  const u64 address = module.image.address + file.symbol_address(metadata[".symbol"].text);
  if (!module.image.holds(address, sizeof(KernelDescriptor))) {
    throw refuse(Status::InvalidImage, "has no descriptor");
  }
  const auto& descriptor = kernel.descriptor = read_as<KernelDescriptor>(module.image.at(address));
  if (descriptor.float_mode() != kDefaultFloatMode) {
    throw refuse(Status::NotSupported, "flushes subnormals or rounds other than to nearest");
  }
  if (module.target.is_rdna() && !(descriptor.properties & KernelDescriptor::kWave32)) {
    throw refuse(Status::NotSupported, "is built for waves of 64 lanes");
  }
  kernel.entry = module.program.find(address + descriptor.entry_offset +
                                     (descriptor.preloaded_dwords() ? kPreloadPrologue : 0));
  if (!kernel.entry) throw refuse(Status::InvalidImage, "has no instruction at its entry point");

  kernel.argument_bytes = metadata[".kernarg_segment_size"].number;
  kernel.argument_alignment = metadata[".kernarg_segment_align"].number;
  kernel.max_workgroup_size = metadata[".max_flat_workgroup_size"].number;
  for (const Packed& item : metadata[".args"].items) {
    const Argument argument{std::string(item[".value_kind"].text), item[".offset"].number,
                            item[".size"].number};
    if (argument.size && !Region{0, kernel.argument_bytes}.holds(argument.offset, argument.size)) {
      throw refuse(Status::InvalidImage, "has an argument outside its argument block");
    }
    const bool hidden = argument.kind.starts_with("hidden_");
    (hidden ? kernel.hidden_arguments : kernel.explicit_arguments).push_back(argument);
  }
  return kernel;
}

}  // namespace

Module::Module(const ElfFile& file, const Target& device, Memory& memory,
               Disassembler& disassembler)
    : target(device),
      image(memory, file.loaded_size(), MemoryKind::Code, device),
      program(disassembler.listing(file.bytes(), device), image.address, device) {
  file.load(image);
  const Packed metadata = unpack(file.metadata());
  for (const Packed& kernel : metadata["amdhsa.kernels"].items) {
    kernels.push_back(read_kernel(kernel, file, *this));
  }
}

}  // namespace ckconv::sim
