"""The random transforms of training images that the papers use."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision import transforms

from pairsight.core.photos import Preprocessing


def augmented(paths: Sequence[str], preprocessing: Preprocessing, kind: str) -> Tensor:
    """Return (B, H, W, 3) bytes, drawing from torch's global generator.

    "flip" mirrors. "crop" is DeCa's for fine-tuning: a random resized crop, then a flip. "csp" is
    CSP's and I2CD's: the usual resize, a flip, a random perspective and a turn of up to 5 degrees.
    """
    size = (preprocessing.height, preprocessing.width)
    steps = [
        transforms.RandomResizedCrop(size) if kind == "crop" else preprocessing.resize,
        transforms.RandomHorizontalFlip(),
    ]
    if kind == "csp":
        steps += [transforms.RandomPerspective(), transforms.RandomRotation(5)]
    transform = transforms.Compose(steps)
    return torch.from_numpy(np.stack([transform(preprocessing.open(path)) for path in paths]))
