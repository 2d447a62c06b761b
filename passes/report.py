"""What became of each convolution, for people and for programs."""

from dataclasses import asdict, dataclass, field
from typing import Any

_SLOWER_WITHOUT_LIBRARY = (
    "Without the ckconv library, the optimized model still runs, but slower than the original. "
    "Open it with ckconv_ort.session, and keep the original for hosts that lack the library."
)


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
            "notes": list(self.notes),
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        replaced = sum(fate.replaced for fate in self.convolutions)
        shown = self.convolutions + [f for f in self.others if f.fused or not f.replaced]
        width = max((len(fate.name) for fate in shown), default=0)
        return "\n".join(
            [
                f"Replaced {replaced} of {len(self.convolutions)} convolutions.",
                *(f"  {fate.name:{width}}  {fate}" for fate in shown),
                *self.notes,
                *self.warnings,
            ]
        )
