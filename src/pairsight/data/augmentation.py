"""The random transforms of training images that the papers use."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import functional

from pairsight.core.parallel import map_ahead
from pairsight.core.photos import Preprocessing

Step = Callable[[Image], Image]


def _draw_steps(photo: Image, preprocessing: Preprocessing, kind: str) -> list[Step]:
    """Draw what torchvision's random transforms would, with their defaults and in their order."""
    height, width = preprocessing.height, preprocessing.width
    steps: list[Step] = [preprocessing.resize]
    if kind == "crop":
        box = transforms.RandomResizedCrop.get_params(photo, [0.08, 1.0], [3 / 4, 4 / 3])
        steps = [lambda image: functional.resized_crop(image, *box, [height, width])]
    if torch.rand(1) < 0.5:
        steps.append(functional.hflip)
    if kind == "csp":
        if torch.rand(1) < 0.5:
            corners = transforms.RandomPerspective.get_params(width, height, 0.5)
            steps.append(lambda image: functional.perspective(image, *corners))
        angle = transforms.RandomRotation.get_params([-5, 5])
        steps.append(partial(functional.rotate, angle=angle))
    return steps


def _transform(job: tuple[Image, list[Step]]) -> NDArray[np.uint8]:
    photo, steps = job
    for step in steps:
        photo = step(photo)
    return np.asarray(photo)


def augmented(paths: Sequence[str], preprocessing: Preprocessing, kind: str) -> Tensor:
    """Return (B, H, W, 3) bytes, drawing from torch's global generator.

    "flip" mirrors. "crop" is DeCa's for fine-tuning: a random resized crop, then a flip. "csp" is
    CSP's and I2CD's: the usual resize, a flip, a random perspective and a turn of up to 5 degrees.
    """
    # Threads decode and resample, or a GPU would wait for one core. Only this one draws.
    photos = map_ahead(preprocessing.open, paths)
    jobs = ((photo, _draw_steps(photo, preprocessing, kind)) for photo in photos)
    return torch.from_numpy(np.stack(list(map_ahead(_transform, jobs))))
