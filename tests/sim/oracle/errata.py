"""Where the simulator is not held to the pseudocode as it is printed, and why."""

import re
from dataclasses import dataclass, replace

# Instructions that the simulator may have and that are not run.
NOT_CHECKED = {
    r"s_((get|set|swap)pc|call|rfe|rfe_restore)_b64|s_cbranch_\w+": "jumps, or gives an address",
    r"s_set_gpr_idx_\w+|[sv]_movrel\w+": "indexes registers through M0",
    r"s_(barrier|waitcnt|sleep|sendmsg|version)\w*|v_(nop|pipeflush)": "computes nothing",
    r"v_accvgpr_\w+": "moves an accumulator register, which the bench does not hold",
    r"v_(mad|mac|madmk|madak)_f32": "is only on gfx90a and Vega, and these manuals are newer",
}

# The distance allowed from the correctly rounded result: in ulps, or else absolute.
APPROXIMATE = {
    # The manuals' bound for fp32. For fp16 it is 0.51 ulp of the exact result, and for fp64 wider.
    r"v_(s_)?(rcp|rcp_iflag|rsq|sqrt|exp|log)_f\d+": (1, 0),
    # At a zero of the function, the reference itself is off by the rounding of pi.
    r"v_(sin|cos)_f\d+": (1, 1e-15),
}

# A correction sets this variable in the lanes whose result the pseudocode does not give.
UNSPECIFIED = "UNSPECIFIED"


@dataclass(frozen=True)
class Erratum:
    """In `new`, {f} is the instruction's float type, and {tiny} that type's least normal number."""

    names: str
    old: str
    new: str
    reason: str

    def apply(self, name, code):
        if not re.fullmatch(self.names, name):
            return code
        width = (re.findall(r"_f(16|32|64)", name) or ["32"])[-1]
        bias, mantissa = {"16": (15, 10), "32": (127, 23), "64": (1023, 52)}[width]
        new = self.new.format(f=f"f{width}", tiny=f"2.0 ** {1 - bias}", mantissa=mantissa)
        return re.sub(self.old, new, code)


_START, _END = r"\A", r"\Z"

