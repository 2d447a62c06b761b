"""Finds the nodes of a rewritten model whose values or weights do not fit their type."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from ckconv_ort.passes.report import Report, Typed, Widened
from ckconv_ort.passes.rewriting.planning import DOES_NOT_PAY

# Other inputs may give values 8 times those of the samples. At the other end, most of a tensor
# would be subnormal.
_LEAST, _MOST = 2.0**-12, 65504 / 8


def refused(report: Report, products: Collection[str], dtype: str) -> Iterator[Widened]:
    """Those of `products`, which are all ours in fp32, that would run on the host."""
    for fate in report.convolutions + report.others:
        if fate.name in products and not fate.replaced and fate.reason != DOES_NOT_PAY:
            yield Widened(fate.name, fate.op_type, dtype, "weights", str(fate.reason))


def products_out_of_range(typed: Iterable[Typed], peaks: Mapping[str, float]) -> Iterator[Widened]:
    """bf16 has their range, and runs on the same matrix units."""
    for node in typed:
        if node.products and node.dtype == "fp16":
            # A result that is fused with its followers is not stored.
            stored = node.products[-1:] if _misfit(node.writes, peaks) else ()
            for role, values in (("input", node.factors), ("result", stored)):
                if misfit := _misfit(values, peaks):
                    yield Widened(node.name, node.op_type, "bf16", "range", f"its {role} {misfit}")
                    break


def others_out_of_range(
    typed: Iterable[Typed], peaks: Mapping[str, float], op_types: Mapping[str, str]
) -> Iterator[Widened]:
    """These compute in fp32 anyway, and now store that too."""
    for name in (name for node in typed if node.dtype == "fp16" for name in node.writes):
        if name in op_types and (misfit := _misfit([name], peaks)):
            yield Widened(name, op_types[name], "fp32", "range", f"its result {misfit}")


def _misfit(values: Iterable[str], peaks: Mapping[str, float]) -> str | None:
    for peak in (peaks.get(value, 0) for value in values):
        if peak > _MOST:
            return f"reaches {peak:.2g}, and fp16 ends at 65504"
        if 0 < peak < _LEAST:
            return f"reaches only {peak:.2g}, where fp16 has few bits left"
    return None
