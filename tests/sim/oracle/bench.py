"""Runs single instructions in the simulator, on registers that the caller fills."""

from dataclasses import dataclass

import numpy as np
from sim.hip import DeviceArray, HipError, call, load, wave_size

# These scalar registers stand for VCC, EXEC and SCC before and after the instruction.
VCC, EXEC, SCC, SCALARS = 10, 12, 14, 16
_GROUP = 16  # registers in one operand of the assembly

# The table lies before the kernel, so an offset into it is negative.
_KERNEL = """
asm(R"(
    .text
    .p2align 4
  table:
    {table}
)");
using Group = Vector<uint32, 16>;
KERNEL k(GLOBAL Group* scalars, GLOBAL Group* vectors, uint32 instruction) {{
  GLOBAL Group* own = vectors + (GROUP * {lanes} + THREAD) * {groups};
  Group s = scalars[GROUP];
  for (int i = 0; i < 16; ++i) s[i] = __builtin_amdgcn_readfirstlane(s[i]);
  asm volatile(R"(
      s_getpc_b64 s[20:21]
    1:
      s_add_u32 %[offset], %[offset], table - 1b
      s_add_u32 s20, s20, %[offset]
      s_addc_u32 s21, s21, -1
      s_mov_b{lanes} {vcc}, {vcc_copy}
      s_mov_b{lanes} {exec}, {exec_copy}
      s_cmp_lg_u32 s14, 0
      s_swappc_b64 s[22:23], s[20:21]
      s_cselect_b32 s14, 1, 0
      s_mov_b{lanes} {vcc_copy}, {vcc}
      s_mov_b{lanes} {exec_copy}, {exec}
      s_mov_b{lanes} {exec}, -1
  )" : "+{{s[0:15]}}"(s), [offset] "+{{s24}}"(instruction *= 16) {vector_operands}
     :: "s20", "s21", "s22", "s23", "vcc", "scc");
  scalars[GROUP] = s;
}}"""
_MASKS = {32: ("vcc_lo", "exec_lo", "s10", "s12"), 64: ("vcc", "exec", "s[10:11]", "s[12:13]")}


@dataclass
class Registers:
    scalars: np.ndarray  # by wave and register
    vectors: np.ndarray  # by wave, lane and register

    def copy(self):
        return Registers(self.scalars.copy(), self.vectors.copy())


class Bench:
    """One kernel that holds all `lines` of assembly, and jumps to the one that it is asked for."""

    def __init__(self, target, lines, vector_registers):
        self.lanes = wave_size(target)
        self.vector_registers = vector_registers
        self._numbers = {line: number for number, line in enumerate(dict.fromkeys(lines))}
        starts = range(0, vector_registers, _GROUP)
        source = _KERNEL.format(
            lanes=self.lanes,
            groups=len(starts),
            table="".join(f"{line}\ns_setpc_b64 s[22:23]\n.p2align 4\n" for line in self._numbers),
            vector_operands="".join(
                f', "+{{v[{first}:{first + _GROUP - 1}]}}"(own[{first // _GROUP}])'
                for first in starts
            ),
            **dict(zip(("vcc", "exec", "vcc_copy", "exec_copy"), _MASKS[self.lanes], strict=True)),
        )
        self._module = load(source, target, ("-Wno-inline-asm",))

    def run(self, line, mnemonic, before):
        """The registers afterwards, or None if the simulator refuses the instruction."""
        # An allocation cannot be empty.
        vectors = before.vectors if self.vector_registers else np.zeros(1, np.uint32)
        arrays = [DeviceArray.of(before.scalars), DeviceArray.of(vectors)]
        number, waves = np.uint32(self._numbers[line]), len(before.scalars)
        try:
            self._module.launch("k", *arrays, number, grid=(waves,), block=(self.lanes,))
            scalars, vectors = (array.read() for array in arrays)
        except HipError as error:
            if str(error).startswith("hipErrorLaunchFailure") and f"`{mnemonic}" in str(error):
                return None
            raise
        finally:
            for array in arrays:
                call("hipFree", array.pointer)
        return Registers(scalars, vectors if self.vector_registers else before.vectors)
