"""The fastest PyTorch recipe that we found (tuomaso/train_mnist_fast), with channels-last."""

from __future__ import annotations

import json
import sys
import time

import numpy as np
import torch
from torch import nn

BATCH_SIZE = 256


def standardised(images: np.ndarray) -> torch.Tensor:
    pixels = torch.from_numpy(images).float().div_(255).sub_(0.1307).div_(0.3081)
    return pixels.unsqueeze(1).contiguous(memory_format=torch.channels_last)


def main(npz: str, seed: int, epochs: int) -> None:
    torch.manual_seed(seed)
    mnist = np.load(npz)
    images, labels = standardised(mnist["x_train"]), torch.from_numpy(mnist["y_train"]).long()
    model = nn.Sequential(
        *(nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    ).to(memory_format=torch.channels_last)
    batches = list(zip(images.split(BATCH_SIZE), labels.split(BATCH_SIZE)))
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, total_steps=epochs * len(batches), cycle_momentum=False
    )

    start = time.perf_counter()
    for batch, answers in batches * epochs:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), answers).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start

    with torch.no_grad():
        logits = torch.cat([model(part) for part in standardised(mnist["x_test"]).split(500)])
    accuracy = float(np.mean(logits.argmax(1).numpy() == mnist["y_test"]))
    print(json.dumps({"test_accuracy": accuracy, "train_seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
