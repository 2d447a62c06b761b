"""Compares a rewritten model with the original at each optimization level of the runtime."""

import numpy as np
import onnxruntime
from onnxruntime import GraphOptimizationLevel as Level

import ckconv_ort

LEVELS = (Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_BASIC, Level.ORT_ENABLE_ALL)


def _open(model, level, device=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = level
    options.add_session_config_entry("ckconv.last_alias", "8")
    if device is None:
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    return ckconv_ort.session(model, device, options)


def same_at_every_level(model, *feeds, devices=(None, "cpu"), exclude=None):
    """None among the devices is the runtime without the library. Feeds must stay as they are."""
    result = ckconv_ort.optimize(model, exclude=exclude)
    assert any(fate.replaced for fate in result.report.convolutions)
    original = _open(model, Level.ORT_DISABLE_ALL)
    expected = [original.run(None, feed) for feed in feeds]
    for session in (_open(result.model, level, device) for level in LEVELS for device in devices):
        for feed, outputs in zip(feeds, expected, strict=True):
            fed = {name: array.copy() for name, array in feed.items()}
            for actual, wanted in zip(session.run(None, fed), outputs, strict=True):
                np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, strict=True)
            np.testing.assert_equal(fed, feed)
    return result
