// Reads, writes and atomics on the local data share. The address is `src[0]`; data follows it.
#include <algorithm>

#include "sim/isa/access.h"
#include "sim/isa/families.h"

namespace ckconv::sim {
namespace {

void locate_in_lds(Wave& wave, const Instruction& instruction, u32 offset, LanePointers& pointers) {
  const u32* addresses = wave.row(instruction.src[0].reg);
  const u32 bytes = instruction.memory.transfer.bytes;
  const int lanes = pointers.lanes = wave.lanes;
  if (wave.all_active()) {
    u8* const lds = wave.lds.data();
    u32 highest = 0;
    for (int lane = 0; lane < lanes; ++lane) highest = std::max(highest, addresses[lane] + offset);
    lds_pointer(wave, highest, bytes);
    for (int lane = 0; lane < lanes; ++lane) pointers.at[lane] = lds + (addresses[lane] + offset);
    return;
  }
  for (int lane = 0; lane < lanes; ++lane) {
    pointers.at[lane] = has_lane(wave.exec(), lane)
                            ? lds_pointer(wave, addresses[lane] + offset, bytes)
                            : pointers.idle;
  }
}

// `Places` is 2 for the instructions with two offsets.
template <int Places>
void read_lds(Wave& wave, const Instruction& instruction) {
  const MemoryDetail& detail = instruction.memory;
  LanePointers pointers[Places];
  for (int i = 0; i < Places; ++i) {
    locate_in_lds(wave, instruction, i ? detail.second_offset : detail.offset, pointers[i]);
  }
  for (int i = 0; i < Places; ++i) {
    load_registers(wave, pointers[i], detail.transfer,
                   instruction.dst.reg + i * dwords_in(detail.transfer));
    note_access(wave, AccessKind::Read, pointers[i], detail.transfer.bytes);
  }
}

template <int Places>
void write_lds(Wave& wave, const Instruction& instruction) {
  const MemoryDetail& detail = instruction.memory;
  for (int i = 0; i < Places; ++i) {
    LanePointers pointers;
    locate_in_lds(wave, instruction, i ? detail.second_offset : detail.offset, pointers);
    store_rows(pointers, detail.transfer, wave.row(instruction.src[1 + i].reg));
    note_access(wave, AccessKind::Write, pointers, detail.transfer.bytes);
  }
}

// Each 16 lanes address a matrix of 16 columns, row after row, and get a column each. It has four
// rows of 16-bit values, or eight of bytes.
template <class T>
void read_lds_transposed(Wave& wave, const Instruction& instruction) {
  constexpr int kInLane = 8 / sizeof(T), kInDword = kInLane / 2, kLanesInRow = 16 / kInLane;
  LanePointers pointers;
  locate_in_lds(wave, instruction, instruction.memory.offset, pointers);
  for (int dword = 0; dword < 2; ++dword) {
    u32 result[kLanes] = {};
    for (int lane = 0; lane < kLanes; ++lane) {
      u8* const* from = pointers.at + (lane & ~15) + 8 * dword + lane % 16 / kInLane;
      for (int i = 0; i < kInDword; ++i) {
        const u32 value = read_as<T>(from[i * kLanesInRow] + lane % kInLane * sizeof(T));
        result[lane] |= value << 8 * sizeof(T) * i;
      }
    }
    write_row(wave.row(instruction.dst.reg + dword), result, wave.exec());
  }
  note_access(wave, AccessKind::Read, pointers, instruction.memory.transfer.bytes);
}

void update_lds(Wave& wave, const Instruction& instruction) {
  LanePointers pointers;
  locate_in_lds(wave, instruction, instruction.memory.offset, pointers);
  apply_atomic(wave, instruction, pointers);
  note_access(wave, AccessKind::Update, pointers, instruction.memory.transfer.bytes);
}

void decode_lds_operands(const Statement& statement, bool returns, Instruction& instruction) {
  if (returns) instruction.dst = statement.vector(0);
  for (size_t i = returns; i < statement.operands.size() && i < 4; ++i) {
    instruction.src[i - returns] = statement.vector(i);
  }
}

bool decode_lds_atomic(Statement& statement, std::string name, Instruction& instruction) {
  const size_t returning = name.find("_rtn");
  if (returning != name.npos) name.erase(returning, 4);
  if (!parse_atomic(name, instruction.memory)) return false;
  decode_lds_operands(statement, returning != name.npos, instruction);
  instruction.memory.offset = statement.take_number("offset", 0);
  instruction.execute = update_lds;
  return true;
}

}  // namespace

bool decode_lds(Statement& statement, Instruction& instruction) {
  std::string_view name = statement.name;
  if (!consume_prefix(name, "ds_")) return false;
  const bool reads = consume_prefix(name, "read");
  if (!reads && !consume_prefix(name, "write")) {
    return decode_lds_atomic(statement, std::string(name), instruction);
  }
  const bool two_places = consume_prefix(name, "2");
  const int stride = consume_prefix(name, "st64") ? 64 : 1;
  const Execute transposed = consume_suffix(name, "_tr_b16")  ? read_lds_transposed<u16>
                             : consume_suffix(name, "_tr_b8") ? read_lds_transposed<u8>
                                                              : Execute{};
  const auto transfer = consume_prefix(name, "_") ? parse_transfer(name) : std::nullopt;
  if (!transfer) return false;

  MemoryDetail& detail = instruction.memory;
  detail.transfer = *transfer;
  decode_lds_operands(statement, reads, instruction);
  if (two_places) {
    detail.offset = statement.take_number("offset0", 0) * stride * transfer->bytes;
    detail.second_offset = statement.take_number("offset1", 0) * stride * transfer->bytes;
    instruction.execute = reads ? vectorised<read_lds<2>>() : vectorised<write_lds<2>>();
  } else {
    detail.offset = statement.take_number("offset", 0);
    instruction.execute = transposed ? transposed
                          : reads    ? vectorised<read_lds<1>>()
                                     : vectorised<write_lds<1>>();
  }
  return true;
}

}  // namespace ckconv::sim
