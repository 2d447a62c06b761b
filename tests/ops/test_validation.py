"""Python and the library read a node's attributes alike."""

import math
import random
from dataclasses import replace

import pytest
from fuzzing.nodes import seeds
from kernels.tensor_cases import EACH_OP
from onnx import helper
from runtime.nodes import model, open_on

from ckconv_ort import ops
from ckconv_ort.base.errors import CkConvError


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("gate", {"in_dtypes": (ops.DType.fp16,) * 4}, "in_dtypes and shapes for the same"),
        ("gate", {"shapes": ((2,), (3,), (1,))}, "shapes that broadcast"),
        ("concat-channels", {"axis": 4}, "an axis of its shapes"),
        ("concat-channels", {"shapes": ((1, 2, 3, 4),)}, "2 to 32 shapes"),
        ("slice", {"steps": (1,)}, "starts, ends and steps"),
        ("slice", {"steps": (1, 0, 1, 1)}, "steps other than 0"),
        ("pad", {"pads": (-1,) * 8}, "pads holds -1"),
        ("pad", {"pads": (1,) * 6}, "two pads for each axis"),
        ("shuffle", {"perm": (0, 1, 1, 2, 3)}, "names each axis once"),
        ("resize", {"scales": (1.0, 2.0, 1.0)}, "as many scales"),
        ("mean", {"axes": (0, 2)}, "neighbouring and rising axes"),
        ("mean", {"shape": (1,) * 7}, "shape is not a list of 1 to 6"),
        ("layer-norm", {"shape": (4, -1)}, "last size is fixed"),
        ("layer-norm", {"epsilon": -1.0}, "epsilon holds -1.0"),
        ("layer-norm", {"epsilon": math.nan}, "epsilon holds nan"),
        ("group-norm", {"groups": 4}, "which groups divides"),
    ],
)
def test_a_bad_attribute_is_named(name, change, reason):
    with pytest.raises(CkConvError, match=f"has a bad attribute: .*{reason}"):
        ops.decode(*ops.encode(replace(EACH_OP[name].problem, **change)))


def changed_attributes(seed, rng):
    """Each declared attribute left out, at and around its bounds, and of another length or type."""
    for attribute in ops.OPS[seed.op_type].all_attributes:
        least, most = attribute.bounds or (0, 1)
        values = [least - 1, least, 0, 1, 2, 3, 10, most, most + 1]
        if attribute.kind is float:
            values = [*map(float, values), -math.inf, math.inf, math.nan]
        values = [*attribute.choices, "other"] if attribute.choices else values
        if attribute.length:
            old = seed.attributes.get(attribute.name, [1] * attribute.length[0])
            places = [(rng.randrange(len(old)), value) for value in values]
            values = [[*old[:place], value, *old[place + 1 :]] for place, value in places]
            values += [old[1:] or None, old + old[-1:], old * 2]
        for value in *values, None:
            changed = seed.attributes | {attribute.name: value}
            yield {name: each for name, each in changed.items() if each is not None}


@pytest.fixture(scope="module")
def empty_pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    (folder / "manifest.txt").write_text("ckconv-pack 1\ntarget gfx942\n")
    return folder


def library_accepts(op_type, attributes, input_types, output_types, empty_pack):
    """An op that only GPUs run has had its attributes read when it misses its kernel."""
    types = {f"x{index}": each for index, each in enumerate(input_types)}
    if op_type == "CkQuantizedGemm":  # The type of its result is inferred only with a rank.
        types["x0"] = input_types[0], [None, None]
    outputs = {f"y{index}": each for index, each in enumerate(output_types)}
    node = helper.make_node(op_type, list(types), list(outputs), domain=ops.DOMAIN, **attributes)
    place = ("cpu",) if ops.OPS[op_type].has_cpu_kernel else ("sim:gfx942", empty_pack)
    try:
        open_on(model([node], types, outputs), *place)
    except CkConvError as error:
        return f"has no kernel for {op_type};" in str(error)
    return True


def marked(op):
    """Each of its hundreds of nodes opens a session, which on the simulator is slow."""
    is_quick = op.has_cpu_kernel or op.name in ("CkExpand", "CkQuantizedElementwise")
    return pytest.param(op.name, marks=[pytest.mark.full] * (not is_quick))


@pytest.mark.parametrize("op_type", [*map(marked, ops.OPS.values())])
def test_python_and_the_library_refuse_the_same_attributes(op_type, empty_pack):
    rng, verdicts = random.Random(op_type), set()
    for seed in rng.choices(seeds()[op_type], k=2):
        for attributes in changed_attributes(seed, rng):
            problem = ops.decode(op_type, seed.attributes)
            try:
                problem = ops.decode(op_type, attributes)
            except CkConvError:
                valid = False
            else:
                valid = True
            types = [x.type for x in problem.inputs], [y.type for y in problem.outputs]
            assert library_accepts(op_type, attributes, *types, empty_pack) == valid, attributes
            verdicts.add(valid)
    assert verdicts == {False, True}
