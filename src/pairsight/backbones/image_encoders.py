"""Loading an image model of timm or transformers with its preprocessing, or refusing it."""

from typing import Any, Literal

import torch

from pairsight.backbones import generic_preprocessing, published_preprocessing
from pairsight.backbones.image_stages import ImageEncoder
from pairsight.backbones.model_files import is_timm
from pairsight.backbones.timm_encoders import load_timm_encoder
from pairsight.backbones.transformers_encoders import transformers_encoder
from pairsight.backbones.weights import (
    Weights,
    load_transformers_model,
    quiet_transformers,
    unloadable,
)
from pairsight.core.errors import InputError, first_line
from pairsight.core.photos import Preprocessing

__all__ = ["ImageEncoder", "load_image_encoder"]


def _refusal(weights: Weights, cause: str, or_else: str = "") -> InputError:
    family = weights.config.get("architecture") or weights.config.get("model_type")
    return InputError(
        f"{weights.name}: this {family} model cannot be a backbone, because {cause}. "
        f"Choose another, such as facebook/dinov2-small{or_else}."
    )


def _load_processor(weights: Weights) -> Any:
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(weights.folder, trust_remote_code=False)
    except Exception as error:  # Damaged files surface as many types.
        raise unloadable(
            weights,
            "it has no usable preprocessor_config.json, which an image model needs; save its "
            f"image processor beside it: {first_line(error)}",
        ) from error


def _preprocessing(weights: Weights, settings: Any, generic: bool) -> Preprocessing:
    reader = generic_preprocessing if generic else published_preprocessing
    timm = is_timm(weights.config)
    try:
        return (reader.from_timm if timm else reader.from_processor)(settings)
    except Exception as error:  # Processors of other kinds fail in many ways.
        cause = f"pairsight cannot follow its preprocessing ({first_line(error)})"
        remedy = ", or accept a plain resize and crop with --set backbone.handling=generic"
        helps = not generic and (timm or generic_preprocessing.states_a_size(settings))
        raise _refusal(weights, cause, remedy if helps else "") from error


@torch.no_grad()
def _try_out(encoder: ImageEncoder, preprocessing: Preprocessing, generic: bool) -> None:
    """Raise unless pixels alone give a feature, and the same one each time."""
    size = preprocessing.height, preprocessing.width
    if is_staged := len(encoder.blocks()) > 1:
        size = 2 * encoder.stride, 2 * encoder.stride

    def feature() -> torch.Tensor:
        hidden = encoder.stem(torch.linspace(-1, 1, 3 * size[0] * size[1]).view(1, 3, *size))
        for block in encoder.blocks():
            hidden = encoder.run(block, hidden)
        return encoder.pooled(hidden)

    first = feature()
    if not (is_staged or generic or first.allclose(feature(), atol=1e-4, equal_nan=True)):
        raise ValueError("it gives another one each time")


def _load_transformers(weights: Weights, generic: bool) -> tuple[ImageEncoder, Preprocessing]:
    processor = _load_processor(weights)
    preprocessing = _preprocessing(weights, processor, generic)
    bgr = not generic and published_preprocessing.reads_bgr(processor)
    model = load_transformers_model(weights, for_images=True)
    return transformers_encoder(model, generic, bgr), preprocessing


def load_image_encoder(
    weights: Weights, handling: Literal["published", "generic"] = "published"
) -> tuple[ImageEncoder, Preprocessing]:
    """Return the frozen model and its preprocessing. `handling` is as in `BackboneSettings`."""
    generic = handling == "generic"
    if is_timm(weights.config):
        encoder = load_timm_encoder(weights)
        preprocessing = _preprocessing(weights, encoder.model.pretrained_cfg, generic)
    else:
        with quiet_transformers():
            encoder, preprocessing = _load_transformers(weights, generic)
    try:
        _try_out(encoder, preprocessing, generic)
    except Exception as error:  # A model that needs other inputs fails in many ways.
        cause = f"a photo alone does not give it one feature ({first_line(error)})"
        raise _refusal(weights, cause) from error
    return encoder, preprocessing
