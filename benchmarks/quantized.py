"""Quantized models: on an NVIDIA GPU beside our fp16, and on the CPU beside the stock runtime.

python -m benchmarks.quantized --device cuda --batch 32 resnet50 mobilenet_v2 yolov8n
python -m benchmarks.quantized --device cpu --threads 2 --form qdq --form qoperator resnet50
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import ckconv_ort as ck
from ckconv_ort.runtime.sessions import open_stock, timing_options
from ckconv_ort.tools.bench.timing import time_alternately
from models import quantized, resnet, zoo
from models.feeds import Feeds

Runs = dict[str, Callable[[], object]]


def write(name: str, path: Path) -> None:
    if ready := zoo.ready(name):
        path.symlink_to(ready.absolute())
    elif name in resnet.NAMES:
        onnx.save(resnet.build(name, pretrained=False), path)
    else:
        zoo.write(name, path, seeded=name in zoo.EXPORTED)


def on_gpu(original: Path, model: Path, feeds: Feeds) -> Runs:
    """Inputs and outputs stay on the GPU."""
    import torch

    from benchmarks.gpu_cases import bound

    def run(optimized: onnx.ModelProto) -> Callable[[], object]:
        session = ck.session(optimized, "cuda", shapes={k: v.shape for k, v in feeds.items()})
        like = [torch.from_numpy(y).cuda() for y in session.run(None, feeds)]
        return bound(session, {k: torch.from_numpy(v).cuda() for k, v in feeds.items()}, like)

    return {"peer": run(ck.optimize(original, "fp16").model), "ours": run(ck.optimize(model).model)}


def on_cpu(model: Path, feeds: Feeds, threads: int) -> Runs:
    stock = open_stock(model, timing_options(threads))
    ours = ck.session(ck.optimize(model).model, "cpu", timing_options(threads))
    return {"peer": partial(stock.run, None, feeds), "ours": partial(ours.run, None, feeds)}


def distance(ours: Callable[[], object], original: Path, model: Path, feeds: Feeds) -> str:
    """From the float model's first output: ours, and the stock runtime's on the quantized model."""
    (exact, *_), (stock, *_) = (open_stock(each).run(None, feeds) for each in (original, model))
    first = ours()[0]  # type: ignore[index]
    first = first if isinstance(first, np.ndarray) else first.cpu().numpy()
    errors = (np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in (first, stock))
    return " | ".join(f"{error:.4f}" for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=zoo.NAMES, metavar="model")
    parser.add_argument("--device", choices=("cuda", "cpu"), required=True)
    parser.add_argument("--form", action="append", choices=quantized.FORMS)
    parser.add_argument("--batch", type=int, help="by default 32 on a GPU, and 1 on the CPU")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    logging.disable(logging.WARNING)  # The quantizer's advice.
    ort.set_default_logger_severity(3)
    is_gpu = given.device == "cuda"
    peer = "our fp16" if is_gpu else "stock"
    print(f"| model | form | {peer}, ms | ours, ms | ratio | our error | stock's error |")
    for name in given.names:
        feeds = zoo.inputs(name, batch=given.batch or (32 if is_gpu else 1))
        with tempfile.TemporaryDirectory() as folder:
            write(name, original := Path(folder, "original.onnx"))
            for form in given.form or ["qdq_per_channel"]:
                model = Path(folder, f"{form}.onnx")
                quantized.quantize(original, model, [zoo.inputs(name, batch=2)], form)
                runs = (
                    on_gpu(original, model, feeds)
                    if is_gpu
                    else on_cpu(model, feeds, given.threads)
                )
                errors = distance(runs["ours"], original, model, feeds)
                ms = time_alternately(runs, given.seconds, turn_seconds=given.seconds / 20)
                times = f"{ms['peer']:.3f} | {ms['ours']:.3f} | {ms['peer'] / ms['ours']:.2f}"
                print(f"| {name} | {form} | {times} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
