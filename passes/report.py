"""What became of each convolution, for people and for programs."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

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


@dataclass
class Report:
    """What the passes did. It prints as text, and `to_dict` gives it for JSON."""

    convolutions: list[Fate] = field(default_factory=list)
    others: list[Fate] = field(default_factory=list)
    """The other nodes that we took, and those that stay next to ours."""
    notes: list[str] = field(default_factory=list)
    copies: Counter[str] = field(default_factory=Counter)
    """Those between a GPU and the host in one run, by the op type that causes them."""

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
        }

    def __str__(self) -> str:
        """Fits on a screen. Only a small model's nodes are listed."""
        if len(listing := self._listing()) > _MOST_LISTED:
            reasons = Counter(fate.reason for fate in self.convolutions if not fate.replaced)
            left = [f"  {count} left: {reason}" for reason, count in reasons.most_common()]
            listing = _shortened(left, _MOST_REASONS)
        notes = _shortened(self.notes, _MOST_NOTES)
        return "\n".join([self._headline(), *listing, *self._copies(), *notes, *self.warnings])

    def in_full(self) -> str:
        """With a line for each convolution, and for the nodes that are fused or stay."""
        return "\n".join([self._headline(), *self._listing(), *self.notes, *self.warnings])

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
