"""The launches of `CkElementwise`, its sliced and quantized kin, and `CkCastIntegers`."""

from typing import NamedTuple, get_args

from ckconv_ort import ops
from ckconv_ort.kernels.plan.broadcasting import Broadcast, Reach, broadcast
from ckconv_ort.kernels.plan.launch import NULL, Integer, Tensor, Variant, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, Size, grid_of, product
from ckconv_ort.kernels.primitives.arguments import Field, filled, in_vectors, typed
from ckconv_ort.kernels.primitives.kernel import THREADS, Form, Primitive
from ckconv_ort.kernels.primitives.program import LONG, SHORT, STANDALONE, Code, Machine, assemble
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.declaration import MAX_RANK
from ckconv_ort.ops.expression import MAX_OPERANDS


class _Form(NamedTuple):
    machine: Machine
    width: int
    vectors: int = 1  # That a thread holds at once.
    inputs: int = 8
    rank: int = 4
    wide: bool = False
    quantizes: bool = False

    @property
    def rounds(self) -> int:
        return 8 if self.wide else 1

    @property
    def spelled(self) -> Form:
        index = "int64_t" if self.wide else "int32_t"
        sizes = self.width, self.vectors, self.inputs, self.rank
        stored = "QuantizedTensor" if self.quantizes else "Tensor"
        return self.machine.name, *sizes, index, self.rounds, stored


_VECTORS, _SINGLES = _Form(SHORT, 8), _Form(STANDALONE, 1, vectors=4)
_GENERAL = _Form(LONG, 1, 1, MAX_OPERANDS, MAX_RANK, wide=True)
# The fastest first.
_PLAIN = _VECTORS, _Form(STANDALONE, 4), _SINGLES, _GENERAL
# Scales and zero points are inputs too.
_QUANTIZING = tuple(
    form._replace(inputs=MAX_OPERANDS, quantizes=True) for form in (_VECTORS, _SINGLES, _GENERAL)
)
ELEMENTWISE = Primitive(
    "elementwise.h", "Elementwise", tuple(form.spelled for form in _PLAIN + _QUANTIZING)
)


def variants(problem: ops.ElementwiseProblem, target: Target) -> list[Variant]:
    code = assemble(problem.expression, len(problem.shapes))
    axes, (*x, _) = broadcast(problem, any_size=False), tensors_of(problem)
    has_integers = any(tensor.dtype in (ops.DType.int32, ops.DType.int64) for tensor in x)

    def serves(form: _Form) -> bool:
        fits = len(x) <= form.inputs and len(axes.y) <= form.rank and form.machine.runs(code)
        return fits and not has_integers and all(n % form.width == 0 for n in axes.lengths)

    *fast, general = _QUANTIZING if isinstance(problem, ops.QuantizedElementwiseProblem) else _PLAIN
    last = _variant(problem, target, general, broadcast(problem, any_size=True), code)
    form = next(filter(serves, fast), None)
    return [_variant(problem, target, form, axes, code), last] if form else [last]


def cast(problem: ops.IntegerCastProblem, target: Target) -> list[Variant]:
    return variants(problem.as_elementwise, target)


def _variant(
    problem: ops.ElementwiseProblem, target: Target, form: _Form, axes: Broadcast, code: Code
) -> Variant:
    def index(size: Size) -> Field:
        return size if form.wide else Integer(size)

    def spelled(sizes: list[Size], width: int) -> Field:
        counted = [ONE] * (form.rank - len(sizes)) + [*sizes[:-1], sizes[-1] // width]
        return tuple(map(index, counted))

    def operand(x: Tensor, sizes: list[Size], offset: Size) -> Field:
        reach = axes.reach(sizes)
        width = form.width if reach in ("whole", "vectors") else 1
        number = get_args(Reach).index(reach)
        return typed(in_vectors(x, width)), index(offset), number, spelled(sizes, width)

    *x, y = tensors_of(problem)
    offsets = axes.offsets or [Size(0)] * len(x)
    inputs = [*map(operand, x, map(list, axes.inputs), offsets)]
    count, rank = product(axes.y) // form.width, len(axes.y)
    launch = ELEMENTWISE.launch(
        target,
        form.spelled,
        grid_of((count, THREADS * form.vectors * form.rounds)),
        *(typed(in_vectors(y, form.width)), index(count), rank, spelled([*axes.y], form.width)),
        filled(inputs, form.inputs, operand(NULL, [ONE] * rank, Size(0))),
        form.machine.field(code),
    )
    return Variant((launch,), wide=form.wide, conditions=axes.conditions)


PLANNERS = {
    ops.ElementwiseProblem: variants,
    ops.SlicedElementwiseProblem: variants,
    ops.QuantizedElementwiseProblem: variants,
    ops.IntegerCastProblem: cast,
}
