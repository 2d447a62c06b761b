"""Finding the sections of a manifest without parsing all of it."""

from ckconv_ort.kernels.manifest import sections_for, targets_of

MANIFEST = """ckconv-pack 2
target gfx1100
op own
 target  gfx11-generic gfx1100 gfx1102
op shared
target gfx942
not a record
"""


def test_the_targets_of_each_section():
    family = ["gfx11-generic", "gfx1100", "gfx1102"]
    assert targets_of(MANIFEST) == [["gfx1100"], family, ["gfx942"]]
    assert targets_of("ckconv-pack 1\nop first\ntarget gfx90a\n") == [["gfx90a"]]
    assert targets_of("no pack") == []


def test_a_gpu_gets_the_section_of_its_family_and_then_its_own():
    assert [[*each.ops] for each in sections_for("gfx1100", MANIFEST)] == [["shared"], ["own"]]
    assert [[*each.ops] for each in sections_for("gfx1102", MANIFEST)] == [["shared"]]
