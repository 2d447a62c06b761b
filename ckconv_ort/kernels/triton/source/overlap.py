"""Lets a kernel start while the one before it still runs, on the GPUs that can."""

import triton
import triton.language as tl

# The branch is never taken. Without it, the assembler would put the wait before all arithmetic.
_WAIT = tl.constexpr("""{
    .reg .pred again;
    waiting: griddepcontrol.wait;
    mov.u32 $0, %dynamic_smem_size;
    setp.eq.u32 again, $0, 0xffffffff;
    @again bra.uni waiting;
}""")
# Each needs a result, which is never read.
_RELEASE = tl.constexpr("griddepcontrol.launch_dependents; // $0")
_PREFETCH = tl.constexpr("prefetch.global.L2 [$1]; // $0")


@triton.jit
def await_inputs(OP: tl.constexpr) -> None:
    """Comes before a kernel's first load or store, in every program."""
    if OP.overlaps:
        tl.inline_asm_elementwise(_WAIT, "=r", [], tl.int32, is_pure=False, pack=1)


@triton.jit
def let_next_start(OP: tl.constexpr) -> None:
    """Once all programs are here or have ended, the next kernel may run up to its wait."""
    if OP.overlaps:
        tl.inline_asm_elementwise(_RELEASE, "=r", [], tl.int32, is_pure=False, pack=1)


@triton.jit
def prefetch(weights: tl.tensor, COUNT: tl.constexpr, OP: tl.constexpr) -> None:
    """The programs share the asking out. The cache is coherent, so it may come before the wait."""
    if OP.overlaps:
        LINE: tl.constexpr = 1024 // weights.dtype.element_ty.primitive_bitwidth
        SHARE: tl.constexpr = 128 * LINE
        # The bounds keep the offsets small, and more weights would not stay in the cache.
        columns = tl.minimum(tl.num_programs(0), 1024)
        program = tl.program_id(1) * columns + tl.minimum(tl.program_id(0), 1024)
        programs = tl.minimum(columns * tl.num_programs(1), 1024)
        for first in range(
            tl.minimum(program, 1024) * SHARE, min(COUNT, 1024 * SHARE), programs * SHARE
        ):
            lines = weights + tl.minimum(first + tl.arange(0, 128) * LINE, COUNT - 1)
            tl.inline_asm_elementwise(_PREFETCH, "=r,l", [lines], tl.int32, is_pure=False, pack=1)
