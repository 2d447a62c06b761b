// Scalar loads.
#include "sim/isa/access.h"
#include "sim/isa/buffer_descriptor.h"
#include "sim/isa/families.h"

namespace ckconv::sim {
namespace {

// Compilers widen an aligned scalar load, so it may end in an allocation's padding.
constexpr u64 kWidenedTo = 16;
static_assert(Memory::kPadding % kWidenedTo == 0);

u64 scalar_offset(const Wave& wave, const Instruction& instruction) {
  return wave.uniform(instruction.src[1]) + instruction.memory.offset;
}

void load_scalars(Wave& wave, const Instruction& instruction) {
  const u64 address =
      (wave.pair(instruction.src[0].reg) + scalar_offset(wave, instruction)) & ~3ull;
  const u32 bytes = 4 * instruction.dst.dwords;
  const Allocation* allocation = wave.memory->find(address);
  const bool fits =
      allocation && address + bytes <= allocation->address + round_up(allocation->size, kWidenedTo);
  std::memcpy(wave.sgprs + instruction.dst.reg, global_pointer(wave, address, fits ? 1 : bytes),
              bytes);
  wave.counters.bytes_loaded += bytes;
}

void load_scalars_from_buffer(Wave& wave, const Instruction& instruction) {
  const BufferDescriptor buffer(wave, instruction.src[0].reg);
  const u64 size = u64{buffer.records} * (buffer.stride ? buffer.stride : 1);
  u64 offset = scalar_offset(wave, instruction) & ~3ull;
  for (int i = 0; i < instruction.dst.dwords; ++i, offset += 4) {
    const bool inside = offset < size;
    wave.sgprs[instruction.dst.reg + i] =
        inside ? read_as<u32>(global_pointer(wave, buffer.base + offset, 4)) : 0;
    wave.counters.bytes_loaded += inside ? 4 : 0;
  }
}

}  // namespace

bool decode_scalar_memory(Statement& statement, Instruction& instruction) {
  if (statement.mnemonic.starts_with("s_load_dword")) {
    instruction.execute = load_scalars;
  } else if (statement.mnemonic.starts_with("s_buffer_load_dword")) {
    instruction.execute = load_scalars_from_buffer;
  } else {
    return false;
  }
  statement.expect_operands(3);
  instruction.dst = statement.scalar(0);
  instruction.src[0] = statement.scalar(1);
  instruction.src[1] = statement.uniform(2, Type::I64);
  instruction.memory.offset = statement.take_number("offset", 0);
  take_cache_hints(statement);
  return true;
}

}  // namespace ckconv::sim
