"""Which nodes the passes may touch, and in which types, chosen by name."""

import difflib
import fnmatch
from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import FLOATS_BY_NAME, DType
from ckconv_ort.passes.analysis.nodes import is_convolution, label, subgraphs
from ckconv_ort.passes.report import Report

Accepts = Callable[[ir.Node], bool]

DTYPES = {**FLOATS_BY_NAME, "tf32": DType.fp32}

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


def check_dtype(dtype: str | None) -> None:
    if dtype is not None and not (isinstance(dtype, str) and dtype in DTYPES):
        raise CkConvError(f"the dtype {dtype!r} is unknown; choose from {', '.join(DTYPES)}")


def check_node_dtypes(node_dtypes: Mapping[str, str]) -> None:
    is_mapping = isinstance(node_dtypes, Mapping)
    if not is_mapping or not all(isinstance(x, str) for xy in node_dtypes.items() for x in xy):
        raise CkConvError(f"node_dtypes takes a mapping from names to types, not {node_dtypes!r}")
    for dtype in node_dtypes.values():
        check_dtype(dtype)


class NamedTypes:
    """The types that are asked for single nodes. Make it after `InlineConvolutions`.

    It knows nodes by the names that they have now, whatever later passes call them.

    Args:
        model: The name of an If, a Loop, a Scan or an inlined call stands for its nodes too.
        node_dtypes: From a node's name, or a glob pattern, to a type. A node's own name counts
            most, then that of a node around it, then a pattern; among equals, the later entry.

    Raises:
        CkConvError: A key matches no node, or a type is unknown.
    """

    def __init__(self, model: ir.Model, node_dtypes: Mapping[str, str]) -> None:
        check_node_dtypes(node_dtypes)
        answers_to = dict(_names_of_nodes(model.graph, frozenset()))
        known = set().union(*answers_to.values())
        ranks: dict[str, tuple[bool, int, str]] = {}
        for position, (key, dtype) in enumerate(node_dtypes.items()):
            names = [key] if key in known else [n for n in known if fnmatch.fnmatchcase(n, key)]
            if not names:
                raise CkConvError(f"node_dtypes: no node matches {key!r}{_hint(key, known)}")
            rank = key in known, position, dtype
            ranks |= {name: max(rank, ranks.get(name, rank)) for name in names}
        self._names = {node: label(node) for node in answers_to}
        self._makers = {y.name: label(node) for node in answers_to for y in node.outputs if y.name}
        self._dtypes: dict[ir.Node, str] = {}
        for node, names_of_node in answers_to.items():
            if label(node) in node_dtypes:
                self._dtypes[node] = node_dtypes[label(node)]
            elif found := [ranks[name] for name in names_of_node if name in ranks]:
                self._dtypes[node] = max(found)[-1]
        self._by_name = {self._names[node]: dtype for node, dtype in self._dtypes.items()}
        self._known = known

    def name_of(self, node: ir.Node) -> str:
        """For a node that a pass has added, that of the node whose name or result it has."""
        if node in self._names or label(node) in self._known:
            return self._names.get(node, label(node))
        makers = (self._makers.get(y.name or "") for y in node.outputs)
        return next(filter(None, makers), label(node))

    def dtype_of(self, node: ir.Node) -> str | None:
        if node in self._names:
            return self._dtypes.get(node)
        return self._by_name.get(self.name_of(node))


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


def _hint(name: str, known: set[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"; the closest is {close[0]!r}" if close else ""


def _check_known(keyword: str, names: set[str], known: set[str]) -> None:
    if unknown := sorted(names - known):
        hint = _hint(unknown[0], known)
        raise CkConvError(f"{keyword}: no node is named {' or '.join(map(repr, unknown))}{hint}")
