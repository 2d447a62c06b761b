import pytest

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels import pack
from ckconv_ort.kernels.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.problem import ConvProblem, DType, Epilogue
from support.single_op import Case, check, window

WIDE = ConvProblem(DType.fp16, 64, 136, 1, window((3, 3), pads=1), Epilogue(True, 0.0))


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_known_sizes_build_only_their_variants_and_any_size_still_has_one(target):
    def variants(*rows):
        return select(WIDE, find_target(target), rows)

    small, large = variants(None)
    assert variants(1, 10**7) == variants(1, None) == [small, large]
    assert variants(10**7) == [large]
    (alone,) = variants(1)
    assert (alone.launches, alone.max_rows, large.max_rows) == (small.launches, None, None)


def test_the_stem_runs_on_ck_tile():
    stem = ConvProblem(DType.fp16, 3, 64, 1, window((7, 7), strides=2, pads=3))
    variants = select(stem, find_target("gfx942"), [None])
    assert {launch.kernel.family for v in variants for launch in v.launches} == {"ck_tile"}


def test_an_unknown_target_is_named():
    with pytest.raises(CkConvError, match="gfx803"):
        find_target("gfx803")


@pytest.mark.parametrize("dtype", [DType.fp32, DType.fp16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
def test_the_tile_for_large_batches_is_right(device, dtype, monkeypatch):
    monkeypatch.setattr(pack, "select", lambda problem, target, _: select(problem, target, [10**7]))
    problem = ConvProblem(dtype, 64, 136, 1, WIDE.window, WIDE.epilogue)
    check(Case(problem, (11, 13)), device)