ERRATA = [
    Erratum(r"v_permlanex?16_var_b32", r"wave32\.u1", "WAVE32", "The name is misprinted."),
    Erratum("v_bitop3_b..", r"\bD\.", "D0.", "The result's name is misprinted."),
    Erratum(
        r"v_cvt_\w*(fp8|bf8)\w*",
        r"VGPR\[laneId\]\[VDST\.u32\]",
        "D0",
        "This is the lane's own result, which EXEC applies to.",
    ),
    Erratum(
        r"v_cvt_\w*(fp8|bf8)\w*",
        r"VGPR\[laneId\]\[SRC0\.u32\]",
        "S0",
        "This is the lane's own source.",
    ),
    Erratum(
        "v_cvt_pk_u8_f32",
        r"S0\.f32",
        "rint(S0.f32)",
        "It names no rounding. Those who tried it on a GPU report the nearest, with ties to even.",
    ),
    Erratum("v_cvt_pk_.16_f32", r"v_cvt_(.16)_f32", r"f32_to_\1", "No instruction has this name."),
    Erratum("v_lerp_u8", r"S0\.u32\[.*?\]", r"32'U(\g<0>)", "A sum of two bytes needs nine bits."),
    Erratum(
        "v_(min|max)_f..",
        r"(S\d\.f\d+\)?) == ([-+])0\.0",
        r"\1.u64 == (\g<2>0.0).u64",
        "It tells the zeros apart with ==, which elsewhere does not.",
    ),
    Erratum(
        "[sv]_rndne_f..",
        _END,
        """; if abs(S0.{f}) <= 0.5 || abs(S0.{f}) >= 2.0 ** {mantissa} then
               D0.{f} = trunc(S0.{f})
             endif""",
        "floor(x + 0.5) loses the sign of zero, and the sum itself may round up.",
    ),
    Erratum(
        "v_fract_f..",
        _END,
        "; if D0.{f} == 1.0 then D0.u64 -= 1 endif",
        "The manuals' text keeps the result below one.",
    ),
    Erratum(
        r"v_frexp_exp_i.._f..",
        r"exponent\(S0\.f\d+\) - \d+ \+ 1",
        "frexp_exponent(S0.{f})",
        "The exponent field is wrong for zero and subnormals. The text refers to C's frexp.",
    ),
    Erratum(
        "v_ldexp_f..",
        r"(S0\.f\d+) \* .*(S1\.i\d+).*",
        r"ldexp(\1, \2)",
        "The power of two may overflow where the product does not. The text refers to C's ldexp.",
    ),
    Erratum(
        "v_(sin|cos)_f..",
        r"(S0\.f\d+) \* \d+'F\(PI \* 2\.0\)",
        r"64'F(\1 - trunc(\1)) * PI * 2.0",
        "The text promises the full range, so the angle in radians is not rounded.",
    ),
    Erratum(
        "v_ma[dc](_legacy|mk|ak)?_f16",
        r"\A.* = (\S+) \* (\S+) \+ (\w+\.f16)",
        r"""tiny = lambda(x) (x != 0.0 && abs(x) < {tiny});
            UNSPECIFIED = tiny(\1) || tiny(\2) || tiny(\3) || tiny(\1 * \2) || tiny(\1 * \2 + \3);
            \g<0>""",
        "These flush subnormals, which the pseudocode leaves out.",
    ),
    Erratum(
        r"v_mad_mix\w+",
        _END,
        """; tiny = lambda(x, least) (x != 0.0 && abs(x) < least);
            UNSPECIFIED = tiny(in[0] * in[1], 2.0 ** -126) || tiny(in[0] * in[1] + in[2], {tiny});
            for i in 0 : 2 do
              UNSPECIFIED = UNSPECIFIED || tiny(in[i], OPSEL_HI.u3[i] ? 2.0 ** -14 : 2.0 ** -126)
            endfor""",
        "These flush subnormals too, of both types.",
    ),
    Erratum(
        "v_dot2_f32_bf16",
        r"tmp = (32'F.*);\n(.*)\ntmp \+= S2\.f32;",
        r"tmp = S2.f32; tmp += \1; \2",
        "CDNA's manual adds S2 last here. It is first in RDNA's, and in every other dot product.",
    ),
    Erratum(
        r"v_permlane\w+",
        _START,
        "UNSPECIFIED = EXEC.u32 != 0xffffffff || (WAVE64 && EXEC[63 : 32] != 0xffffffff);",
        "It does not say what reading an inactive lane gives.",
    ),
    Erratum(
        "v_div_fixup_f(32|64)",
        r"exponent\(S1(\.f\d+)\) ==",
        r"exponent(S0\1) ==",
        "It is the quotient that overflows. An infinite or NaN S1 never reaches this test.",
    ),
    Erratum(
        "v_div_fmas_f..",
        r"D0\.f\d+ = 2\.0F? \*\* (\d+) \* (fma.*)",
        r"""D0.{f} = ldexp(\2, abs(S2.{f}) >= 2.0 ? 2 * \1 : -2 * \1);
            UNSPECIFIED = abs(D0.{f}) <= {tiny} || abs(\2) == INF""",
        "It must undo v_div_scale, which scales by the square of this factor, up or down. It "
        "rounds only after scaling, which the pseudocode cannot say.",
    ),
    Erratum(
        "v_div_scale_f..",
        r"VCC = 0x(\d)LL",
        r"VCC.u64[laneId] = \1; D0.{f} = S0.{f}",
        "The flag is the lane's own, and an operand that is not scaled passes through.",
    ),
    Erratum(
        "v_div_scale_f..",
        r"(S1\.f\d+|1\.0 / \S+|S2\.f\d+ / S1\.f\d+) == DENORM\.f\d+",
        r"abs(\1) < {tiny}",
        "DENORM stands for a range, that of the instruction's own type.",
    ),
    Erratum(
        "v_div_scale_f..",
        r"(&& \(abs.*\n.*\n.*\n.*ldexp\(S0\.f\d+, )",
        r"\1-",
        "A denominator whose reciprocal is subnormal would overflow if it were scaled up.",
    ),
]


def corrected(name, entry):
    code = entry.code
    for erratum in ERRATA:
        code = erratum.apply(name, code)
    return replace(entry, code=code)
