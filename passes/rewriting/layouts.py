"""Chooses the layout of each match, as a minimum cut over the bytes that change layout.

A value is converted at most once, whatever the number of its readers. So it costs its size if the
nodes that write and read it do not all agree, and nothing otherwise.

networkx is large and slow to import, so it waits until a match has a choice.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import readers
from ckconv_ort.passes.analysis.sizes import keeps_order, nominal
from ckconv_ort.passes.rewriting.matches import Free, Layout, Match, Port, resolve

# A launch takes about as long as moving this much, so of two small cuts the shorter wins.
_LAUNCH_BYTES = 1 << 16

# A settled layout, or the number of a match that is free to choose.
Party = Layout | int
Tie = tuple[int, list[Party]]


def choose_layouts(matches: Sequence[Match], facts: Facts) -> dict[Match, Layout]:
    """`matches` are in the order in which they run."""
    chosen = _direct_swaps(matches)
    ties = [tie for tie in _ties(matches, chosen, facts) if not set(Layout) <= set(tie[1])]
    for region in _regions(ties):
        chosen |= {matches[number]: Layout.same for number in _kept_the_same(region)}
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

    def party(number: int, port: Port) -> Party:
        if (layout := chosen.get(matches[number])) is not None:
            return resolve(port, layout)
        return port if isinstance(port, Layout) else number

    parties: defaultdict[ir.Value, list[Party]] = defaultdict(list)
    for number, match in enumerate(matches):
        if match.faster_layout:
            yield _LAUNCH_BYTES // 2, [number, match.faster_layout]
        for output in match.outputs:
            parties[output.value].append(party(number, output.port))
        for each in match.inputs:
            if each.port is not Free.as_held:
                parties[each.value].append(party(number, each.port))
    taken = {node for match in matches for node in match.nodes}
    for value, involved in parties.items():
        shape, dtype = facts.shape(value), facts.dtype(value)
        if shape is None or dtype is None or len(shape) < 3 or facts.tensor(value) is not None:
            continue
        if value.is_graph_output() or not taken >= {value.producer(), *readers(value)}:
            involved.append(Layout.same)
        cost = math.prod(nominal(shape)) * int(dtype.itemsize) + _LAUNCH_BYTES
        is_view = keeps_order(shape, Layout.channels_last.perm(len(shape)))
        yield 1 if is_view else cost, list(dict.fromkeys(involved))


def _regions(ties: list[Tie]) -> list[list[Tie]]:
    """Convolutions part the free matches into regions, and each is cut by itself."""
    free = [[party for party in parties if isinstance(party, int)] for _, parties in ties]
    if not any(free):
        return []
    from networkx.utils import UnionFind

    regions = UnionFind()
    for numbers in free:
        regions.union(*numbers)
    ties_of: defaultdict[int, list[Tie]] = defaultdict(list)
    for tie, numbers in zip(ties, free, strict=True):
        if numbers:
            ties_of[regions[numbers[0]]].append(tie)
    return list(ties_of.values())


def _kept_the_same(ties: list[Tie]) -> list[int]:
    """The matches on ONNX's side of the cut. Where it makes no difference, they are not."""
    everyone = dict.fromkeys(party for _, parties in ties for party in parties)
    if Layout.same not in everyone:
        return []
    if Layout.channels_last not in everyone:
        return [party for party in everyone if isinstance(party, int)]
    import networkx as nx

    graph = nx.DiGraph()

    def link(tail: object, head: object, cost: int) -> None:
        before = graph.get_edge_data(tail, head, {"capacity": 0})["capacity"]
        graph.add_edge(tail, head, capacity=before + cost)

    graph.add_nodes_from(everyone)
    for number, (cost, parties) in enumerate(ties):
        if len(parties) == 2:
            link(parties[0], parties[1], cost)
            link(parties[1], parties[0], cost)
        elif len(parties) > 2:
            # An edge without a capacity is never cut, so any disagreement cuts the middle one.
            link(("in", number), ("out", number), cost)
            graph.add_edges_from((party, ("in", number)) for party in parties)
            graph.add_edges_from((("out", number), party) for party in parties)
    _, (_, same) = nx.minimum_cut(graph, Layout.channels_last, Layout.same)
    return [party for party in same if isinstance(party, int)]
