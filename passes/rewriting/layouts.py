"""Chooses the layout of each match, as a minimum cut over the bytes that change layout.

A value is converted at most once, whatever the number of its readers. So it costs its size if the
nodes that write and read it do not all agree, and nothing otherwise.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import readers
from ckconv_ort.passes.analysis.sizes import keeps_order, nominal
from ckconv_ort.passes.rewriting.matches import Free, Layout, Match, Port, resolve
from ckconv_ort.passes.rewriting.min_cut import Tie, cut_off

# A launch takes about as long as moving this much, so of two small cuts the shorter wins.
_LAUNCH_BYTES = 1 << 16


def choose_layouts(matches: Sequence[Match], facts: Facts) -> dict[Match, Layout]:
    """`matches` are in the order in which they run."""
    chosen = _direct_swaps(matches)
    for number in cut_off(_ties(matches, chosen, facts), Layout.channels_last, Layout.same):
        chosen[matches[number]] = Layout.same
    return {match: chosen.get(match, Layout.channels_last) for match in matches}


def _direct_swaps(matches: Sequence[Match]) -> dict[Match, Layout]:
    """A Transpose of [N, C, T] vanishes from either layout, which a cut cannot express.

    It leaves channels-last if its input stems from a convolution, and else leads into it.
    """
    chosen: dict[Match, Layout] = {}
    images: set[ir.Value] = set()
    for match in matches:
        reads_image = any(each.value in images for each in match.inputs if each.is_main)
        layout = Layout.channels_last if reads_image else Layout.same
        for output in match.outputs:
            if output.port is Free.opposite:
                chosen[match] = layout
            if resolve(output.port, layout) is Layout.channels_last:
                images.add(output.value)
    return chosen


def _ties(matches: Sequence[Match], chosen: dict[Match, Layout], facts: Facts) -> Iterator[Tie]:
    """For each value, the cost of converting it, and those who had better agree."""

    def party(number: int, port: Port) -> Layout | int:
        if (layout := chosen.get(matches[number])) is not None:
            return resolve(port, layout)
        return port if isinstance(port, Layout) else number

    parties: defaultdict[ir.Value, list[Layout | int]] = defaultdict(list)
    for number, match in enumerate(matches):
        if match.faster_layout:
            yield _LAUNCH_BYTES // 2, [number, match.faster_layout]
        for output in match.outputs:
            parties[output.value].append(party(number, output.port))
        for each in match.inputs:
            if each.port is not Free.as_held:
                parties[each.value].append(party(number, each.port))
    taken = {node for match in matches for node in (*match.nodes, *match.absorbed)}
    for value, involved in parties.items():
        shape, dtype = facts.shape(value), facts.dtype(value)
        if shape is None or dtype is None or len(shape) < 3 or facts.tensor(value) is not None:
            continue
        if facts.is_fixed(value):
            continue
        if value.is_graph_output() or not taken >= {value.producer(), *readers(value)}:
            involved.append(Layout.same)
        cost = math.prod(nominal(shape)) * int(dtype.itemsize) + _LAUNCH_BYTES
        is_view = keeps_order(shape, Layout.channels_last.perm(len(shape)))
        yield 1 if is_view else cost, list(dict.fromkeys(involved))
