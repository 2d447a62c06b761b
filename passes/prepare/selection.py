"""Which nodes the passes may touch, chosen by name."""

import difflib
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.passes.analysis.nodes import is_convolution, label, subgraphs
from ckconv_ort.passes.report import Report

Accepts = Callable[[ir.Node], bool]

CALLERS = "ckconv.callers"
"""The key in `node.meta` for the names of the inlined calls that a node came out of."""


def accept_all(_node: ir.Node) -> bool:
    return True


class SelectivePass(ir.passes.InPlacePass):
    """It leaves the nodes that `accepts` rejects, and notes in `report` what it did."""

    def __init__(self, report: Report | None = None, *, accepts: Accepts = accept_all) -> None:
        self.report = report or Report()
        self.accepts = accepts


def select_nodes(
    model: ir.Model, include: Iterable[str] | None = None, exclude: Iterable[str] | None = None
) -> Accepts:
    """Chooses nodes by name. Call it after `InlineConvolutions`.

    Args:
        model: The name of an If, a Loop, a Scan or an inlined call stands for its nodes too.
        include: The only convolutions to replace; the nodes around them follow as usual.
        exclude: Nodes of any kind that stay. It wins over `include`.

    Returns:
        The `accepts` argument of the passes. It accepts nodes that a later pass adds.

    Raises:
        CkConvError: A name matches no node.
    """
    included, excluded = _names("include", include), _names("exclude", exclude)
    if include is None and not excluded:
        return accept_all
    answers_to = dict(_names_of_nodes(model.graph, frozenset()))
    known = set().union(*answers_to.values())
    _check_known("include", included, known)
    _check_known("exclude", excluded, known)
    rejected = {
        node
        for node, names in answers_to.items()
        if names & excluded
        or (include is not None and is_convolution(node) and not names & included)
    }
    return lambda node: node not in rejected


def _names(keyword: str, given: Iterable[str] | None) -> set[str]:
    if given is None:
        return set()
    if isinstance(given, Iterable) and not isinstance(given, str):
        names = list(given)
        if all(isinstance(name, str) for name in names):
            return set(names)
    raise CkConvError(f"{keyword} takes a list of node names, not {given!r}")


def _names_of_nodes(
    graph: ir.Graph, outer: frozenset[str]
) -> Iterator[tuple[ir.Node, frozenset[str]]]:
    for node in graph:
        names = outer | {label(node), *node.meta.get(CALLERS, ())}
        yield node, names
        for body in subgraphs(node):
            yield from _names_of_nodes(body, names)


def _check_known(keyword: str, names: set[str], known: set[str]) -> None:
    if unknown := sorted(names - known):
        close = difflib.get_close_matches(unknown[0], known, n=1)
        hint = f"; the closest is {close[0]!r}" if close else ""
        raise CkConvError(f"{keyword}: no node is named {' or '.join(map(repr, unknown))}{hint}")
