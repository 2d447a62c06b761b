"""What `ckconv kernels` prints."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ckconv_ort.kernels.jit.resources import Resources
from ckconv_ort.kernels.libraries import Correction, KernelConfig, name_of, to_json
from ckconv_ort.tools.tables import aligned


@dataclass(frozen=True)
class ConfigListing:
    fields: dict[str, Any]
    lines: list[str]
    passed: bool = True

    def to_dict(self) -> dict[str, Any]:
        return self.fields

    def __str__(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Row:
    config: KernelConfig
    resources: Resources | None
    remark: str = ""

    def to_dict(self) -> dict[str, Any]:
        return to_json(self.config) | {"resources": self.resources and asdict(self.resources)}


def table(rows: Sequence[Row]) -> list[str]:
    cells = [["   ", "config", "registers", "LDS bytes", "spilled bytes", ""]]
    for index, row in enumerate(rows):
        taken = row.resources
        figures = (taken.registers, taken.shared_bytes, taken.spilled_bytes) if taken else "---"
        cells.append([str(index), name_of(row.config), *map(str, figures), row.remark])
    return aligned(cells, left={1, 5}) if rows else []


def correction_fields(correction: Correction[Any]) -> dict[str, Any]:
    return {
        "original": to_json(correction.original),
        "config": to_json(correction.config),
        "changes": str(correction),
    }


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
