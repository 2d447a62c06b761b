"""The tables that the tools print."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckconv_ort.dispatch import accuracy

TIME_TITLES = ("least ms", "mean ms", "TFLOP/s", "GB/s")
COUNT_TITLES = ("instructions", "matrix", "bytes loaded", "bytes stored")


def error_cell(fields: Mapping[str, Any]) -> str:
    """Of a measurement's `to_dict`."""
    return accuracy.spelled(fields["error"], "error_unit" in fields) if "error" in fields else ""


def figure_cells(fields: Mapping[str, Any]) -> list[str]:
    """Of a measurement's `to_dict`."""
    if "counts" in fields:
        return [f"{count:,}" for count in fields["counts"].values()]
    formats = {"least_ms": ".4f", "mean_ms": ".4f", "tflops": ".3f", "gbps": ".1f"}
    return [format(fields[key], spec) if key in fields else "" for key, spec in formats.items()]


def aligned(rows: Sequence[Sequence[str]], left: set[int]) -> list[str]:
    """Columns are set to the right, but for those in `left`. A row may be short."""
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    return [
        "  ".join(
            cell.ljust(widths[i]) if i in left else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
