"""Writes what follows from the declarations in ckconv_ort/ops: the C++ tables, and the manual's.

Run it after changing an op or a type. A test holds the committed files to its output.
"""

import json
import math
from collections.abc import Collection, Iterable
from pathlib import Path

from ckconv_ort.ops import FLOATS, DType, ImageProblem, Problem
from ckconv_ort.ops.convolution import EPILOGUE
from ckconv_ort.ops.declaration import LARGEST, LARGEST_FLOAT, Attribute, Op, Operand
from ckconv_ort.ops.windows import WINDOW

ROOT = Path(__file__).parents[1]
_NOTICE = "Written by scripts/generate_op_tables.py from ckconv_ort/ops. Do not edit."
_TABLE_BEGINS, _TABLE_ENDS = f"<!-- {_NOTICE} -->\n", "<!-- End of the written table. -->\n"
_CXX_NAMES = {dtype: dtype.name.replace("fp", "f") for dtype in DType}
_GROUPS = {"window": WINDOW, "epilogue": EPILOGUE}

Declarations = Collection[tuple[Op, type[Problem]]]


def dtype_header() -> str:
    members = ", ".join(f"{name} = {dtype.value}" for dtype, name in _CXX_NAMES.items())
    records = "".join(
        f'    case DType::{name}: return {{"{dtype.name}", {dtype.record.bits}, '
        f"TypeKind::{dtype.record.kind}_number, DType::{_CXX_NAMES[dtype.accumulator]}}};\n"
        for dtype, name in _CXX_NAMES.items()
    )
    return f"""// {_NOTICE}
// clang-format off
#pragma once

#include <cstddef>

namespace ckconv {{

// The values are ONNX's element types.
enum class DType {{ {members} }};

enum class TypeKind {{ float_number, signed_number, unsigned_number }};

struct TypeRecord {{
  const char* name;
  int bits;
  TypeKind kind;
  DType accumulator;
}};

// Always inlined, since files that are built for different processors must share no function.
[[gnu::always_inline]] constexpr TypeRecord record_of(DType dtype) {{
  switch (dtype) {{
{records}  }}
  __builtin_unreachable();
}}

[[gnu::always_inline]] constexpr size_t size_of(DType dtype) {{ return record_of(dtype).bits / 8; }}

}}  // namespace ckconv
"""


def op_table(declarations: Declarations) -> str:
    creators = "".join(f"extern const CreateOp k{op.name};\n" for op, _ in declarations)
    rows = "".join(_op_row(op, issubclass(kind, ImageProblem)) for op, kind in declarations)
    return f"""// {_NOTICE}
// clang-format off
#include <cmath>

#include "ort/ops/op.h"

namespace ckconv::ort {{

{creators}
std::vector<OpType> op_types() {{
  return {{
{rows}  }};
}}

}}  // namespace ckconv::ort
"""


def _op_row(op: Op, on_images: bool) -> str:
    # A pack's manifest knows the tensors by these names.
    inputs = (
        _operand(x.name.lower() if on_images else f"x{i}", x) for i, x in enumerate(op.inputs)
    )
    outputs = (_operand(f"y{i or ''}", y) for i, y in enumerate(op.outputs))
    attributes = "".join(f"\n       {_attribute(each)}," for each in op.all_attributes)
    flags = {"splits_batch": on_images, "is_view": op.is_view, "zeros_if_empty": op.zeros_if_empty}
    rest = {name: "true" for name, is_set in flags.items() if is_set}
    rest |= {} if op.has_cpu_kernel else {"has_cpu_kernel": "false"}
    rest |= {} if op.has_gpu_kernel else {"has_gpu_kernel": "false"}
    rest |= {"aliases": str(op.aliases)} if op.aliases else {}
    rest |= {} if op.overwrites is None else {"overwrites": str(op.overwrites)}
    options = "".join(f" .{name} = {value}," for name, value in rest.items())
    return f"""    {{.name = "{op.name}", .create = k{op.name},{options}
     .inputs = {{{", ".join(inputs)}}},
     .outputs = {{{", ".join(outputs)}}},
     .attributes = {{{attributes}}}}},
"""


def _operand(name: str, operand: Operand) -> str:
    typed = f'0, "{operand.type}"' if isinstance(operand.type, str) else f'{int(operand.type)}, ""'
    return f'{{"{name}", {typed}, {json.dumps(operand.batched)}, {json.dumps(operand.on_host)}}}'


