"""Refuses a tensor problem whose attributes contradict each other, before a kernel is planned."""

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import tensor_problems as problems
from ckconv_ort.ops.expression import MAX_OPERANDS

MAX_CONCAT_INPUTS = 32


def check(problem: problems.TensorProblem) -> None:
    if need := _unmet_need(problem):
        raise CkConvError(f"{problem.op_type} has a bad attribute: it needs {need}")


def _unmet_need(problem: problems.TensorProblem) -> str | None:
    match problem:
        case problems.ReshapeProblem():
            return None
        case problems.ElementwiseProblem(shapes=shapes) | problems.ConcatProblem(shapes=shapes):
            shape = shapes[0]
        case _:
            shape, shapes = problem.shape, (problem.shape,)
    rank = len(shape)
    if not 1 <= rank <= problems.MAX_RANK or min(map(min, shapes)) < -1:
        return f"a shape of 1 to {problems.MAX_RANK} sizes, each -1 or more"

    match problem:
        case problems.ElementwiseProblem():
            if not len(shapes) == len(problem.in_dtypes) <= MAX_OPERANDS:
                return f"in_dtypes and shapes for the same 1 to {MAX_OPERANDS} inputs"
            if any(len(set(sizes) - {-1, 1}) > 1 for sizes in zip(*shapes, strict=True)):
                return "shapes that broadcast"
        case problems.ConcatProblem():
            if not 0 <= problem.axis < rank or len(shapes) > MAX_CONCAT_INPUTS:
                return f"an axis of its shapes, and at most {MAX_CONCAT_INPUTS} of them"
        case problems.SliceProblem():
            lists = problem.starts, problem.ends, problem.steps
            if any(
                len(each) != rank or not all(-(2**31) <= n < 2**31 for n in each) for each in lists
            ):
                return "starts, ends and steps of 32 bits for each axis"
        case problems.PadProblem():
            if len(problem.pads) != 2 * rank or not all(0 <= n < 2**31 for n in problem.pads):
                return "two pads for each axis, from 0 to 2^31 - 1"
        case problems.TransposeProblem() if sorted(problem.perm) != list(range(rank)):
            return "a perm that names each axis once"
        case problems.ResizeProblem() if not 3 <= rank <= 5 or len(problem.scales) not in (0, rank):
            return "a shape of 3 to 5 sizes, and as many scales"
        case problems.ReduceMeanProblem(axes=axes):
            if not axes or axes[0] < 0 or axes != tuple(range(axes[0], rank))[: len(axes)]:
                return "neighbouring and rising axes of its shape"
        case problems.LayerNormProblem() if shape[-1] < 1:
            return "a shape whose last size is fixed"
        case problems.GroupNormProblem(groups=groups):
            if rank < 2 or not 1 <= groups <= shape[-1] or shape[-1] % groups:
                return "a shape with a batch and a fixed last size, which groups divides"
    return None
