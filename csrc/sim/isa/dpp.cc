#include "sim/isa/dpp.h"

#include "sim/isa/lanes.h"

namespace ckconv::sim {
namespace {

constexpr int kNoLane = -1;

int dpp_source(Dpp dpp, int lane) {
  const int row = lane & ~15, column = lane & 15, by = dpp.amount;
  switch (dpp.pattern) {
    case Dpp::QuadPermute:
      return (lane & ~3) | (by >> 2 * (lane & 3) & 3);
    case Dpp::RowShiftLeft:
      return column + by < 16 ? lane + by : kNoLane;
    case Dpp::RowShiftRight:
      return column >= by ? lane - by : kNoLane;
    case Dpp::RowRotateRight:
      return row | ((column - by) & 15);
    case Dpp::WaveShiftLeft:
      return lane < kLanes - 1 ? lane + 1 : kNoLane;
    case Dpp::WaveShiftRight:
      return lane > 0 ? lane - 1 : kNoLane;
    case Dpp::WaveRotateLeft:
      return (lane + 1) % kLanes;
    case Dpp::WaveRotateRight:
      return (lane + kLanes - 1) % kLanes;
    case Dpp::RowMirror:
      return lane ^ 15;
    case Dpp::RowHalfMirror:
      return lane ^ 7;
    case Dpp::RowBroadcast:
      return lane <= by ? kNoLane : by == 15 ? row - 1 : 31;
    case Dpp::RowShare:
      return row | by;
    case Dpp::RowXor:
      return lane ^ by;
    case Dpp::EightPermute:
      return (lane & ~7) | (by >> 3 * (lane & 7) & 7);
    case Dpp::None:
      break;
  }
  return lane;
}

}  // namespace

Dpp take_dpp(Statement& statement) {
  static constexpr std::pair<std::string_view, Dpp::Pattern> kPatterns[] = {
      {"row_shl", Dpp::RowShiftLeft},     {"row_shr", Dpp::RowShiftRight},
      {"row_ror", Dpp::RowRotateRight},   {"wave_shl", Dpp::WaveShiftLeft},
      {"wave_shr", Dpp::WaveShiftRight},  {"wave_rol", Dpp::WaveRotateLeft},
      {"wave_ror", Dpp::WaveRotateRight}, {"row_mirror", Dpp::RowMirror},
      {"row_bcast", Dpp::RowBroadcast},   {"row_half_mirror", Dpp::RowHalfMirror},
      {"row_newbcast", Dpp::RowShare},    {"row_share", Dpp::RowShare},
      {"row_xmask", Dpp::RowXor}};
  constexpr u32 kIdentity = 0b11'10'01'00;
  Dpp dpp{};
  dpp.pattern = Dpp::QuadPermute;
  dpp.amount = statement.take_list("quad_perm", kIdentity, 2);
  for (const auto& [name, pattern] : kPatterns) {
    if (const auto amount = statement.take(name)) {
      dpp.pattern = pattern;
      dpp.amount = amount->empty() ? 0 : parse_integer(*amount);
    }
  }
  dpp.row_mask = statement.take_number("row_mask", 15);
  dpp.bank_mask = statement.take_number("bank_mask", 15);
  // LLVM has spelt the set bit both as bound_ctrl:0 and as bound_ctrl:1.
  dpp.zero_if_missing = statement.take_flag("bound_ctrl");
  dpp.reads_inactive = statement.take_number("fi", 0);
  if (statement.has("dpp8")) {
    dpp.pattern = Dpp::EightPermute;
    dpp.amount = statement.take_list("dpp8", 0, 3);
    dpp.zero_if_missing = true;
  }
  return dpp;
}

u64 read_with_dpp(Wave& wave, const Operand& operand, Dpp dpp, u32* rows) {
  const u64 exec = wave.exec();
  u64 written = 0;
  for (int lane = 0; lane < wave.lanes; ++lane) {
    const int from = dpp_source(dpp, lane);
    const bool found = from != kNoLane && (dpp.reads_inactive || has_lane(exec, from));
    for (int i = 0; i < operand.dwords; ++i) {
      rows[i * kLanes + lane] = found ? wave.row(operand.reg + i)[from] : 0;
    }
    const bool enabled = has_lane(dpp.row_mask, lane / 16) && has_lane(dpp.bank_mask, lane / 4 % 4);
    written |= u64{enabled && (found || dpp.zero_if_missing)} << lane;
  }
  return written & exec;
}

}  // namespace ckconv::sim