def _attribute(attribute: Attribute) -> str:
    fields = {"name": json.dumps(attribute.name)}
    if attribute.kind is str:
        fields["choices"] = f"{{{', '.join(map(json.dumps, attribute.choices))}}}"
    elif attribute.kind is DType:
        fields["dtypes"] = f"{{{', '.join(f'DType::{_CXX_NAMES[t]}' for t in attribute.dtypes)}}}"
    elif bounds := _bounds(attribute):
        least, most = (json.dumps(bound).replace("Infinity", "INFINITY") for bound in bounds)
        fields["bounds"] = f"Bounds{{{least}, {most}}}"
    if attribute.length:
        fields["least_length"], fields["most_length"] = map(str, attribute.length)
    if not attribute.in_signature:
        fields["in_signature"] = "false"
    return f"{{{', '.join(f'.{name} = {value}' for name, value in fields.items())}}}"


def _bounds(attribute: Attribute) -> tuple[float, float] | None:
    if attribute.kind in (int, float):
        return attribute.bounds
    return min(attribute.codes), max(attribute.codes)


def manual_table(declarations: Declarations) -> str:
    rows = ["| op | inputs | outputs | computes | attributes beside `dtype` |", "| --- " * 5 + "|"]
    for op, _ in declarations:
        inputs = [*map(_described_operand, op.inputs), *["..."] * bool(op.aliases)]
        summary = op.summary + ". GPU only" * (not op.has_cpu_kernel)
        summary += ". CPU only" * (not op.has_gpu_kernel)
        cells = inputs, map(_described_operand, op.outputs), [summary]
        attributes = _described_attributes(op.all_attributes[op.dtypes == FLOATS :])
        for name, group in _GROUPS.items():
            attributes = attributes.replace(_described_attributes(group), f"**{name}**")
        rows.append(f"| `{op.name}` | {' | '.join(map(', '.join, cells))} | {attributes} |")
    groups = (f"- **{name}:** {_described_attributes(group)}" for name, group in _GROUPS.items())
    return "\n".join([*rows, "", *groups, ""])


def _described_attributes(attributes: Iterable[Attribute]) -> str:
    return "; ".join(map(_described_attribute, attributes))


def _described_operand(operand: Operand) -> str:
    if isinstance(operand.type, str):
        return operand.name + f" in `{operand.type}`" * (operand.type != "dtype")
    return f"{operand.name} in {operand.type.name}" + " on the host" * operand.on_host


def _described_attribute(attribute: Attribute) -> str:
    notes = ["optional"] * attribute.optional
    if attribute.length:
        notes.append("{} to {} values".format(*attribute.length))
    if attribute.kind is str:
        notes.append(" or ".join(f"`{choice}`" for choice in attribute.choices))
    elif attribute.kind is DType:
        others = [dtype.name for dtype in attribute.dtypes if dtype not in FLOATS]
        notes.append(" or ".join(["a float type"] * (DType.fp32 in attribute.dtypes) + others))
    elif (bounds := _bounds(attribute)) and (least := bounds[0]) >= -LARGEST:
        if least == bounds[1]:
            notes.append(str(least))
        elif bounds[1] not in (LARGEST, LARGEST_FLOAT, math.inf):
            notes.append(f"from {least} to {bounds[1]}")
        elif least != 1:
            notes.append("above 0" if 0 < least < 1 else f"{least} or more")
    return f"`{attribute.name}`" + f" ({', '.join(notes)})" * bool(notes)


def generated_files() -> dict[Path, str]:
    declarations = sorted(Problem.by_op_name.values(), key=lambda declared: declared[0].name)
    page = ROOT / "docs/reference/ops.md"
    head, _, rest = page.read_text("utf-8").partition(_TABLE_BEGINS)
    tail = rest[rest.index(_TABLE_ENDS) :]
    return {
        ROOT / "csrc/core/dtype.h": dtype_header(),
        ROOT / "csrc/ort/ops/op_table.cc": op_table(declarations),
        page: f"{head}{_TABLE_BEGINS}\n{manual_table(declarations)}\n{tail}",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        if not path.exists() or path.read_text("utf-8") != text:  # A touched header builds anew.
            path.write_text(text, "utf-8")
