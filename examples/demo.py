"""ResNet-18 from end to end: optimize it, verify it, and time it. Takes the folder to work in."""

import shlex
import sys
from pathlib import Path

import onnx

from ckconv_ort import cli
from models import resnet


def ckconv(title: str, *arguments: str | Path) -> int:
    words = [str(argument) for argument in arguments]
    print(f"\n== {title}\n$ ckconv {shlex.join(words)}", flush=True)
    return cli.main(words)


def resnet18() -> onnx.ModelProto:
    print("== getting ResNet-18 with the published timm weights", flush=True)
    try:
        return resnet.build("resnet18", pretrained=True)
    except resnet.WeightsUnavailableError as error:
        print(f"{error}\nNOTE: going on with SEEDED weights, not the pretrained ones")
        return resnet.build("resnet18", pretrained=False)


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    original, optimized = folder / "resnet18.onnx", folder / "resnet18.ck.onnx"
    onnx.save(resnet18(), original)
    if status := ckconv("rewriting it", "optimize", original, "-o", optimized):
        return status
    simulated = "verifying the CK Tile kernels on a simulated MI300X (no AMD GPU is involved)"
    return max(
        ckconv("verifying it on the best device", "verify", original, optimized),
        ckconv(simulated, "verify", original, optimized, "--device", "sim"),
        ckconv("timing it on the best device, beside the stock runtime", "bench", original),
    )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")))
