"""A Triton kernel's fingerprint holds all that it reads, and nothing else."""

from dataclasses import dataclass, replace

import pytest

from ckconv_ort.kernels.targets import find_target
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.kernels.triton.kernel import TritonKernel

LAYOUT = TritonKernel(find_target("sm_90"), "moves.change_layout", (), Constants(), 4, 1)


def with_constants(**values):
    return replace(LAYOUT, constants=Constants(**values))


def test_a_new_or_unread_field_keeps_it():
    @dataclass(frozen=True)
    class Extended(Constants):
        added: int = 3

    for kernel in replace(LAYOUT, constants=Extended()), with_constants(pool_kind="max", K=7):
        assert kernel.fingerprint() == LAYOUT.fingerprint()


@pytest.mark.parametrize(
    "other",
    [
        with_constants(to_channels_last=True),  # The kernel reads it,
        with_constants(wide=True),  # a function that it reaches in another module,
        with_constants(gathers=True),  # and the compiler's options.
        replace(LAYOUT, warps=8),
        replace(LAYOUT, target=find_target("sm_80")),
    ],
)
def test_what_the_kernel_reads_changes_it(other):
    assert other.fingerprint() != LAYOUT.fingerprint()


def test_it_holds_only_the_functions_that_the_kernel_reaches():
    assert "def tile_of(" in LAYOUT.fingerprint()
    assert "def share(" not in LAYOUT.fingerprint()  # A neighbour of tile_of.
