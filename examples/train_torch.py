"""The training example's network and loop in PyTorch, to compare with."""

import torch
from torch.nn import functional

from examples.train_data import FROZEN, LEARNING_RATE, Array, Batch


def train(weights: dict[str, Array], data: list[Batch]) -> list[float]:
    w = {
        name: torch.tensor(array, requires_grad=name not in FROZEN)
        for name, array in weights.items()
    }
    optimizer = torch.optim.SGD([p for p in w.values() if p.requires_grad], lr=LEARNING_RATE)
    losses = []
    for images, labels in data:
        x = functional.conv2d(torch.tensor(images), w["stem_w"], padding=1)
        x = functional.batch_norm(x, w["mean"], w["variance"], w["gain"], w["shift"], training=True)
        x = functional.max_pool2d(x.relu(), 2)
        x = functional.conv2d(x, w["depthwise_w"], w["depthwise_b"], padding=1, groups=8)
        x = functional.conv_transpose2d(x.relu(), w["up_w"], w["up_b"], stride=2, padding=1)
        scores = functional.linear(x.relu().mean((2, 3)), w["head_w"], w["head_b"])
        loss = functional.cross_entropy(scores, torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
