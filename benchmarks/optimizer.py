"""What optimizing costs: ResNet-50's time, its growth with the graph, and peak memory.

Times are CPU times, which other work on the machine hardly moves. Memory is the peak resident set
of `ckconv optimize`, saving included. The exit status is 1 if a bound is missed.
"""

import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

import ckconv_ort as ck
from models import resnet

MB = 10**6
RESNET_SECONDS = 3.0
CHAIN_LENGTHS = (1000, 10000)
# Linear time keeps the time for one convolution; quadratic time would make it ten times as long.
LARGEST_GROWTH = 1.5
# A child's own peak starts from its parent's, so a small process in between does the measuring.
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Chain:
    """`layers` times a 3x3 Conv, a BatchNormalization and a Relu."""

    layers: int
    channels: int
    external: bool = False
    stored: str = "float32"
    dtype: str | None = None
    weight_norm: bool = False

    def __str__(self) -> str:
        notes = [f"{self.layers} x {self.channels} channels", self.stored]
        notes += [f"to {self.dtype}"] if self.dtype else []
        notes += ["weight norm"] if self.weight_norm else []
        return ", ".join([*notes, "external" if self.external else "embedded"])

    def write(self, path: Path) -> int:
        """Returns the bytes written, external data included."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.stored))
        x, y = (
            helper.make_tensor_value_info(name, element, ["batch", self.channels, 8, 8])
            for name in ("x0", f"x{self.layers}")
        )
        graph = helper.make_graph([], "chain", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        pattern = np.random.default_rng(0).uniform(0.5, 1, 1009).astype(self.stored)
        data_path = path.with_suffix(".data")
        with data_path.open("wb") as data:
            for layer in range(self.layers):
                nodes, shapes = self._layer(layer)
                model.graph.node.extend(nodes)
                for name, shape in shapes.items():
                    array = np.resize(pattern, shape)
                    if not self.external:
                        model.graph.initializer.append(numpy_helper.from_array(array, name))
                        continue
                    tensor = model.graph.initializer.add(name=name, data_type=element, dims=shape)
                    tensor.data_location = onnx.TensorProto.EXTERNAL
                    tensor.external_data.add(key="location", value=data_path.name)
                    tensor.external_data.add(key="offset", value=str(data.tell()))
                    tensor.external_data.add(key="length", value=str(array.nbytes))
                    array.tofile(data)
        return path.write_bytes(model.SerializeToString()) + data_path.stat().st_size

    def _layer(self, i: int) -> tuple[list[onnx.NodeProto], dict[str, tuple[int, ...]]]:
        statistics = [f"{name}{i}" for name in ("gain", "shift", "mean", "variance")]
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(statistics, (self.channels,))
        shapes[f"v{i}" if self.weight_norm else f"w{i}"] = (self.channels, self.channels, 3, 3)
        norm = [
            helper.make_node("ReduceL2", [f"v{i}"], [f"norm{i}"], axes=[1, 2, 3]),
            helper.make_node("Div", [f"v{i}", f"norm{i}"], [f"w{i}"]),
        ]
        nodes = [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], pads=[1, 1, 1, 1]),
            helper.make_node("BatchNormalization", [f"c{i}", *statistics], [f"b{i}"]),
            helper.make_node("Relu", [f"b{i}"], [f"x{i + 1}"]),
        ]
        return norm + nodes if self.weight_norm else nodes, shapes


def _channels(layers: int, itemsize: int, size: int = 800 * MB) -> int:
    return math.isqrt(size // (9 * layers * itemsize))


MEMORY_CASES = [
    *(
        Chain(layers, _channels(layers, np.dtype(stored).itemsize), external, stored, dtype)
        for external in (True, False)
        for layers in (1, 200)
        for stored, dtype in (("float32", None), ("float32", "fp16"), ("float16", None))
    ),
    Chain(1, _channels(1, 2), external=True, stored="float16", dtype="fp32"),
    Chain(200, _channels(200, 4), external=True, weight_norm=True),
    Chain(200, _channels(200, 4), weight_norm=True),
    # Here the graph takes the memory, and not the weights.
    Chain(10000, 8),
    Chain(10000, 8, external=True),
]


def peak_memory(chain: Chain, folder: Path) -> tuple[int, int, float]:
    """The model's size, the peak and its bound, in bytes. The result is `folder`/out.onnx."""
    size = chain.write(folder / "in.onnx")
    command = [sys.executable, "-m", "ckconv_ort", "optimize", "in.onnx", "-o", "out.onnx"]
    command += ["--dtype", chain.dtype] if chain.dtype else []
    peak = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], cwd=folder)
    unit = 1 if sys.platform == "darwin" else 1024
    return size, int(peak) * unit, 300 * MB + (1.5 if chain.external else 3) * size


def _seconds(source: Path, dtype: str | None = None) -> float:
    start = time.process_time()
    ck.optimize(source, dtype, strict=True).save(source.with_name("out.onnx"))
    return time.process_time() - start


def _show(case: str, figure: str, is_met: bool) -> bool:
    click.echo(f"{case:58} {figure}{'' if is_met else '  MISSED'}")
    return is_met


def _resnet(folder: Path) -> list[bool]:
    source = folder / "in.onnx"
    source.write_bytes(resnet.build("resnet50", pretrained=False).SerializeToString())
    times = {dtype: _seconds(source, dtype) for dtype in ("fp32", "fp16")}
    return [
        _show(f"resnet50 in {dtype}", f"{seconds:.2f} s", seconds < RESNET_SECONDS)
        for dtype, seconds in times.items()
    ]


def _growth(folder: Path) -> list[bool]:
    each, met = [], []
    for layers in CHAIN_LENGTHS:
        Chain(layers, 8).write(folder / "in.onnx")
        each.append(_seconds(folder / "in.onnx") / layers)
        figure = f"{each[-1] * layers:.1f} s, {each[-1] * 1e3:.2f} ms each"
        met.append(_show(f"{layers} convolutions", figure, each[-1] < LARGEST_GROWTH * each[0]))
    return met


def _memory(folder: Path) -> list[bool]:
    met = []
    for chain in MEMORY_CASES:
        size, peak, bound = peak_memory(chain, folder)
        figure = f"{size / MB:.0f} MB model, peak {peak / MB:.0f} MB of {bound / MB:.0f}"
        met.append(_show(str(chain), figure, peak < bound))
    return met


_PARTS = {"resnet": _resnet, "growth": _growth, "memory": _memory}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        met = [is_met for part in parts or _PARTS for is_met in _PARTS[part](Path(folder))]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
