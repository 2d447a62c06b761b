"""The sizes of a launch, and how a manifest spells them."""

import pytest

from ckconv_ort.kernels.plan.sizes import BATCH, IN_PIXELS, ROWS, Size

TILES = (BATCH * IN_PIXELS).in_tiles(64)


@pytest.mark.parametrize(
    ("size", "spelled"),
    [
        ((Size(100).in_tiles(64) + 1) * 3, "9"),
        (Size(3) * ROWS.in_tiles(64), "rows/64*3"),
        ((ROWS * 128).in_tiles(64), "rows*2"),
        ((ROWS * 3).in_tiles(64), "(rows*3*/64)"),
        (ROWS * TILES, "rows*(batch*in_pixels*/64)"),
        (ROWS * (TILES + 1) * 2, "(batch*in_pixels*/64)*+1*rows*2"),
        (ROWS >= 1, "1<=rows"),
        (BATCH.equals(Size.named("x.0")), "batch=x.0"),
    ],
    ids=str,
)
def test_spelling(size, spelled):
    assert str(size) == spelled


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda: Size.named("in_pixel"), "no size 'in_pixel'"),
        (lambda: ROWS * 6 // 4, "4 may not divide"),
        (lambda: ROWS + -1, "cannot subtract"),
        (lambda: (TILES + 1) * TILES.in_tiles(2), "cannot nest"),
        (lambda: bool(ROWS <= 4), "only a run knows"),
    ],
)
def test_a_mistake_is_an_error_when_it_is_built(build, fault):
    with pytest.raises((ValueError, TypeError), match=fault):
        build()
