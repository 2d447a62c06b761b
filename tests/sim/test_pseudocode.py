"""Each ALU instruction that the simulator runs gives what the pseudocode of AMD's manuals gives."""

import re
from dataclasses import replace

import pytest
from sim.oracle.bench import Bench
from sim.oracle.encodings import DISTINCT_TARGETS, plain_instructions, with_modifiers
from sim.oracle.errata import ERRATA, NOT_CHECKED
from sim.oracle.expectation import disagreement
from sim.oracle.manuals import FAMILIES, PUBLISHED, family_of, manual, manual_for, published
from sim.oracle.operands import VECTOR_REGISTERS, random_registers


def names_of(instruction):
    return [operation.name for operation in instruction.operations]


def candidates(target):
    exempt = re.compile("|".join(NOT_CHECKED))
    return [
        instruction
        for instruction in plain_instructions(target)
        if not instruction.is_matrix and not any(map(exempt.fullmatch, names_of(instruction)))
    ]


def runs(target, instructions):
    """Those that the simulator does not refuse, each with its registers before and after."""
    for kind, registers in (("SOP", 0), ("VOP", VECTOR_REGISTERS)):
        chosen = [each for each in instructions if each.encoding.startswith(kind)]
        bench = Bench(target, [each.line for each in chosen], registers)
        for instruction in chosen:
            before = random_registers(instruction, manual(family_of(target)), bench.lanes)
            if after := bench.run(instruction.line, instruction.mnemonic, before):
                yield instruction, before, after


@pytest.mark.parametrize("family", FAMILIES.values())
def test_every_instruction(family):
    """The targets of one family mostly agree, and a result that is the same is judged once."""
    judged, wrong = set(), []
    for target in [each for each in DISTINCT_TARGETS if family_of(each) == family]:
        entries, plain, ran = manual_for(target), candidates(target), set()
        for instruction, before, after in runs(target, plain + with_modifiers(target, plain)):
            ran.update(names_of(instruction))
            result = instruction.text, hash(after.scalars.tobytes() + after.vectors.tobytes())
            if result in judged:
                continue
            judged.add(result)
            if not entries.keys() >= {*names_of(instruction)}:
                wrong.append(f"{target}: {instruction.text} has no pseudocode, and no exemption")
            elif found := disagreement(instruction, entries, before, after):
                wrong.append(f"{target}: {found}")
        assert len(ran) > 500, f"the simulator refuses most of {target}'s instructions"
    assert not wrong, "\n".join(wrong)


def test_a_slightly_different_operation_is_noticed():
    changes = {
        "v_sub_f32": ("S0.f32 - S1.f32", "-(S1.f32 - S0.f32)"),
        "v_fma_f32": ("fma(S0.f32, S1.f32, S2.f32)", "S0.f32 * S1.f32 + S2.f32"),
        "v_rcp_f32": ("1.0F /", "1.0000003F /"),
        "v_cvt_pkrtz_f16_f32": ("TOWARD_ZERO", "NEAREST_EVEN"),
        "v_cmp_nge_f64": ("!(S0.f64 >= S1.f64)", "S0.f64 < S1.f64"),
        "v_addc_co_u32": ("tmp >=", "tmp >"),
        "v_lshlrev_b64": ("[5 : 0]", "[4 : 0]"),
        "s_min_i32": ("<", "<="),
    }
    entries, noticed = manual("cdna"), set()
    chosen = [each for each in candidates("gfx942") if names_of(each)[0] in changes]
    for instruction, before, after in runs("gfx942", chosen):
        (name,) = names_of(instruction)
        changed = replace(entries[name], code=entries[name].code.replace(*changes[name]))
        assert disagreement(instruction, entries, before, after) is None
        if disagreement(instruction, entries | {name: changed}, before, after):
            noticed.add(name)
    assert noticed == changes.keys()


def test_each_erratum_corrects_something():
    codes = [(name, e.code) for f in PUBLISHED for name, e in published(f).items()]
    for erratum in ERRATA:
        corrected = [(name, erratum.apply(name, code)) for name, code in codes]
        assert corrected != codes, erratum.reason
        codes = corrected
