// Buffer, global, flat and scratch instructions.
#include "sim/isa/access.h"
#include "sim/isa/buffer_descriptor.h"
#include "sim/isa/families.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

// Places in Instruction::src. The data is where apply_atomic looks for it.
constexpr int kAddress = 0, kData = 1, kSecondData = 2, kBase = 3, kScalarOffset = 4;

enum class Action { Load, LoadToLds, Store, Atomic };

// The bytes of each lane's access that are to be found: all of them, or one dword.
struct Part {
  u32 skip, bytes;
};

struct Located {
  u32 global_lanes = 0;
  bool straddles = false;  // some lane's access is partly in its buffer's range
};

using Locate = Located (*)(Wave&, const Instruction&, Part, LanePointers&);

template <class F>
void for_active_lanes(const Wave& wave, LanePointers& pointers, F pointer_of) {
  const u64 exec = wave.exec();
  const int lanes = pointers.lanes = wave.lanes;
  for (int lane = 0; lane < lanes; ++lane) {
    pointers.at[lane] = has_lane(exec, lane) ? pointer_of(lane) : pointers.idle;
  }
}

// A global address is a flat one that is known to lie outside the apertures.
template <bool Flat>
Located locate_by_address(Wave& wave, const Instruction& instruction, Part part,
                          LanePointers& pointers) {
  const u32* low = wave.row(instruction.src[kAddress].reg);
  const bool has_high = instruction.src[kAddress].dwords == 2;
  const u64 base = wave.uniform(instruction.src[kBase]) + instruction.memory.offset;
  Located located;
  for_active_lanes(wave, pointers, [&](int lane) {
    const u32 high = has_high ? low[kLanes + lane] : 0;
    const u64 address = without_sign_extension(base + (u64{high} << 32 | low[lane]));
    if (Flat && high == kLdsAperture) return lds_pointer(wave, address, part.bytes);
    if (Flat && high == kScratchAperture) return scratch_pointer(wave, lane, address, part.bytes);
    ++located.global_lanes;
    return global_pointer(wave, address, part.bytes);
  });
  return located;
}

Located locate_in_scratch(Wave& wave, const Instruction& instruction, Part part,
                          LanePointers& pointers) {
  const Operand& address = instruction.src[kAddress];
  const u32 base = wave.uniform(instruction.src[kBase]) + instruction.memory.offset;
  for_active_lanes(wave, pointers, [&](int lane) {
    return scratch_pointer(wave, lane, base + (address ? wave.row(address.reg)[lane] : 0),
                           part.bytes);
  });
  return {};
}

// The lane's and the instruction's offsets wrap at 32 bits, and the scalar offset does not.
Located locate_in_buffer(Wave& wave, const Instruction& instruction, Part part,
                         LanePointers& pointers) {
  const MemoryDetail detail = instruction.memory;
  const BufferDescriptor buffer(wave, instruction.src[kBase].reg);
  const u64 scalar_offset = wave.uniform(instruction.src[kScalarOffset]);
  const u32* indices = wave.row(instruction.src[kAddress].reg);
  const u32* offsets = indices + (detail.indexed ? kLanes : 0);
  const auto lane_offset = [&](int lane) -> u32 {
    return (detail.offset_in_register ? offsets[lane] : 0) + detail.offset;
  };
  Located located;
  if (buffer.per_lane && buffer.swizzled && !detail.indexed) {
    // The base and the scalar offset count the bytes of a whole wave.
    const u32 frame = (buffer.base + scalar_offset) / wave.target->wave_size;
    for_active_lanes(wave, pointers, [&](int lane) {
      return scratch_pointer(wave, lane, frame + lane_offset(lane), part.bytes);
    });
    return located;
  }
  if (buffer.per_lane || buffer.swizzled) {
    throw Error(Status::LaunchFailure, "a swizzled or per-lane buffer other than scratch");
  }
  const BufferDescriptor::Range range = buffer.range(*wave.target, detail.indexed, scalar_offset);
  for_active_lanes(wave, pointers, [&](int lane) -> u8* {
    const u64 index = detail.indexed ? indices[lane] : 0;
    const u64 offset = u64{lane_offset(lane)} + part.skip;
    if (index >= range.indices) return pointers.idle;
    if (offset + part.bytes > range.bytes) {
      located.straddles |= offset + 4 <= range.bytes;
      return pointers.idle;
    }
    ++located.global_lanes;
    return global_pointer(wave, buffer.base + scalar_offset + index * buffer.stride + offset,
                          part.bytes);
  });
  return located;
}

