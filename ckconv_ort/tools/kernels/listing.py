"""What `ckconv kernels` prints."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from ckconv_ort.dispatch.building import Built
from ckconv_ort.kernels.libraries import Correction, name_of, to_json
from ckconv_ort.tools.tables import aligned


def built_fields(built: Built) -> dict[str, Any]:
    return to_json(built.config) | {"resources": built.resources and asdict(built.resources)}


def table(rows: Sequence[Built], remark: Callable[[Built], str] = lambda _: "") -> list[str]:
    cells = [["   ", "config", "registers", "LDS bytes", "spilled bytes", ""]]
    for index, row in enumerate(rows):
        taken = row.resources
        figures = (taken.registers, taken.shared_bytes, taken.spilled_bytes) if taken else "---"
        cells.append([str(index), name_of(row.config), *map(str, figures), remark(row)])
    return aligned(cells, left={1, 5}) if rows else []


def correction_fields(correction: Correction[Any]) -> dict[str, Any]:
    return {
        "original": to_json(correction.original),
        "config": to_json(correction.config),
        "changes": str(correction),
    }


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
