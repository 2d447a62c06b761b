"""Quantized models: on a GPU beside our fp16, and on the CPU beside the stock runtime.

python -m benchmarks.quantized --device cuda resnet50 mobilenet_v2 yolov8n
python -m benchmarks.quantized --device cpu --threads 2 --form qdq --form qoperator resnet50
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import ckconv_ort as ck
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.sessions import open_stock, timing_options
from ckconv_ort.tools.bench.timing import bind, time_alternately
from models import quantized, resnet, zoo
from models.feeds import Feeds


def write(name: str, path: Path) -> None:
    if ready := zoo.ready(name):
        onnx.save(onnx.load(ready), path)
    elif name in resnet.NAMES:
        onnx.save(resnet.build(name, pretrained=False), path)
    else:
        zoo.write(name, path, seeded=name in zoo.EXPORTED)


def row(original: Path, model: Path, feeds: Feeds, given: argparse.Namespace) -> str:
    """The errors are those of the first output, against the float model's."""

    def opened(path: Path, dtype: str | None = None) -> ort.InferenceSession:
        shapes = {name: array.shape for name, array in feeds.items()}
        optimized = ck.optimize(path, dtype).model
        return ck.session(optimized, given.device, timing_options(given.threads), shapes)

    ours, stock = opened(model), open_stock(model, timing_options(given.threads))
    exact, *results = (each.run(None, feeds)[0] for each in (open_stock(original), ours, stock))
    errors = (f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.4f}" for y in results)
    if given.device == "cpu":
        runs = [partial(each.run, None, feeds) for each in (stock, ours)]
    else:
        gpu, sessions = resolve_device(given.device), (opened(original, "fp16"), ours)
        runs = [partial(each.run_with_iobinding, bind(each, feeds, gpu)) for each in sessions]
    named = dict(zip(("peer", "ours"), runs, strict=True))
    peer, own = time_alternately(named, given.seconds, turn_seconds=given.seconds / 20).values()
    return " | ".join([f"{peer:.3f}", f"{own:.3f}", f"{peer / own:.2f}", *errors])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=zoo.NAMES, metavar="model")
    parser.add_argument("--device", choices=("cuda", "hip", "cpu"), required=True)
    parser.add_argument("--form", action="append", choices=quantized.FORMS)
    parser.add_argument("--batch", type=int, help="by default 32 on a GPU, and 1 on the CPU")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    logging.disable(logging.WARNING)  # The quantizer's advice.
    ort.set_default_logger_severity(3)
    peer, batch = ("stock", 1) if given.device == "cpu" else ("our fp16", 32)
    print(f"| model | form | {peer}, ms | ours, ms | ratio | our error | stock's error |")
    for name in given.names:
        feeds = zoo.inputs(name, batch=given.batch or batch)
        with tempfile.TemporaryDirectory() as folder:
            write(name, original := Path(folder, "original.onnx"))
            for form in given.form or ["qdq_per_channel"]:
                model = Path(folder, f"{form}.onnx")
                quantized.quantize(original, model, [zoo.inputs(name, batch=2)], form)
                print(f"| {name} | {form} | {row(original, model, feeds, given)} |", flush=True)


if __name__ == "__main__":
    main()
