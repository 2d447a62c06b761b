// Branches, calls, barriers, and the instructions that only order or time things.
#include <algorithm>

#include "sim/isa/access.h"
#include "sim/isa/families.h"
#include "sim/isa/program.h"
#include "sim/isa/wave.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

void jump(Wave& wave, u64 address) {
  const Instruction* target = wave.program->find(without_sign_extension(address));
  if (!target) throw Error(Status::IllegalAddress, "no instruction is at " + hex(address));
  wave.next = target;
}

template <auto Taken>
void branch(Wave& wave, const Instruction& instruction) {
  if (Taken(wave)) jump(wave, instruction.src[0].constant);
}

bool always(const Wave&) { return true; }
template <bool Set>
bool scc_is(const Wave& wave) {
  return wave.scc == Set;
}
template <u16 Mask, bool Set>
bool any_bit_is(const Wave& wave) {
  return (wave.mask(Mask) != 0) == Set;
}

// Saves the return address in `dst` and jumps to `src[0]`, each where there is one.
void link_and_jump(Wave& wave, const Instruction& instruction) {
  const u64 target = wave.uniform(instruction.src[0]);
  if (instruction.dst) wave.set_scalar(instruction.dst, instruction.src[1].constant);
  if (instruction.src[0]) jump(wave, target);
}

template <Wave::State State>
void enter(Wave& wave, const Instruction&) {
  wave.state = State;
}

void do_nothing(Wave&, const Instruction&) {}
void trap(Wave&, const Instruction&) { throw Error(Status::LaunchFailure, "the kernel trapped"); }

void set_register_indexing(Wave& wave, const Instruction& instruction) {
  wave.indexed_operands = instruction.src[1].constant;
  if (!instruction.src[0]) return;
  const u32 index = wave.uniform(instruction.src[0]) & 0xff;
  wave.sgprs[kM0] = (wave.sgprs[kM0] & ~0xf0ffu) | wave.indexed_operands << 12 | index;
}

struct NamedExecute {
  std::string_view name;
  Execute execute;
};

constexpr NamedExecute kBranches[] = {
    {"s_branch", branch<always>},
    {"s_cbranch_scc0", branch<scc_is<false>>},
    {"s_cbranch_scc1", branch<scc_is<true>>},
    {"s_cbranch_vccz", branch<any_bit_is<kVcc, false>>},
    {"s_cbranch_vccnz", branch<any_bit_is<kVcc, true>>},
    {"s_cbranch_execz", branch<any_bit_is<kExec, false>>},
    {"s_cbranch_execnz", branch<any_bit_is<kExec, true>>},
};

// Every instruction completes at once and there are no caches, so these operands change nothing.
constexpr NamedExecute kSequencing[] = {
    {"s_endpgm", enter<Wave::State::Ended>},
    {"s_barrier", enter<Wave::State::AtBarrier>},
    {"s_sleep", enter<Wave::State::Sleeping>},
    {"s_trap", trap},
    {"s_nop", do_nothing},
    {"v_nop", do_nothing},
    {"s_waitcnt", do_nothing},
    {"s_clause", do_nothing},
    {"s_delay_alu", do_nothing},
    {"s_setprio", do_nothing},
    {"s_set_inst_prefetch_distance", do_nothing},
    {"s_inst_prefetch", do_nothing},
    {"s_wakeup", do_nothing},
    {"s_icache_inv", do_nothing},
    {"s_dcache_inv", do_nothing},
    {"s_dcache_wb", do_nothing},
    {"buffer_inv", do_nothing},
    {"buffer_invl2", do_nothing},
    {"buffer_wbl2", do_nothing},
    {"buffer_wbinvl1", do_nothing},
    {"buffer_wbinvl1_vol", do_nothing},
    {"s_gl1_inv", do_nothing},
    {"buffer_gl0_inv", do_nothing},
    {"buffer_gl1_inv", do_nothing},
    {"global_inv", do_nothing},
    {"global_wb", do_nothing},
    {"global_wbinv", do_nothing},
};

// RDNA has a wait for each counter, and RDNA 4 splits the barrier into a signal and a wait.
Execute rdna_sequencing(const Statement& statement) {
  const std::string_view name = statement.mnemonic;
  const std::string_view operand = statement.operands.empty() ? "" : statement.operands[0];
  const bool of_workgroup = operand == "-1" || operand == "0xffff";
  if (name == "s_barrier_wait" && of_workgroup) return enter<Wave::State::AtBarrier>;
  if (name == "s_barrier_signal" && of_workgroup) return do_nothing;
  if (name.starts_with("s_waitcnt_") || name.starts_with("s_wait_")) return do_nothing;
  // RDNA 2 keeps the base of scratch here, and our scratch addresses are relative to the wave.
  if (name == "s_setreg_b32" && operand.starts_with("hwreg(HW_REG_FLAT_SCR_")) return do_nothing;
  // A wave may give up its vector registers while its last stores drain.
  if (name == "s_sendmsg" && operand == "sendmsg(MSG_DEALLOC_VGPRS)") return do_nothing;
  return nullptr;
}

Operand branch_target(const Statement& statement) {
  const i64 words = static_cast<i16>(statement.first_word);
  return {.constant = statement.address + 4 + 4 * words, .place = Place::Constant};
}

bool decode_call(Statement& statement, Instruction& instruction) {
  const std::string_view name = statement.mnemonic;
  if (name == "s_getpc_b64") {
    instruction.dst = statement.scalar(0);
  } else if (name == "s_setpc_b64") {
    instruction.src[0] = statement.scalar(0);
  } else if (name == "s_swappc_b64" || name == "s_call_b64") {
    instruction.dst = statement.scalar(0);
    instruction.src[0] = name == "s_call_b64" ? branch_target(statement) : statement.scalar(1);
  } else {
    return false;
  }
  instruction.src[1].constant = statement.address + 4;
  instruction.execute = link_and_jump;
  return true;
}

// Of the hardware registers, only the mode bit FP16_OVFL may be set.
bool decode_overflow_mode(const Statement& statement, Instruction& instruction) {
  if (!statement.mnemonic.starts_with("s_setreg_")) return false;
  constexpr u16 kModeBit23 = 1 | 23 << 6;
  if (static_cast<u16>(statement.first_word) != kModeBit23) return false;
  instruction.src[0] = statement.uniform(1, Type::U32);
  instruction.execute = [](Wave& wave, const Instruction& setting) {
    wave.set_overflow_mode(wave.uniform(setting.src[0]) & 1);
  };
  return true;
}

}  // namespace

bool decode_control(Statement& statement, Instruction& instruction) {
  for (const auto& [name, execute] : kSequencing) {
    if (name != statement.mnemonic) continue;
    statement.take_all();
    instruction.execute = execute;
    return true;
  }
  if (const Execute execute = rdna_sequencing(statement)) {
    statement.take_all();
    instruction.execute = execute;
    return true;
  }
  for (const auto& [name, execute] : kBranches) {
    if (name != statement.mnemonic) continue;
    instruction.src[0] = branch_target(statement);
    instruction.execute = execute;
    return true;
  }
  if (statement.mnemonic == "s_set_gpr_idx_on") {
    instruction.src[0] = statement.uniform(0, Type::U32);
    instruction.src[1].constant = statement.first_word >> 8 & 15;
  } else if (statement.mnemonic != "s_set_gpr_idx_off") {
    return decode_call(statement, instruction) || decode_overflow_mode(statement, instruction);
  }
  instruction.execute = set_register_indexing;
  return true;
}

}  // namespace ckconv::sim