// Each lane's value goes to its own slot after M0; a 12-byte value has a 16-byte slot.
void copy_to_lds(Wave& wave, const Instruction& instruction, const LanePointers& from, Part part) {
  Transfer transfer = instruction.memory.transfer;
  const u32 slot = transfer.bytes > 4 ? 16 : 4;
  const u32 base = (wave.sgprs[kM0] & 0x3ffff) + instruction.memory.offset + part.skip;
  u32 rows[kMaxTransferBytes / 4 * kLanes];
  transfer.bytes = part.bytes;
  load_rows(from, transfer, rows);
  transfer.bytes = 4 * dwords_in(transfer);
  LanePointers to;
  for_active_lanes(wave, to,
                   [&](int lane) { return lds_pointer(wave, base + lane * slot, transfer.bytes); });
  store_rows(to, transfer, rows);
  note_access(wave, AccessKind::Write, to, transfer.bytes);
}

template <Action Kind>
void move_part(Wave& wave, const Instruction& instruction, const LanePointers& pointers, Part part,
               Located located) {
  Transfer transfer = instruction.memory.transfer;
  transfer.bytes = part.bytes;
  if constexpr (Kind == Action::Load) {
    load_registers(wave, pointers, transfer, instruction.dst.reg + part.skip / 4);
  } else if constexpr (Kind == Action::LoadToLds) {
    copy_to_lds(wave, instruction, pointers, part);
  } else if constexpr (Kind == Action::Store) {
    store_rows(pointers, transfer, wave.row(instruction.src[kData].reg + part.skip / 4));
  } else {
    apply_atomic(wave, instruction, pointers);
  }
  const AccessKind kind = Kind == Action::Store    ? AccessKind::Write
                          : Kind == Action::Atomic ? AccessKind::Update
                                                   : AccessKind::Read;
  note_access(wave, kind, pointers, part.bytes);
  const u32 bytes = located.global_lanes * part.bytes;
  if (Kind != Action::Store) wave.counters.bytes_loaded += bytes;
  if (Kind == Action::Store || Kind == Action::Atomic) wave.counters.bytes_stored += bytes;
}

template <Locate Find, Action Kind>
void access_memory(Wave& wave, const Instruction& instruction) {
  const Part whole{0, instruction.memory.transfer.bytes};
  LanePointers pointers[kMaxTransferBytes / 4];
  Located located[kMaxTransferBytes / 4];
  located[0] = Find(wave, instruction, whole, pointers[0]);
  if (!located[0].straddles || Kind == Action::Atomic) {
    return move_part<Kind>(wave, instruction, pointers[0], whole, located[0]);
  }
  // The range check is for each dword. All are found first, as a load may overwrite its address.
  for (u32 i = 0; i < whole.bytes / 4; ++i)
    located[i] = Find(wave, instruction, {4 * i, 4}, pointers[i]);
  for (u32 i = 0; i < whole.bytes / 4; ++i)
    move_part<Kind>(wave, instruction, pointers[i], {4 * i, 4}, located[i]);
}

// Each lane loads eight values, and eight lanes then transpose theirs. For 16-bit values those are
// neighbours. For bytes, each 16 lanes load an 8x16 matrix, whose left half is in lanes 0-3 and
// 8-11.
template <class T>
void load_transposed(Wave& wave, const Instruction& instruction) {
  if (!wave.exec()) return;
  if (!wave.all_active()) throw Error(Status::LaunchFailure, "a transposing load needs all lanes");
  access_memory<locate_by_address<false>, Action::Load>(wave, instruction);
  constexpr int kInDword = 4 / sizeof(T);
  u32* const rows = wave.row(instruction.dst.reg);
  T loaded[8 / kInDword][kLanes][kInDword];
  std::memcpy(loaded, rows, sizeof loaded);
  for (int lane = 0; lane < wave.lanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int from =
          sizeof(T) == 2 ? (lane & ~7) + i : (lane & ~15) + (lane & 8) / 2 + i / 4 * 8 + i % 4;
      write_as(reinterpret_cast<T*>(rows + i / kInDword * kLanes + lane) + i % kInDword,
               loaded[lane % 8 / kInDword][from][lane % kInDword]);
    }
  }
}

