"""Drawn images of a surface on a shape, for the demo."""

import colorsys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsight.data.dataset import Record

Field = NDArray[np.float64]
Region = Callable[[Field, Field], NDArray[np.bool_]]


def _star(x: Field, y: Field) -> NDArray[np.bool_]:
    angle = np.abs(np.arctan2(y, x) % (2 * np.pi / 5) - np.pi / 5)
    return np.hypot(x, y) * np.cos(angle + 0.65) < 0.33


SHAPES: dict[str, Region] = {
    "circle": lambda x, y: np.hypot(x, y) < 0.9,
    "cross": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.33) & (np.maximum(abs(x), abs(y)) < 1),
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.76,
    "star": _star,
    "triangle": lambda x, y: (y > -0.55) & (np.sqrt(3) * abs(x) + y < 1.1),
}
SURFACES: dict[str, Region] = {
    "checked": lambda x, y: (np.floor(x * 3.5) + np.floor(y * 3.5)) % 2 == 0,
    "dotted": lambda x, y: np.hypot(x * 3 % 1 - 0.5, y * 3 % 1 - 0.5) < 0.25,
    "plain": lambda x, _: np.zeros_like(x, dtype=bool),
    "ringed": lambda x, y: np.hypot(x, y) * 3.5 % 1 < 0.45,
    "striped": lambda x, _: x * 3 % 1 < 0.45,
}


def draw(surface: str, shape: str, size: int, random: np.random.Generator) -> Image.Image:
    """Draw one image with a random colour, pose and background."""

    def colour(saturation: tuple[float, float], value: tuple[float, float]) -> Field:
        hsv = random.random(), random.uniform(*saturation), random.uniform(*value)
        return 255 * np.array(colorsys.hsv_to_rgb(*hsv))

    # Drawing at twice the size and shrinking smooths the edges.
    across, down = np.meshgrid(*[np.linspace(-1, 1, 2 * size)] * 2)
    centre = complex(*random.uniform(-0.15, 0.15, 2))
    pose = random.uniform(0.6, 0.8) * np.exp(2j * np.pi * random.random())
    local = (across + 1j * down - centre) / pose
    blend = (across[..., None] + 1) / 2
    pixels = blend * colour((0, 0.25), (0.8, 1)) + (1 - blend) * colour((0, 0.25), (0.8, 1))
    inside = SHAPES[shape](local.real, local.imag)
    pixels[inside] = colour((0.7, 1), (0.65, 0.9))
    pixels[inside & SURFACES[surface](local.real, local.imag)] = colour((0.3, 1), (0.05, 0.3))
    pixels += random.normal(0, 6, pixels.shape[:2])[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).reduce(2)


def draw_set(
    folder: Path,
    images_per_pair: int,
    size: int = 112,
    seed: int = 0,
    surfaces: Sequence[str] = tuple(SURFACES),
    shapes: Sequence[str] = tuple(SHAPES),
) -> list[Record]:
    """Draw every surface on every shape into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    random, records = np.random.default_rng(seed), []
    for surface in surfaces:
        for shape in shapes:
            for number in range(images_per_pair):
                path = folder.resolve() / f"{surface}-{shape}-{number:03}.png"
                draw(surface, shape, size, random).save(path)
                records.append(Record(str(path), surface, shape))
    return records
