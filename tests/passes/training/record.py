"""Runs under the training build of the runtime, and records in a folder what it computes."""

import pickle
import sys
from pathlib import Path

import numpy as np
from onnxruntime.training import api

import ckconv_ort
from ckconv_ort.runtime.library import launch_counts
from examples import train, train_data
from support.graphs import noise
from support.training_networks import NETWORKS, integers

# The training build has no CPU kernel for ConvTransposeGrad. It can train this equal: zeros
# between the pixels, then a convolution with the filter turned round.
WITHOUT_TRANSPOSE = f"""
    {integers(apart=[0, 8, 8, 1, 8, 1], gaps=[0] * 9 + [1, 0, 1], together=[0, 8, 16, 16])}
    {integers(backwards=[3, 2, 1, 0])}
    single = Reshape (mixed, apart)
    padded = Pad (single, gaps)
    sparse = Reshape (padded, together)
    swapped = Transpose <perm = [1, 0, 2, 3]> (up_w)
    flipped = Gather <axis = 2> (swapped, backwards)
    turned = Gather <axis = 3> (flipped, backwards)
    up = Conv <pads = [2, 2, 1, 1]> (sparse, turned, up_b)
"""


def gradients(folder, text, weights, batch):
    """One step of the untouched graph."""
    train.write_artifacts(text, weights, folder)
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    loss = api.Module(folder / "training_model.onnx", state)(*batch).copy()
    found = {name: p.grad.copy() for name, p in state.parameters if p.requires_grad}
    return {"weights": weights, "batch": batch, "loss": loss, "gradients": found}


def main(folder):
    batch = noise(5, 3, 8, 8), np.array([0, 3, 1, 1, 2])
    record = {
        name: gradients(folder / name, network.text, network.weights, batch)
        for name, network in NETWORKS.items()
    }
    weights, data = train_data.parameters(), train_data.batches()
    lines = train_data.NETWORK.splitlines()
    equal = "\n".join(WITHOUT_TRANSPOSE if "ConvTranspose" in line else line for line in lines)
    record["example"] = gradients(folder / "equal", equal, weights, data[0])
    record["untouched"] = train.train(folder / "equal/training_model.onnx", data)

    train.write_artifacts(train_data.NETWORK, weights, folder / "example")
    ckconv_ort.optimize(folder / "example/training_model.onnx").save(folder / "example/ck.onnx")
    before = launch_counts()["cpu"]
    record["rewritten"] = train.train(folder / "example/ck.onnx", data)
    record["launches"] = launch_counts()["cpu"] - before
    (folder / "record.pickle").write_bytes(pickle.dumps(record))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
