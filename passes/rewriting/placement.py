"""Chooses which candidates to take, as a minimum cut over the copies between a GPU and the host.

A value is copied once if the nodes that write and read it are not all on one side. A node that
stays also costs its work on the host. Costs are bytes, of which a copy moves 20 in a nanosecond.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import is_always_taken, readers
from ckconv_ort.passes.analysis.shape_arithmetic import SHORT
from ckconv_ort.passes.analysis.sizes import nominal
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.fusion.quantized_products import QuantizedProduct
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.min_cut import Tie, cut_off
from ckconv_ort.passes.rules import RuleResult

_COPY_LATENCY = 200_000  # 10 us, with the wait for the GPU.
_LAUNCH = 40_000
_CACHE_SPEEDUP = 8  # Of a chain of nodes on the host, over a copy.
_MULTIPLY_ADDS_PER_BYTE = 2  # On the host, in the time that it takes to read a byte.


class Side(enum.Enum):
    gpu = enum.auto()
    host = enum.auto()


def place(candidates: Sequence[RuleResult], facts: Facts) -> list[RuleResult]:
    """Those to take, in their order. With no convolution among them, none."""
    if not (near := _near_convolutions(candidates, facts)):
        return []
    sides: dict[RuleResult, Hashable] = {
        each: Side.gpu if is_always_taken(each.nodes[0]) else number
        for number, each in enumerate(candidates)
    }
    ties = [*_copies(sides, near, facts)]
    for candidate, side in sides.items():
        # Near a convolution most nodes are fused, and one that stays needs a change of layout.
        work = _host_work(candidate, facts)
        gain = work if candidate in near else work // _CACHE_SPEEDUP - _LAUNCH
        ties.append((abs(gain), [side, Side.gpu if gain >= 0 else Side.host]))
    left = cut_off(ties, Side.gpu, Side.host)
    return [each for number, each in enumerate(candidates) if number not in left]


def _near_convolutions(candidates: Sequence[RuleResult], facts: Facts) -> set[RuleResult]:
    """The convolutions, and all that they reach through main inputs, in both directions.

    A mask or a grid that comes straight from the inputs and from sizes counts as a main input.
    Computing it on the host would spare no copy.
    """
    writers = {value: each for each in candidates for value in each.nodes[-1].outputs}
    neighbours: defaultdict[RuleResult, list[RuleResult]] = defaultdict(list)
    unbound: set[ir.Value] = set()
    for reader in candidates:
        read = (x.value for x in reader.inputs if x.value not in unbound)
        if all(_needs_no_host(value, facts) for value in read) and not is_always_taken(
            reader.nodes[0]
        ):
            unbound.update(reader.nodes[-1].outputs)
        tied = (x.value for x in reader.inputs if x.is_main or x.value in unbound)
        for writer in filter(None, map(writers.get, tied)):
            neighbours[reader].append(writer)
            neighbours[writer].append(reader)
    pending = [each for each in candidates if is_always_taken(each.nodes[0])]
    found = set(pending)
    while pending:
        further = set(neighbours[pending.pop()]) - found
        found |= further
        pending += further
    return found


def _needs_no_host(value: ir.Value, facts: Facts) -> bool:
    if facts.is_from_sizes(value) or facts.is_fixed(value) or facts.tensor(value) is not None:
        return True
    # A few numbers, such as a scale, are best worked on where they arrive.
    return value.is_graph_input() and math.prod(nominal(facts.shape(value) or ())) > SHORT


def _copies(
    sides: dict[RuleResult, Hashable], near: Collection[RuleResult], facts: Facts
) -> Iterator[Tie]:
    placeable = {node for each in sides for node in each.nodes}
    placeable.update(
        n for each in sides if isinstance(each, QuantizedProduct) for n in each.absorbed
    )
    users: defaultdict[ir.Value, list[RuleResult]] = defaultdict(list)
    for each in sides:
        for value in (*(x.value for x in each.inputs), *each.nodes[-1].outputs):
            users[value].append(each)
    for value, involved in users.items():
        if facts.tensor(value) is not None or facts.is_fixed(value):
            continue
        parties = [sides[each] for each in involved]
        for node in filter(None, [value.producer(), *readers(value)]):
            if node not in placeable:
                parties.append(Side.gpu if node.domain == DOMAIN else Side.host)
        # The caller may bind the ends of a network on the GPU, so they pull it neither way.
        is_an_end = value.producer() is None or value.is_graph_output()
        if is_an_end and not any(each in near for each in involved):
            parties.append(Side.host)
        yield _COPY_LATENCY + _bytes(value, facts), list(dict.fromkeys(parties))


def _host_work(candidate: RuleResult, facts: Facts) -> int:
    values = (*(each.value for each in candidate.inputs), *candidate.nodes[-1].outputs)
    if candidate.nodes[0].op_type.startswith("Gather"):  # It reads only what it writes.
        values = (*candidate.nodes[0].outputs,) * 2
    work = sum(_bytes(value, facts) for value in values)
    if isinstance(candidate, Product):
        products = math.prod(nominal(candidate.output_shape)) * candidate.problem.in_channels
        work += products // _MULTIPLY_ADDS_PER_BYTE
    elif isinstance(candidate, Match | QuantizedProduct):
        work += candidate.multiply_adds // _MULTIPLY_ADDS_PER_BYTE
    return work


def _bytes(value: ir.Value, facts: Facts) -> int:
    dtype = facts.dtype(value) or ir.DataType.FLOAT
    return math.prod(nominal(facts.shape(value) or ())) * int(dtype.itemsize)
