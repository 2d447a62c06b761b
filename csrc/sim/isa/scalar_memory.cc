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

// The bits below the alignment are ignored.
u64 scalar_address(const Wave& wave, const Instruction& instruction, u64 alignment) {
  const u64 sum = wave.pair(instruction.src[0].reg) + scalar_offset(wave, instruction);
  return without_sign_extension(sum) & -alignment;
}

template <class T>
void load_narrow_scalar(Wave& wave, const Instruction& instruction) {
  const u64 address = scalar_address(wave, instruction, sizeof(T));
  wave.sgprs[instruction.dst.reg] = read_as<T>(global_pointer(wave, address, sizeof(T)));
  wave.counters.bytes_loaded += sizeof(T);
  note_scalar_load(wave, address);
}

void load_scalars(Wave& wave, const Instruction& instruction) {
  const u64 address = scalar_address(wave, instruction, 4);
  const u32 bytes = 4 * instruction.dst.dwords;
  const Allocation* allocation = wave.memory->find(address);
  const bool fits =
      allocation && address + bytes <= round_up(allocation->address + allocation->size, kWidenedTo);
  std::memcpy(wave.sgprs + instruction.dst.reg, global_pointer(wave, address, fits ? 1 : bytes),
              bytes);
  wave.counters.bytes_loaded += bytes;
  note_scalar_load(wave, address);
}

void load_scalars_from_buffer(Wave& wave, const Instruction& instruction) {
  const BufferDescriptor buffer(wave, instruction.src[0].reg);
  const u64 size = u64{buffer.records} * (buffer.stride ? buffer.stride : 1);
  u64 offset = scalar_offset(wave, instruction) & ~3ull;
  if (offset < size) note_scalar_load(wave, buffer.base + offset);
  for (int i = 0; i < instruction.dst.dwords; ++i, offset += 4) {
    const bool inside = offset < size;
    wave.sgprs[instruction.dst.reg + i] =
        inside ? read_as<u32>(global_pointer(wave, buffer.base + offset, 4)) : 0;
    wave.counters.bytes_loaded += inside ? 4 : 0;
  }
}

// The destination says how many registers a load of whole ones fills.
Execute scalar_loader(std::string_view name) {
  const bool from_buffer = consume_prefix(name, "s_buffer_load_");
  if (!from_buffer && !consume_prefix(name, "s_load_")) return nullptr;
  if (name.starts_with("dword") || name.starts_with('b')) {
    return from_buffer ? load_scalars_from_buffer : load_scalars;
  }
  if (from_buffer) return nullptr;
  return name == "u8"    ? load_narrow_scalar<u8>
         : name == "i8"  ? load_narrow_scalar<i8>
         : name == "u16" ? load_narrow_scalar<u16>
         : name == "i16" ? load_narrow_scalar<i16>
                         : nullptr;
}

}  // namespace

bool decode_scalar_memory(Statement& statement, Instruction& instruction) {
  instruction.execute = scalar_loader(statement.mnemonic);
  if (!instruction.execute) return false;
  statement.expect_operands(3);
  instruction.dst = statement.scalar(0);
  instruction.src[0] = statement.scalar(1);
  instruction.src[1] = statement.uniform(2, Type::I64);
  instruction.memory.offset = statement.take_number("offset", 0);
  take_cache_hints(statement);
  return true;
}

}  // namespace ckconv::sim