template <Locate Find>
Execute executor_for(Action action) {
  if (action == Action::Load) return access_memory<Find, Action::Load>;
  if (action == Action::Store) return access_memory<Find, Action::Store>;
  if (action == Action::Atomic) return access_memory<Find, Action::Atomic>;
  return access_memory<Find, Action::LoadToLds>;
}

std::optional<Action> parse_action(std::string_view name, MemoryDetail& detail) {
  if (consume_prefix(name, "atomic_")) {
    return parse_atomic(name, detail) ? std::optional(Action::Atomic) : std::nullopt;
  }
  const Action action = consume_prefix(name, "load_lds_") ? Action::LoadToLds
                        : consume_prefix(name, "load_")   ? Action::Load
                                                          : Action::Store;
  if (action == Action::Store && !consume_prefix(name, "store_")) return std::nullopt;
  consume_prefix(name, "tr_");
  const auto transfer = parse_transfer(name);
  if (!transfer) return std::nullopt;
  detail.transfer = *transfer;
  return action;
}

// Whether an atomic gives back the old value. Each family has its own modifier for it.
bool take_return_request(Statement& statement) {
  return statement.take_flag("glc") || statement.take_flag("sc0") ||
         statement.take("th").value_or("").ends_with("RETURN");
}

void set_data(Instruction& instruction, Operand data) {
  instruction.src[kData] = data;
  if (const int dwords = dwords_in(instruction.memory.transfer); data.dwords > dwords) {
    data.reg += dwords;
    instruction.src[kSecondData] = data;
  }
}

Operand optional_address(const Statement& statement, size_t index) {
  return statement.source(index, Type::U32) ? statement.vector(index) : Operand{};
}

// [data,] address, descriptor, scalar offset
void decode_buffer_operands(Statement& statement, Action action, bool returns,
                            Instruction& instruction) {
  // Some versions of LLVM print a data register for a load to LDS, which it does not use.
  const size_t address = action == Action::LoadToLds && statement.operands.size() == 3 ? 0 : 1;
  statement.expect_operands(address + 3);
  if (returns) instruction.dst = statement.vector(0);
  if (action == Action::Store || action == Action::Atomic)
    set_data(instruction, statement.vector(0));
  instruction.src[kAddress] = optional_address(statement, address);
  instruction.src[kBase] = statement.scalar(address + 1);
  instruction.src[kScalarOffset] = statement.uniform(address + 2, Type::U32);
  instruction.memory.indexed = statement.take_flag("idxen");
  instruction.memory.offset_in_register = statement.take_flag("offen");
}

// [result,] address, [data,] [scalar base]
void decode_flat_operands(Statement& statement, Action action, bool returns,
                          Instruction& instruction) {
  size_t next = 0;
  if (returns) instruction.dst = statement.vector(next++);
  instruction.src[kAddress] = optional_address(statement, next++);
  if (action == Action::Store || action == Action::Atomic)
    set_data(instruction, statement.vector(next++));
  if (!statement.mnemonic.starts_with("flat_"))
    instruction.src[kBase] = statement.uniform(next++, Type::U64);
  statement.expect_operands(next);
}

}  // namespace

bool decode_vector_memory(Statement& statement, Instruction& instruction) {
  const std::string_view name = statement.name;
  const size_t separator = name.find('_');
  const std::string_view space = name.substr(0, separator);
  const auto choose_executor = space == "buffer"    ? executor_for<locate_in_buffer>
                               : space == "global"  ? executor_for<locate_by_address<false>>
                               : space == "flat"    ? executor_for<locate_by_address<true>>
                               : space == "scratch" ? executor_for<locate_in_scratch>
                                                    : nullptr;
  if (!choose_executor) return false;
  auto action = parse_action(name.substr(separator + 1), instruction.memory);
  if (!action) return false;
  if (space == "buffer" && action == Action::Load && statement.take_flag("lds"))
    action = Action::LoadToLds;

  const bool returns =
      action == Action::Load || (action == Action::Atomic && take_return_request(statement));
  (space == "buffer" ? decode_buffer_operands : decode_flat_operands)(statement, *action, returns,
                                                                      instruction);
  instruction.memory.offset = statement.take_number("offset", 0);
  take_cache_hints(statement);
  instruction.execute = name == "global_load_tr_b64"    ? load_transposed<u8>
                        : name == "global_load_tr_b128" ? load_transposed<u16>
                                                        : choose_executor(*action);
  return true;
}

}  // namespace ckconv::sim
