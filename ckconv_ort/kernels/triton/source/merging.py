"""Small groups that are multiplied as one, by weights that are zero off the diagonal."""

import triton
import triton.language as tl


@triton.jit
def kept_apart(
    SUMS: tl.constexpr, operands: tl.tuple, owner: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    """SUMS of the operands. `owner` is the one among the merged groups that a column belongs to.

    Zero times infinity or NaN would spoil the other groups, so such a tile is redone by group.
    """
    sums = SUMS(operands, None, OP)
    if OP.merged > 1:  # noqa: SIM102 (one condition is known when compiling)
        if tl.max((sums != sums).to(tl.int32)) > 0:
            for only in range(OP.merged):
                sums = tl.where(owner == only, SUMS(operands, only, OP), sums)
    return sums
