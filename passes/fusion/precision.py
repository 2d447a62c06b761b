"""Which values may be stored in 16 bits. All others are stored in fp32, or stay inside a kernel.

A product reads and writes 16 bits. Beyond that, a value is *narrow* if

1. that loses nothing, as it only moves or selects narrow values; or
2. all its readers would round it anyway; or
3. it is an activation on its way from one product to another: every step before it and every reader
   is gentle (see magnitudes.py), and it has the size of what a product reads or writes. It must not
   lead to a step function, a sine or a sampling grid before the next product.

Where nodes have several types (see node_types.py), 3 also asks that all readers have the value's.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import BYTES, FLOATS, DType, Operator
from ckconv_ort.ops.expression import Standalone
from ckconv_ort.passes.analysis.attributes import get_string
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import (
    is_convolution,
    readers,
    reads_no_data,
    standard_op,
    subgraphs,
)
from ckconv_ort.passes.fusion.formulas import Formula
from ckconv_ort.passes.fusion.magnitudes import Magnitude, Magnitudes, measure, slopes, widest
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.fusion.ranges import gain_of
from ckconv_ort.passes.fusion.terms import Apply, Constant, Read, Term, walk
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules import RuleResult

_MOVES = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("GlobalMaxPool", "Identity", "MaxPool", "Pad", "ReduceMax", "ReduceMin", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
}
_SELECTIONS = (
    Operator.abs,
    Operator.max,
    Operator.min,
    Operator.neg,
    Operator.relu,
    Standalone.where,
)
_MEANS = ("GlobalAveragePool", "ReduceMean")
# These magnify an error in what they read, or give results of quite another size.
_NOT_GENTLE = {
    *("ArgMax", "ArgMin", "CumSum", "LogSoftmax", "ReduceL1", "ReduceL2", "ReduceLogSum"),
    *("ReduceLogSumExp", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Softmax"),
}
# Two sizes within this factor count as the same.
_SAME_SIZE = 1.5
# A larger constant, such as a table to gather from, is not copied to see whether it rounds.
_LARGEST_CHECKED = 1 << 20


@dataclass(slots=True)
class _Demand:
    """What is asked of a value, by its readers and by those of values that it is moved into."""

    by_product: bool = False
    gently: bool = False
    in_full: bool = False
    leads_to_product: bool = False
    """By any way."""
    gains: dict[str, float] = field(default_factory=dict)
    """The factor nearest to 1 on a gentle way to a "product", to a "norm" ahead of one, or to a
    "wide" product among narrow ones."""
    dtypes: set[DType] = field(default_factory=set)
    """Those of the readers whose type is fixed, if the model has several."""

    def reach(self, goal: str, gain: float) -> None:
        known = self.gains.get(goal)
        if 0 < gain < math.inf and (not known or abs(math.log(gain)) < abs(math.log(known))):
            self.gains[goal] = gain

    def reaches(self, goal: str) -> bool:
        return 1 / _SAME_SIZE < self.gains.get(goal, 0) < _SAME_SIZE

    @property
    def is_rounded(self) -> bool:
        return not self.gently and not self.in_full

    @property
    def has_one_half(self) -> bool:
        """Whether all its readers round it, and to the same type."""
        return self.is_rounded and self.dtypes in ({DType.fp16}, {DType.bf16})


class Precision:
    """`nodes` are all of the model, in running order, and `candidates` those that we take."""

    def __init__(
        self, nodes: Iterable[ir.Node], candidates: Sequence[RuleResult], rewriter: Rewriter
    ) -> None:
        self._rewriter, self._facts = rewriter, rewriter.facts
        self._taken = {node: each for each in candidates for node in each.nodes}
        self._steps = [n for n in nodes if n not in self._taken or n is self._taken[n].nodes[-1]]
        self._magnitudes: dict[ir.Value, Magnitude | None] = {}
        self._terms: dict[ir.Node, Magnitudes] = {}
        self._demands: defaultdict[ir.Value, _Demand] = defaultdict(_Demand)
        self._narrow: set[ir.Value] = set()
        if not any(map(self._half, self._values())):
            return
        for node in self._steps:
            self._magnitudes |= dict.fromkeys(node.outputs, self._measure(node))
        for node in reversed(self._steps):
            self._ask(node)
        for node in self._steps:
            self._narrow.update(value for value in node.outputs if self._may_narrow(value, node))

    def dtypes(self) -> dict[ir.Value, DType]:
        """The values of our nodes that need not be held in fp32, and their types."""
        return {v: dtype for v in self._values() if (dtype := self._dtype(v)) is not DType.fp32}

    def _values(self) -> Iterator[ir.Value]:
        return (v for node in self._taken for v in filter(None, [*node.inputs, *node.outputs]))

    def _dtype(self, value: ir.Value) -> DType:
        formula = self._taken.get(value.producer())  # type: ignore[arg-type]
        if isinstance(formula, Formula) and formula.rounds and not self._demands[value].is_rounded:
            return formula.stored
        if not self._is_narrow(value):
            return DType.fp32
        demand, node = self._demands[value], value.producer()
        types = self._rewriter.types
        if node and types.named and demand.has_one_half:
            follows = node in self._taken and not (types.is_fixed(node) or self._is_product(node))
            if follows:  # So its readers need no conversion.
                return next(iter(demand.dtypes))
        return self._rewriter.compute_dtype(value)

    def spare_share(self, value: ir.Value) -> float:
        """The share of a product's channels that may be dead, as later sums do not miss them."""
        demand = self._demands[value]
        if not demand.leads_to_product:
            return 0
        return 1 / 2 if any(map(demand.reaches, ("product", "norm", "wide"))) else 1 / 32

    def left_to_the_runtime(self) -> set[ir.Node]:
        """Our nodes that would exchange a value in fp16 with a node that stays, and so lose it.

        The runtime's CPU computes a chain of fp16 nodes in fp32, if all of them are its own.
        """
        left: set[ir.Node] = set()
        pending = [node for node in self._steps if node not in self._taken]
        while pending:
            node = pending.pop()
            for value in filter(None, [*node.inputs, *node.outputs]):
                if self._facts.dtype(value) != ir.DataType.FLOAT16 or self._may_cross(value):
                    continue
                if value.producer() is not node and node not in readers(value):
                    continue
                for other in filter(None, [value.producer(), *readers(value)]):
                    is_free = other not in left and not is_convolution(other)
                    if other in self._taken and is_free and not self._is_product(other):
                        left.update(self._taken[other].nodes)
                        pending += self._taken[other].nodes
        return left

    def _may_cross(self, value: ir.Value) -> bool:
        node = value.producer()
        if node is None or self._facts.tensor(value) is not None or self._is_given(node, value):
            return True
        return value in self._narrow or (
            node not in self._taken and self._demands[value].by_product
        )

    def _half(self, value: ir.Value) -> DType | None:
        """The 16-bit type that is in question for a value."""
        if (stored := self._float(value)) is None:
            return None
        choices = self._rewriter.compute_dtype(value), stored
        return next((each for each in choices if each is not DType.fp32), None)

    def _comes_narrow(self, value: ir.Value) -> bool:
        return (half := self._half(value)) is not None and self._facts.dtype(value) == int(half)

    def _is_narrow(self, value: ir.Value) -> bool:
        if self._comes_narrow(value) and value.producer() not in self._taken:
            return True
        return value in self._narrow

    def _is_product(self, node: ir.Node) -> bool:
        """One that reads and writes 16 bits, if any does."""
        taken = None if node in self._rewriter.wide_products else self._taken.get(node)
        return isinstance(taken, Product) or (isinstance(taken, Match) and taken.is_product)

    def _is_wide(self, node: ir.Node) -> bool:
        """Whether it has to be in fp32, in a model with several types."""
        if not (types := self._rewriter.types).is_fixed(node):
            return False
        return any(types.of(node, x) is DType.fp32 for x in map(self._float, node.outputs) if x)

    def _float(self, value: ir.Value) -> DType | None:
        stored = self._facts.dtype(value)
        return DType(stored) if stored in [int(each) for each in FLOATS] else None

    def _is_given(self, node: ir.Node, value: ir.Value) -> bool:
        """Whether the original rounds the value to its own type, on any runtime."""
        if isinstance(formula := self._taken.get(node), Formula):
            return formula.rounds
        types = (self._facts.dtype(each) for each in filter(None, node.inputs))
        return any(True for _ in subgraphs(node)) or self._facts.dtype(value) not in types

    def _moved(self, node: ir.Node) -> list[ir.Value]:
        """The inputs among whose elements a node only picks. None, for any other node."""
        taken = self._taken.get(node)
        nodes = taken.nodes if taken else [node]
        if isinstance(taken, Formula):
            steps = (each.operator for each in walk(taken.term) if isinstance(each, Apply))
            picks = all(operator in _SELECTIONS for operator in steps) and not self._casts(taken)
            read = (each.value for each in taken.inputs if picks)
            return [value for value in read if self._facts.dtype(value) == int(taken.stored)]
        if standard_op(node) == "Resize" and get_string(node, "mode", "nearest") == "nearest":
            return list(filter(None, node.inputs[:1]))
        if not node.outputs or any(standard_op(each) not in _MOVES for each in nodes):
            return []
        dtype = self._facts.dtype(node.outputs[0])
        return [v for v in filter(None, nodes[0].inputs) if self._facts.dtype(v) == dtype]

    def _casts(self, formula: Formula) -> bool:
        source = formula.nodes[0].inputs[0]
        is_cast = formula.nodes[0].op_type in ("Cast", "CastLike")
        return is_cast and source is not None and self._facts.dtype(source) != int(formula.stored)

    def _widens_bytes(self, taken: RuleResult | None) -> bool:
        """Whether it is a Cast of a mask or of an image's bytes."""
        if not isinstance(taken, Formula) or not isinstance(taken.term, Read):
            return False
        return self._facts.dtype(taken.term.value) in [int(each) for each in BYTES]

    def _magnitude(self, value: ir.Value) -> Magnitude | None:
        if self._facts.dtype(value) == ir.DataType.BOOL:
            return Magnitude(0, 1)
        if self._facts.dtype(value) == ir.DataType.UINT8:
            return Magnitude(0, 255)
        if self._half(value) and (data := self._facts.constant(value)) is not None:
            return Magnitude.of_constant(data)
        if value.producer() is None and self._comes_narrow(value):
            return Magnitude()
        return self._magnitudes.get(value)

    def _measure(self, node: ir.Node) -> Magnitude | None:
        taken = self._taken.get(node)
        if node in self._rewriter.wide_products or (taken and self._is_wide(node)):
            return None
        if not node.outputs or self._is_product(node) or _is_norm(taken):
            return Magnitude()
        if self._comes_narrow(node.outputs[0]) and self._is_given(node, node.outputs[0]):
            return Magnitude()
        if isinstance(taken, Formula):
            self._terms[node] = measure(taken.term, self._magnitude)
            if self._casts(taken) and not self._widens_bytes(taken):
                return None
            return Magnitude() if self._ends_product(taken) else self._terms[node][taken.term]
        sources = self._moved(node)
        if taken and not sources and node.op_type not in (*_MEANS, *_NOT_GENTLE):
            sources = [each.value for each in taken.inputs if not each.in_full]
        known = list(filter(None, map(self._magnitude, sources)))
        return widest(known) if sources and len(known) == len(sources) else None

    def _ends_product(self, formula: Formula) -> bool:
        """Whether its result has a better claim to be a product's own than the sum that it reads.

        That holds for a bias spelled as an Add, and for a scale that undoes the weights' own.
        """
        scale, shift, term = np.ones(1), np.zeros(1), formula.term
        match term:
            case Apply(Operator.add, (inner, Constant(shift))):
                term = inner
        match term:
            case Apply(Operator.mul | Operator.div as operator, (inner, Constant(data))):
                power = -1 if operator is Operator.div else 1
                with np.errstate(all="ignore"):
                    scale = np.abs(data.astype(np.float64)) ** power
                term = inner
        if not isinstance(term, Read) or formula.output in self._rewriter.ahead_of_steps:
            return False
        product = self._taken.get(term.value.producer())  # type: ignore[arg-type]
        if not isinstance(product, Product) or readers(term.value) != list(formula.nodes):
            return False
        if self._is_wide(product.nodes[0]):
            return False
        if not Magnitude(1, Magnitude.of_constant(shift).bound).is_ordinary:
            return False
        if (scale == 1).all():
            has_no_bias = isinstance(product.bias, np.ndarray) and not product.bias.any()
            return shift.size > 1 and has_no_bias and self._is_product(product.nodes[0])
        problem = product.problem
        channels = problem.in_channels if problem.transposition else problem.out_channels
        gain = gain_of(product.weight, channels, self._facts)
        with np.errstate(all="ignore"):
            return bool((np.abs(np.log(gain * scale)) < np.abs(np.log(gain)) - 1).all())

    def _ask(self, node: ir.Node) -> None:
        """Passes what is asked of a node's results on to the values that it reads."""
        taken, after = self._taken.get(node), _Demand()
        for value in node.outputs:
            demand = self._demands[value]
            if value.is_graph_output() and self._comes_narrow(value):
                demand.reach("product", 1)
                demand.dtypes.update(filter(None, [self._half(value)]))
            elif value.is_graph_output():
                demand.in_full = True
            _inherit(after, demand)
        unserved = {
            value
            for each in (taken.nodes if taken else [node])
            for index, value in enumerate(each.inputs)
            if value and not reads_no_data(each, index)
        }
        for value in unserved if after.leads_to_product or self._is_product(node) else ():
            self._demands[value].leads_to_product = True
        for each in filter(self._rewriter.types.is_fixed, taken.nodes if taken else ()):
            for value in unserved.intersection(each.inputs):
                if stored := self._float(value):
                    self._demands[value].dtypes.add(self._rewriter.types.of(each, stored))
        is_wide_step = self._is_wide(node) and not self._is_product(node)
        if moved := self._moved(node):
            for value in moved:
                _inherit(self._demands[value], after)
            unserved -= set(moved)
        elif taken and node.op_type not in _NOT_GENTLE and not is_wide_step:
            unserved -= set(self._serve(node, taken, after))
        for value in unserved:
            # A node that stays reads the value's own type, and only fp16 is computed in fp32.
            if self._facts.dtype(value) != ir.DataType.BFLOAT16 or taken:
                self._demands[value].in_full = True
            else:
                self._demands[value].dtypes.add(DType.bf16)

    def _serve(self, node: ir.Node, taken: RuleResult, after: _Demand) -> Iterator[ir.Value]:
        """Notes what one of our nodes asks of its inputs, and gives those inputs."""
        normalizes = _is_norm(taken) or node.op_type == "BatchNormalization"
        reads: Iterable[tuple[ir.Value, float | None]]
        reads = ((each.value, None if each.in_full else 1.0) for each in taken.inputs)
        if isinstance(taken, Formula):
            yield from (x.value for x in walk(taken.term) if isinstance(x, Read) and x.is_rounded)
            reads = [] if self._casts(taken) else slopes(taken.term, self._terms[node])
        for value, slope in reads:
            demand = self._demands[value]
            if self._is_product(node) and slope is not None:
                demand.by_product = True
                demand.reach("wide" if self._is_wide(node) else "product", 1)
            elif slope is None or node in self._rewriter.wide_products:
                demand.in_full = True
            elif normalizes:
                demand.gently = True
                demand.reach("norm", 1 if after.gains.keys() - {"wide"} else 0)
                demand.reach("wide", 1 if "wide" in after.gains else 0)
            else:
                demand.gently = True
                for goal, gain in after.gains.items():
                    demand.reach(goal, gain * slope)
            yield value

    def _may_narrow(self, value: ir.Value, node: ir.Node) -> bool:
        if (half := self._half(value)) is None:
            return False
        demand, taken = self._demands[value], self._taken.get(node)
        if isinstance(taken, Match) and any(y.in_full for y in taken.outputs if y.value is value):
            return False
        # A recurrent layer's last state may start the next run, and rounding it would add up.
        is_state = standard_op(node) in ("GRU", "LSTM") and value is not node.outputs[0]
        if (self._is_product(node) and not is_state) or self._is_lossless(value, node, half):
            return True
        if value in self._rewriter.ahead_of_grids:
            return False
        if self._rewriter.types.named and demand.dtypes - {half}:
            return demand.has_one_half and not self._rewriter.types.is_fixed(node)
        if demand.is_rounded or (isinstance(taken, Formula) and self._ends_product(taken)):
            return True
        if value in self._rewriter.ahead_of_steps or value in self._rewriter.ahead_of_sines:
            return False
        if (magnitude := self._magnitudes[value]) is None:
            return False
        if demand.in_full:
            return demand.by_product and magnitude.is_ordinary and magnitude.gain > 0
        if isinstance(taken, Formula) and self._is_coarse_gate(taken.term):
            return True
        return demand.reaches("product") or (demand.reaches("norm") and magnitude.is_ordinary)

    def _is_coarse_gate(self, term: Term) -> bool:
        """A hard sigmoid of a narrow value is no finer near 0 than 16 bits, whatever it scales."""
        match term:
            case Apply(Operator.hard_sigmoid, (Read(x), Constant(), Constant(offset))):
                return x in self._narrow and Magnitude.of_constant(offset).is_ordinary
        return False

    def _is_lossless(self, value: ir.Value, node: ir.Node, half: DType) -> bool:
        if self._comes_narrow(value) and self._is_given(node, value):
            return True
        if self._widens_bytes(taken := self._taken.get(node)):
            return True
        if isinstance(taken, Formula) and not _bounds_fit(taken.term, half):
            return False

        def fits(source: ir.Value) -> bool:
            if self._comes_narrow(source) and source.producer() is None:
                return True
            data = self._facts.constant(source)
            if data is not None:
                return _is_exact(data, half)
            is_mixed = bool(self._rewriter.types.named)
            return source in self._narrow and (not is_mixed or self._dtype(source) is half)

        return bool(moved := self._moved(node)) and all(map(fits, moved))


