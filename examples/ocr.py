"""RapidOCR, which opens its own sessions, reads an image through rewritten models.

pip install rapidocr
python examples/ocr.py line.png [DEVICE]
"""

import sys
from unittest import mock

import onnxruntime as ort
from rapidocr import RapidOCR

import ckconv_ort as ck


def read(image: str, device: str = "auto") -> list[str]:
    def rewritten_session(
        path: str, sess_options: ort.SessionOptions, providers: object
    ) -> ort.InferenceSession:
        return ck.session(ck.optimize(path).model, device, sess_options)

    # RapidOCR opens each model when it first needs it, by the name that this module imported.
    opener = "rapidocr.inference_engine.onnxruntime.main.InferenceSession"
    with mock.patch(opener, rewritten_session):
        return list(RapidOCR(params={"Global.log_level": "error"})(image).txts or ())


if __name__ == "__main__":
    print(*read(*sys.argv[1:]), sep="\n")
