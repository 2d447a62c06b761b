"""Talks to run_nodes.cc, and fails the test with the node in hand if that program stops."""

import math
import os
import re
import select
import struct
import subprocess

import pytest

# No tensor here passes 8 MiB, so a far larger block is a fault too.
_SANITIZERS = {
    "ASAN_OPTIONS": "max_allocation_size_mb=512:hard_rss_limit_mb=3000",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
_HANG_SECONDS = 600
_MOST_OUTPUT_ELEMENTS = 1 << 18
# Some kernels take only large problems, and so one node in eight may be large.
_MOST_PRODUCTS = [1 << 22] * 7 + [1 << 26]
_WRONG_SHAPE = re.compile(r"': (\w+) has the shape \[[\d,]*\], not \[([\d,]*)\]")


class Runner:
    def __init__(self, program, folder, vector_path="portable"):
        self._log = folder / "errors.txt"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [program, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _SANITIZERS | {"CKCONV_CPU_ISA": vector_path},
            )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self._process.kill()
        self._process.communicate()
        # Leaks are reported on exit.
        assert failure or self._process.returncode == 0, self._log.read_text()

    def run(self, node, rng, on_gpu=False):
        """The answer starts with "ran" or "refused". Shapes that follow from X's are mended."""
        products = rng.choice(_MOST_PRODUCTS)
        while wrong := _WRONG_SHAPE.search(
            answer := self._ask(_words(node, rng, on_gpu, products), node)
        ):
            named = [each for each in node.inputs if each.name == wrong[1].lower()]
            if not named or rng.random() < 0.05:
                break
            named[0].shape = [int(size) for size in wrong[2].split(",") if size]
        return answer

    def _ask(self, words, node):
        line = " ".join(map(str, words))
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], _HANG_SECONDS)[0]:
            pytest.fail(f"it hangs on {node}\n{line}")
        if not (answer := self._process.stdout.readline()):
            pytest.fail(f"it stopped on {node}\n{line}\n{self._log.read_text()[:5000]}")
        return answer.decode()


def _words(node, rng, on_gpu, products):
    yield from (node.op_type, int(on_gpu), node.dtype, _most_output_elements(node, products))
    yield len(node.attributes)
    for name, value in node.attributes.items():
        kind, numbers = _attribute(value)
        yield from (name, kind, len(numbers), *numbers)
    yield len(node.inputs)
    for each in node.inputs:
        shape = [max(size, 0) for size in each.shape]  # No tensor has a negative size.
        declared = rng.choice([shape, [], [rng.choice([size, -1]) for size in shape]])
        yield from (each.type, len(shape), *shape, rng.randrange(2), len(declared), *declared)
        yield from (len(each.values), *each.values)


def _attribute(value):
    """The runtime's number for its type, and its values as integers."""
    if isinstance(value, str):
        return 5, value.encode()
    is_list = isinstance(value, list)
    values = value if is_list else [value]
    if any(isinstance(each, float) for each in values):
        return 3 + is_list, [int.from_bytes(struct.pack(">f", each)) for each in values]
    return 1 + is_list, values


def _most_output_elements(node, products):
    """Bounds the arithmetic, which is slow in a build without optimization."""
    sums = [
        math.prod(each.shape[1:] if each.name == "w" else each.shape[:-1])
        for each in node.inputs
        if each.name == ("dy" if node.op_type == "CkConvGradWeight" else "w")
    ]
    return min(products // max([1, *sums]), _MOST_OUTPUT_ELEMENTS)
