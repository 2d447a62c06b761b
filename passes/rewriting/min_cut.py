"""Parts things into two sides, so that the ties that span both cost the least.

networkx is large and slow to import, so it waits until there is a choice.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

# Its cost, and its parties: each is one of the two sides, or the number of a thing to place.
Tie = tuple[int, list[Hashable]]


def cut_off(ties: Iterable[Tie], usual: Hashable, other: Hashable) -> set[int]:
    """The things on the `other` side. Where it makes no difference, they are not."""
    open_ties = [tie for tie in ties if not {usual, other} <= set(tie[1])]
    if not any(other in parties for _, parties in open_ties):
        return set()
    return {number for region in _regions(open_ties) for number in _cut(region, usual, other)}


def _regions(ties: list[Tie]) -> list[list[Tie]]:
    """Things that no chain of ties connects are cut apart from each other, which is faster."""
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


def _cut(ties: list[Tie], usual: Hashable, other: Hashable) -> list[int]:
    everyone = dict.fromkeys(party for _, parties in ties for party in parties)
    if other not in everyone:
        return []
    if usual not in everyone:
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
    _, (_, far) = nx.minimum_cut(graph, usual, other)
    return [party for party in far if isinstance(party, int)]
