"""The small ResNet that end-to-end tests run, as files."""

import onnx

import ckconv_ort as ck
from models import resnet


def write_tiny(folder, dtype=None, **options):
    """Returns the paths of the original and of its optimized form."""
    original, optimized = folder / "tiny.onnx", folder / "tiny.ck.onnx"
    onnx.save(resnet.build("tiny", pretrained=False, **options), original)
    ck.optimize(original, dtype).save(optimized)
    return original, optimized
