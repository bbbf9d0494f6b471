"""The preprocessing that was published with a model, checked against the library's own.

Each function raises a ValueError with the cause if `Preprocessing` cannot follow it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from pairsight.backbones import generic_preprocessing
from pairsight.core.photos import Preprocessing

_CONVNEXT_STRETCHES_FROM = 384


def _check(ours: Preprocessing, theirs: Callable[[Image.Image], Any]) -> None:
    """Compare on colour ramps, which show any other crop, padding, channel order or scale."""
    mean, std = 255 * np.array(ours.mean), 255 * np.array(ours.std)
    # Libraries round a crop's corner differently, which moves a ramp by a pixel or so.
    tolerance = 3 + 2 * 255 / min(ours.height, ours.width)
    for down, across in ((1.2, 2.0), (0.9, 0.7)):
        sides = int(across * ours.width), int(down * ours.height)
        ramps = np.array(np.meshgrid(*(np.linspace(0, 255, side) for side in sides)))
        probe = Image.fromarray(np.dstack([*ramps, 255 - ramps.mean(0)]).astype(np.uint8))
        expected = np.asarray(theirs(probe))
        if expected.shape != (3, ours.height, ours.width):
            raise ValueError("it gives each photo a size of its own, or cuts it into pieces")
        if not np.abs(expected.transpose(1, 2, 0) * std + mean - ours(probe)).max() <= tolerance:
            raise ValueError("it pads, crops or scales photos in a way of its own")


def from_timm(config: dict[str, Any]) -> Preprocessing:
    """Read a timm model's `pretrained_cfg`."""
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(pretrained_cfg=config)
    if (channels := config["input_size"][0]) != 3:
        raise ValueError(f"it makes {channels} channel(s), not red, green and blue")
    if config["crop_mode"] == "border" or config["crop_pct"] > 1:
        raise ValueError("it pads photos with a border")
    ours = generic_preprocessing.from_timm(config)
    ours = replace(ours, interpolation=config["interpolation"])
    if ours.fit == "stretch" and ours.crop_fraction < 1:
        ours = replace(ours, fit="squash")
    _check(ours, create_transform(**config))
    return ours


def reads_bgr(processor: Any) -> bool:
    """Whether the processor ends by reversing the channels, which we leave to the encoder."""
    return bool(getattr(processor, "do_flip_channel_order", False))


def _geometry(processor: Any) -> Preprocessing:
    if not processor.do_resize:
        raise ValueError("it leaves photos at their own size")
    if patches := getattr(processor, "max_num_patches", None):
        side = math.isqrt(patches) * processor.patch_size
        return Preprocessing(side, side, "stretch", 1.0, "bilinear", (), ())
    ours, kind = generic_preprocessing.from_processor(processor), type(processor).__name__
    size = dict(processor.size)
    if kind.startswith("ConvNext") and ours.height >= _CONVNEXT_STRETCHES_FROM:
        return replace(ours, fit="stretch", crop_fraction=1.0)
    if kind.startswith("PoolFormer") and processor.do_center_crop:
        ours = replace(ours, crop_fraction=ours.crop_fraction * processor.crop_pct)
    if kind.startswith("Levit") and "shortest_edge" in size:
        ours = replace(ours, crop_fraction=ours.crop_fraction * 224 / 256)
    if "shortest_edge" not in size and ours.crop_fraction < 1:
        ours = replace(ours, fit="squash")
    return ours


def _statistics(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Fold every scaling step into one mean and deviation, for values from 0 to 1."""
    mean, std = np.zeros(3), np.ones(3)
    if processor.do_normalize:
        mean, std = mean + processor.image_mean, std * processor.image_std
    if getattr(processor, "include_top", False):  # EfficientNet divides twice.
        std = std * processor.image_std
    if processor.do_rescale and getattr(processor, "rescale_offset", False):
        mean = mean + 1
    white = round(255 * processor.rescale_factor, 9) if processor.do_rescale else 255
    return tuple((mean / white).tolist()), tuple((std / white).tolist())


def from_processor(processor: Any) -> Preprocessing:
    """Read an image processor of transformers."""

    def theirs(probe: Image.Image) -> Any:
        pixels = processor(probe, return_tensors="pt")["pixel_values"][0]
        return pixels.flip(0) if reads_bgr(processor) else pixels

    ours, (mean, std) = _geometry(processor), _statistics(processor)
    interpolation: Any = Image.Resampling(int(processor.resample)).name.lower()
    ours = replace(ours, interpolation=interpolation, mean=mean, std=std)
    # NaFlex returns patches, on a grid for each photo. We give all photos one shape.
    if not type(processor).__name__.startswith("Siglip2"):
        _check(ours, theirs)
    return ours
