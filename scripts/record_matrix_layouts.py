"""Records what AMD's matrix instruction calculator says of each MFMA and WMMA instruction.

Usage: python scripts/record_matrix_layouts.py FOLDER

FOLDER is a checkout of github.com/ROCm/amd_matrix_instruction_calculator, which needs `tabulate`.
No package registry has the calculator, so the tests cannot ask it. This script fills the input
registers with fixed random numbers, multiplies the matrices that the calculator finds in them, and
keeps a digest of the registers that it puts the result in. The simulator must give that digest.
"""

import contextlib
import functools
import hashlib
import importlib
import io
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

RECORD = Path(__file__).parents[1] / "tests/sim/oracle/matrix_layouts.json"
WAVE_SIZES = {"cdna2": 64, "cdna3": 64, "rdna3": 32, "rdna4": 32}
WAVES = 4
TYPES = {
    "fp32": np.float32,
    "xf32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "amd_fp8": ml_dtypes.float8_e4m3fnuz,
    "amd_bf8": ml_dtypes.float8_e5m2fnuz,
    "int32": np.int32,
    "int8": np.int8,
    "iu8": np.uint8,  # unless `neg` says that it is signed
}
MOST_REGISTERS = 32

Array = NDArray[Any]
Modifiers = dict[str, int]

# The calculator's options, and the matrices that each affects.
_AFFECTS = {"cbsz": "A", "abid": "A", "blgp": "B", "opsel": "CD", "neg": "ABC", "neg_hi": "ABC"}
_PLACE = re.compile(r"(-?)(\|?)v(\d+)\{(\d+)\}(?:\.\[\d+:(\d+)\])?")


def settings(group: str, blocks: int) -> list[Modifiers]:
    """The values that a group of modifiers is tried with."""
    groups: dict[str, list[Modifiers]] = {
        "plain": [{}],
        "cbsz": [
            {"cbsz": size, "abid": block}
            for size in range(1, blocks.bit_length())
            for block in range(1 << size)
        ],
        "blgp": [{"blgp": pattern} for pattern in range(1, 8)],
        "opsel": [{"opsel": 4}],
        "neg": [{"neg": low, "neg_hi": high} for low in (1, 2, 4) for high in (0, 1, 2, 4)],
        "signed": [{"neg": factors} for factors in (1, 2, 3)],
    }
    return groups[group]


def input_registers(architecture: str, matrix: str, type_: str) -> Array:
    """Elements by wave, lane and place. They are small, so every sum is exact even in bf16."""
    lanes = WAVE_SIZES[architecture]
    shape = WAVES, lanes, MOST_REGISTERS * 4 // np.dtype(TYPES[type_]).itemsize
    noise = np.frombuffer(hashlib.shake_128(matrix.encode()).digest(int(np.prod(shape))), np.uint8)
    choices = np.array([-3, -2, -1, 1, 2, 3]).astype(TYPES[type_])
    elements: Array = choices[noise % 6].reshape(shape)
    if architecture == "rdna3" and matrix != "C":  # Both halves of the wave must hold A and B.
        elements[:, 16:] = elements[:, :16]
    return elements


def digest(results: Iterable[Array]) -> str:
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:16]


@functools.cache
def _layout(architecture: str, instruction: str, matrix: str, *options: str) -> Array:
    """By block, row, column and copy: sign, whether absolute, register, lane and first bit."""
    sys.argv[1:] = ["-a", architecture, "-i", instruction, "-R", f"-{matrix}", "--csv", *options]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if importlib.import_module("matrix_calculator").parse_and_run():
            raise SystemExit(f"the calculator refused {sys.argv[1:]}")
    blocks = []
    # A table is headed by the blocks that share it, if the instruction has blocks.
    for names, table in re.findall(r"(?:Blocks? (.*)\n)?.\[.*\n((?:\d.*\n)+)", printed.getvalue()):
        places = [
            [
                [
                    (-1 if minus else 1, bool(bar), int(register), int(lane), int(bit or 0))
                    for minus, bar, register, lane, bit in _PLACE.findall(cell)
                ]
                for cell in row.split(",")[1:]
            ]
            for row in table.splitlines()
        ]
        blocks += [places] * len(names.split(","))
    return np.array(blocks)


def _types(facts: dict[str, Any]) -> list[str]:
    return [facts[key] for key in ("in_type", "in_type_src1", "out_type")]


def _result(architecture: str, name: str, facts: dict[str, Any], modifiers: Modifiers) -> Array:
    """D's registers, which start as zero."""

    def places(matrix: str, elements: Array) -> tuple[Array, Array, tuple[Any, ...]]:
        options = [
            f"--{key}={value}" for key, value in modifiers.items() if matrix in _AFFECTS[key]
        ]
        layout = _layout(architecture, name, matrix, *options)
        sign, absolute, register, lane, bit = np.moveaxis(layout, -1, 0)
        return sign, absolute, (slice(None), lane, (32 * register + bit) // (8 * elements.itemsize))

    def read(matrix: str, type_: str) -> Array:
        elements = input_registers(architecture, matrix, type_)
        if type_ == "iu8" and modifiers.get("neg", 0) >> "AB".index(matrix) & 1:
            elements = elements.view(np.int8)
        sign, absolute, index = places(matrix, elements)
        copies = elements[index].astype(np.float64)
        copies = sign * np.where(absolute, abs(copies), copies)
        if (copies != copies[..., :1]).any():
            raise SystemExit(f"{name} needs copies of {matrix} in other lanes than we give it")
        return np.asarray(copies[..., 0])

    first, second, output = _types(facts)
    registers = np.zeros_like(input_registers(architecture, "C", output))
    product = read("A", first) @ read("B", second) + read("C", output)
    registers[places("D", registers)[2]] = product[..., None]
    return registers


def _entry(architecture: str, name: str, facts: dict[str, Any]) -> dict[str, Any]:
    supported = {
        "plain": True,
        "cbsz": facts["cbsz_abid"] and facts["blocks"] > 1,
        "blgp": facts["blgp"],
        "opsel": facts["cd_opsel"],
        "neg": facts["neg"] and not facts["integer"],
        "signed": facts["neg"] and facts["integer"],
    }
    digests = {
        group: digest(
            _result(architecture, name, facts, m) for m in settings(group, facts["blocks"])
        )
        for group in supported
        if supported[group]
    }
    return {"types": _types(facts), "blocks": facts["blocks"]} | digests


def main(folder: str) -> None:
    sys.path.insert(0, folder)
    calculator = importlib.import_module("matrix_calculator")
    entries = {"calculator": calculator.VERSION} | {
        f"{architecture} {name}": _entry(architecture, name, facts)
        for architecture in WAVE_SIZES
        for name, facts in calculator.dict_insts[architecture].items()
        if facts["in_type"] in TYPES and not facts["sparse"]
    }
    lines = ",\n".join(f' "{key}": {json.dumps(entry)}' for key, entry in entries.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
