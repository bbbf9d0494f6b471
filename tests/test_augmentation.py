"""Augmentation on threads, against torchvision's transforms applied one photo at a time."""

import numpy as np
import pytest
import torch
from torchvision import transforms

from pairsight.core.photos import Preprocessing
from pairsight.data.augmentation import augmented

PREPROCESSING = Preprocessing(24, 32, "crop", 0.875, "bicubic", (0.5,) * 3, (0.5,) * 3)
FLIP = transforms.RandomHorizontalFlip()
PLAIN = {
    "flip": [PREPROCESSING.resize, FLIP],
    "crop": [transforms.RandomResizedCrop((24, 32)), FLIP],
    "csp": [
        PREPROCESSING.resize,
        FLIP,
        transforms.RandomPerspective(),
        transforms.RandomRotation(5),
    ],
}


@pytest.mark.parametrize("kind", PLAIN)
def test_threads_give_torchvisions_pixels_for_the_same_seed(toy_records, kind):
    paths = [record.path for record in toy_records[:40]]
    torch.manual_seed(3)
    plain = [transforms.Compose(PLAIN[kind])(PREPROCESSING.open(path)) for path in paths]
    torch.manual_seed(3)
    assert np.array_equal(augmented(paths, PREPROCESSING, kind).numpy(), np.stack(plain))
