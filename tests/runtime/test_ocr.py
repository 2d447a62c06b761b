"""examples/ocr.py: a package that makes its own sessions."""

import json
import sys

import pytest
from PIL import Image, ImageDraw, ImageFont
from runtime import outside

from support.devices import require

LINE = "Kernels read 2048 words"
SCRIPT = """
import json, sys
import ckconv_ort as ck
from ckconv_ort.runtime.library import launch_counts
from examples import ocr

fates, optimize = [], ck.optimize
def recorded(path):
    result = optimize(path)
    fates.append([fate.replaced for fate in result.report.convolutions])
    return result
ck.optimize = recorded
print(json.dumps([ocr.read(*sys.argv[1:]), fates, launch_counts()]))
"""


@pytest.mark.parametrize(
    "device",
    ["cpu", "cuda", "hip", pytest.param("sim", marks=[pytest.mark.full, pytest.mark.by_hand])],
)
def test_rapidocr_reads_a_line(device, tmp_path):
    require(device)
    image = Image.new("RGB", (440, 64), "white")
    ImageDraw.Draw(image).text((12, 12), LINE, "black", ImageFont.load_default(34))
    image.save(tmp_path / "line.png")
    # Its wheel holds the three models.
    rapidocr = outside.with_dependencies("rapidocr==3.10.0")
    command = sys.executable, "-c", SCRIPT, tmp_path / "line.png", device
    lines, fates, counts = json.loads(outside.run(*command, PYTHONPATH=rapidocr))
    assert " ".join(lines) == LINE
    assert sorted(map(len, fates)) == [53, 57, 85]
    assert all(map(all, fates))
    ours = counts["cpu"] if device == "cpu" else counts["ck_tile"] + counts["triton"]
    assert ours >= sum(map(len, fates))
