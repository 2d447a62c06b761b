"""What became of each convolution, for people and for programs."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ckconv_ort.passes.analysis.copies import INPUT, OUTPUT

_SLOWER_WITHOUT_LIBRARY = (
    "Without the ckconv library, the optimized model still runs, but slower than the original. "
    "Open it with ckconv_ort.session, and keep the original for hosts that lack the library."
)
_MOST_LISTED, _MOST_CAUSES, _MOST_REASONS, _MOST_NOTES = 10, 6, 4, 4


@dataclass(frozen=True, slots=True)
class Fate:
    """What became of one node."""

    name: str
    op_type: str
    replaced: bool
    fused: tuple[str, ...] = ()
    """The op types of the nodes that were folded or fused into it, in order."""
    reason: str | None = None
    """Why it was left."""

    def __str__(self) -> str:
        if not self.replaced:
            return f"{self.op_type} left: {self.reason}"
        return " + ".join([self.op_type, *self.fused])


@dataclass(frozen=True, slots=True)
class Typed:
    """One of our nodes, in the original's names. A value goes by the node that makes it."""

    name: str
    op_type: str
    dtype: str
    """That of a product's tensors, or the narrowest in which another node may write."""
    writes: tuple[str, ...]
    products: tuple[str, ...] = ()
    """The products that it computes, in order."""
    factors: tuple[str, ...] = ()
    """What those read."""


@dataclass(frozen=True, slots=True)
class Widened:
    """A node that the search gave a wider type."""

    name: str
    op_type: str
    dtype: str
    cause: Literal["range", "weights", "size", "unreached", "error"]
    reason: str


@dataclass(frozen=True)
class MixedPrecision:
    """What the search for types found."""

    tolerance: float
    error: float
    """That of the worst output, on the worst sample."""
    share: float
    """That of the products' multiply-adds which is in 16 bits."""
    samples: int
    trials: int
    """How many optimized models ran on the samples."""
    widened: tuple[Widened, ...]
    node_dtypes: dict[str, str]
    """With the same `dtype`, these give the same model with no search."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"widened": [asdict(each) for each in self.widened]}

    def lines(self, in_full: bool) -> list[str]:
        """In short, one node speaks for all of its type and cause."""
        samples = "1 sample" if self.samples == 1 else f"{self.samples} samples"
        lines = [
            f"{self.share:.0%} of the arithmetic is in 16 bits. The error on {samples} is "
            f"{self.error:.1e}, for a tolerance of {self.tolerance:g}."
        ]
        groups: defaultdict[object, list[Widened]] = defaultdict(list)
        is_listed = in_full or len(self.widened) <= _MOST_LISTED
        for each in self.widened:
            groups[each.name if is_listed else (each.dtype, each.cause)].append(each)
        for first, *others in groups.values():
            more = f"{1 + len(others)} nodes such as " if others else ""
            lines.append(f"  {first.dtype} for {more}{first.name}: {first.reason}")
        return lines


@dataclass
class Report:
    """What the passes did. It prints as text, and `to_dict` gives it for JSON."""

    convolutions: list[Fate] = field(default_factory=list)
    others: list[Fate] = field(default_factory=list)
    """The other nodes that we took, and those that stay next to ours."""
    notes: list[str] = field(default_factory=list)
    copies: Counter[str] = field(default_factory=Counter)
    """Those between a GPU and the host in one run, by the op type that causes them."""
    typed: list[Typed] = field(default_factory=list)
    """In running order, and only if `node_dtypes` was given."""
    precision: MixedPrecision | None = None
    """Only if sample inputs were given."""

    @property
    def warnings(self) -> list[str]:
        is_rewritten = any(fate.replaced for fate in self.convolutions)
        return [_SLOWER_WITHOUT_LIBRARY] if is_rewritten else []

    def to_dict(self) -> dict[str, Any]:
        def plain(fates: list[Fate]) -> list[dict[str, Any]]:
            return [asdict(fate) | {"fused": list(fate.fused)} for fate in fates]

        return {
            "convolutions": plain(self.convolutions),
            "others": plain(self.others),
            "copies": dict(self.copies.most_common()),
            "notes": list(self.notes),
            "warnings": self.warnings,
        } | ({"precision": self.precision.to_dict()} if self.precision else {})

    def __str__(self) -> str:
        """Fits on a screen. Only a small model's nodes are listed."""
        if len(listing := self._listing()) > _MOST_LISTED:
            reasons = Counter(fate.reason for fate in self.convolutions if not fate.replaced)
            left = [f"  {count} left: {reason}" for reason, count in reasons.most_common()]
            listing = _shortened(left, _MOST_REASONS)
        notes = _shortened(self.notes, _MOST_NOTES)
        listing += self.precision.lines(in_full=False) if self.precision else []
        return "\n".join([self._headline(), *listing, *self._copies(), *notes, *self.warnings])

    def in_full(self) -> str:
        """With a line for each convolution, and for the nodes that are fused or stay."""
        listing = self._listing() + (self.precision.lines(in_full=True) if self.precision else [])
        return "\n".join([self._headline(), *listing, *self.notes, *self.warnings])

    def _headline(self) -> str:
        replaced = sum(fate.replaced for fate in self.convolutions)
        return f"Replaced {replaced} of {len(self.convolutions)} convolutions."

    def _listing(self) -> list[str]:
        shown = self.convolutions + [f for f in self.others if f.fused or not f.replaced]
        width = max((len(fate.name) for fate in shown), default=0)
        return [f"  {fate.name:{width}}  {fate}" for fate in shown]

    def _copies(self) -> list[str]:
        total = self.copies.total()
        causes = [each for each in self.copies.most_common() if each[0] not in (INPUT, OUTPUT)]
        if not causes:
            return [f"Copies in a run on a GPU: {total}, all for inputs and outputs."] * bool(total)
        staying = sum(count for _, count in causes)
        lines = [f"{count:5}  {op_type}" for op_type, count in causes]
        head = f"Copies in a run on a GPU: {total}, of which {staying} for nodes that stay:"
        return [head, *_shortened(lines, _MOST_CAUSES)]


def _shortened(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"  ... and {len(lines) - most} more; `ckconv inspect` shows them all."]
