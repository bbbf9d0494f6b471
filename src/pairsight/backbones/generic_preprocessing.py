"""Preprocessing from the settings that most models share: size, crop, mean and deviation.

Runs of format 1 were trained with exactly this, so it must not change.
"""

from typing import Any, Literal

from pairsight.core.photos import Preprocessing


def from_timm(config: dict[str, Any]) -> Preprocessing:
    """Read a timm model's `pretrained_cfg`."""
    return Preprocessing(
        height=config["input_size"][1],
        width=config["input_size"][2],
        fit="stretch" if config.get("crop_mode") == "squash" else "crop",
        crop_fraction=min(config.get("crop_pct") or 0.875, 1.0),
        interpolation="bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def states_a_size(processor: Any) -> bool:
    """Whether the processor has an input size that `from_processor` can read."""
    return not {"shortest_edge", "height"}.isdisjoint(dict(getattr(processor, "size", None) or {}))


def from_processor(config: Any) -> Preprocessing:
    """Read an image processor of transformers."""
    if not states_a_size(config):
        raise ValueError("it states no one input size")
    size = dict(config.size)
    edge = size.get("shortest_edge")
    height, width = (edge, edge) if edge else (size["height"], size["width"])
    fraction = getattr(config, "crop_pct", None) or 1.0
    if getattr(config, "do_center_crop", False):
        crop = dict(config.crop_size)
        fraction, height, width = min(crop["height"] / height, 1.0), crop["height"], crop["width"]
    fit: Literal["crop", "stretch"] = "crop" if edge or fraction < 1 else "stretch"
    normalises = getattr(config, "do_normalize", False)
    return Preprocessing(
        height=height,
        width=width,
        fit=fit,
        crop_fraction=fraction,
        interpolation="bilinear" if int(config.resample) == 2 else "bicubic",
        mean=tuple(config.image_mean) if normalises else (0.0, 0.0, 0.0),
        std=tuple(config.image_std) if normalises else (1.0, 1.0, 1.0),
    )