def _is_norm(taken: RuleResult | None) -> bool:
    """As one node, or spelled out."""
    if not isinstance(taken, Match):
        return False
    op_types = [node.op_type for node in taken.nodes]
    is_spelled = len(op_types) > 1 and any(each.startswith("Reduce") for each in op_types)
    return is_spelled or any(each.endswith("Normalization") or each == "LRN" for each in op_types)


def _inherit(demand: _Demand, later: _Demand) -> None:
    demand.by_product |= later.by_product
    demand.leads_to_product |= later.leads_to_product
    demand.gently |= later.gently
    demand.in_full |= later.in_full
    demand.dtypes |= later.dtypes
    for goal, gain in later.gains.items():
        demand.reach(goal, gain)


def _is_exact(data: Array, half: DType) -> bool:
    if data.size > _LARGEST_CHECKED:
        return False
    with np.errstate(over="ignore"):
        return bool((data.astype(ir.DataType(half).numpy()).astype(data.dtype) == data).all())


def _bounds_fit(term: Term, half: DType) -> bool:
    """Whether each constant of a selection is a number of that type, or is never reached."""
    largest = np.float64(ir.DataType(half).max)
    for step in walk(term):
        match step:
            case Apply(Standalone.where, (_, *choices)):
                if not all(_is_exact(c.data, half) for c in choices if isinstance(c, Constant)):
                    return False
            case Apply(operator, (_, Constant(data))):
                is_reached = data < largest if operator is Operator.min else data > -largest
                if not _is_exact(data[is_reached], half):
                    return False
    return True
