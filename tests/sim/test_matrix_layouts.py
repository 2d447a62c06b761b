"""Each matrix instruction that the simulator runs has the layout that AMD's calculator gives."""

import json

import numpy as np
import pytest
from sim.oracle.bench import EXEC, SCALARS, Bench, Registers
from sim.oracle.encodings import MATRIX_TARGETS, plain_instructions

from ckconv_ort.kernels.targets import find_target
from scripts import record_matrix_layouts as recorder
from scripts.record_matrix_layouts import MOST_REGISTERS, WAVE_SIZES, WAVES

RECORD = json.loads(recorder.RECORD.read_text())
# The calculator has no CDNA 4. It kept the instructions of CDNA 3, and added these.
ARCHITECTURES = {"gfx90a": "cdna2", "gfx9": "cdna3", "gfx11": "rdna3", "gfx12": "rdna4"}
NOT_IN_THE_CALCULATOR = {
    "gfx950": {
        *(f"v_mfma_f32_{s}_{t}" for s in ("16x16x32", "32x32x16") for t in ("f16", "bf16")),
        *(f"v_mfma_i32_{s}_i8" for s in ("16x16x64", "32x32x32")),
        *(f"v_mfma_f32_{s}_f8f6f4" for s in ("16x16x128", "32x32x64")),
    }
}
FIRST_REGISTERS = {"D0": 0, "S2": 32, "S0": 64, "S1": 80}
REGISTERS = 96


def architecture_of(target):
    return ARCHITECTURES.get(target) or ARCHITECTURES[find_target(target).generation]


def assembly(operation, modifiers):
    operands = []
    for role in ("D0", "S0", "S1", "S2"):
        first = FIRST_REGISTERS[role]
        operands.append(f"v[{first}:{first + operation.register(role).count - 1}]")
    lists = {"opsel": "op_sel", "neg": "neg_lo", "neg_hi": "neg_hi"}
    spelled = [
        f"{lists[key]}:{[value >> i & 1 for i in range(3)]}" if key in lists else f"{key}:{value}"
        for key, value in modifiers.items()
    ]
    return " ".join([operation.name, ", ".join(operands), *spelled])


def registers(architecture, types):
    a, b, c = (
        recorder.input_registers(architecture, matrix, type_).view(np.uint32)
        for matrix, type_ in zip("ABC", types, strict=True)
    )
    scalars = np.zeros((WAVES, SCALARS), np.uint32)
    scalars[:, EXEC : EXEC + WAVE_SIZES[architecture] // 32] = 0xFFFFFFFF
    return Registers(scalars, np.concatenate([0 * c, c, a[..., :16], b[..., :16]], axis=2))


def simulated_digests(target, operations):
    """By instruction and group of modifiers, for each that the record has."""
    architecture, cases = architecture_of(target), {}
    for operation in operations:
        entry = RECORD[f"{architecture} {operation.name}"]
        types = entry["types"]
        if "fp8" in find_target(target).matrix_tiles:  # CDNA 4 has OCP's in the same places.
            types = [type_.removeprefix("amd_") for type_ in types]
        for group in entry.keys() - {"types", "blocks"}:
            lines = [assembly(operation, m) for m in recorder.settings(group, entry["blocks"])]
            cases[operation.name, group] = registers(architecture, types), lines
    bench = Bench(target, [line for _, lines in cases.values() for line in lines], REGISTERS)
    digests = {}
    for (name, group), (before, lines) in cases.items():
        results = [bench.run(line, name, before) for line in lines]
        assert all(results), f"the simulator refuses {name} ({group})"
        digests[name, group] = recorder.digest(r.vectors[..., :MOST_REGISTERS] for r in results)
    return digests


def differing(target, digests):
    prefix = architecture_of(target) + " "
    return {key for key, digest in digests.items() if digest != RECORD[prefix + key[0]][key[1]]}


def matrix_instructions(target, recorded):
    prefix = architecture_of(target) + " "
    matrix = (each for each in plain_instructions(target) if each.is_matrix)
    return [each for each in matrix if (prefix + each.operations[0].name in RECORD) == recorded]


@pytest.mark.parametrize("target", MATRIX_TARGETS)
def test_every_matrix_instruction(target):
    operations = [each.operations[0] for each in matrix_instructions(target, recorded=True)]
    assert operations
    assert not differing(target, simulated_digests(target, operations))

    others = matrix_instructions(target, recorded=False)
    bench = Bench(target, [each.line for each in others], REGISTERS)
    before = registers(architecture_of(target), ["fp32"] * 3)
    running = {each.operations[0].name for each in others if bench.run(each.line, "v_", before)}
    assert running == NOT_IN_THE_CALCULATOR.get(target, set())


def test_a_transposed_product_is_noticed(monkeypatch):
    monkeypatch.setitem(FIRST_REGISTERS, "S0", 80)
    monkeypatch.setitem(FIRST_REGISTERS, "S1", 64)
    operations = [each.operations[0] for each in matrix_instructions("gfx942", recorded=True)]
    digests = simulated_digests("gfx942", operations)
    assert differing("gfx942", digests) == digests.keys()
