"""One staged view of timm and transformers image models: a stem, then blocks, then an output.

An architecture that is not listed here still works, as a single block.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from pairsight.backbones.weights import (
    Pretrained,
    Weights,
    load_transformers_model,
    quiet_transformers,
    unloadable,
)
from pairsight.core.errors import first_line
from pairsight.core.photos import Preprocessing


class ImageEncoder(Pretrained):
    """A pretrained image model. Its hidden states are (B, N, D) or (B, D, H, W)."""

    stride = 32
    """Input sides should be multiples of this."""
    class_tokens = 0
    takes_any_size = True
    takes_any_patches = False
    """Whether its features survive the loss of the backdrop's patches."""
    pools_by_attention = False
    """Whether its own feature comes from a head, and so is in no block's summary."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    def cuts_patches(self) -> bool:
        """Whether an image smaller than `stride` would leave it nothing to see."""
        return bool(self.class_tokens) or self.pools_by_attention

    def blocks(self) -> list[nn.Module]:
        """Return the stages that can be cached or tuned one by one."""
        return [self.model]

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        """Return the modules whose outputs join the residual stream."""
        return []

    def stem(self, pixels: Tensor) -> Tensor:
        """Turn normalised (B, 3, H, W) pixels into the first block's input."""
        return pixels

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        """Apply one block."""
        return block(hidden)

    def tokens(self, hidden: Tensor) -> Tensor:
        """Return any block's output as (B, N, D), after the final norm if there is one."""
        return hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden

    def pooled(self, hidden: Tensor) -> Tensor:
        """Return the model's own (B, D) feature, from the last block's output."""
        return self.tokens(hidden[:, :1])[:, 0]

    def summary(self, hidden: Tensor) -> Tensor:
        """Return the class token, if any, beside the mean of the other tokens."""
        tokens = self.tokens(hidden)
        mean = tokens[:, self.class_tokens :].mean(1)
        return torch.cat([tokens[:, 0], mean], 1) if self.class_tokens else mean

    def spread(self, hidden: Tensor) -> Tensor:
        """Return the standard deviation over the patches, which tells of texture."""
        patches = self.tokens(hidden)[:, self.class_tokens :].float()
        return ((patches - patches.mean(1, keepdim=True)).square().mean(1) + 1e-8).sqrt()


class _Timm(ImageEncoder):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.takes_any_size = not model.pretrained_cfg.get("fixed_input_size", False)

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        return block.forward_features(hidden) if block is self.model else block(hidden)

    def tokens(self, hidden: Tensor) -> Tensor:
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return hidden.flatten(1, 2)
        return super().tokens(hidden)

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.forward_head(hidden, pre_logits=True)


class _TimmResNet(_Timm):
    def blocks(self) -> list[nn.Module]:
        return [self.model.layer1, self.model.layer2, self.model.layer3, self.model.layer4]

    def stem(self, pixels: Tensor) -> Tensor:
        model = self.model
        return model.maxpool(model.act1(model.bn1(model.conv1(pixels))))


class _TimmViT(_Timm):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.stride, self.class_tokens = model.patch_embed.patch_size[0], model.num_prefix_tokens
        self.takes_any_size = True

    def blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.ls1, block.ls2] if hasattr(block, "ls1") else []

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.norm_pre(self.model._pos_embed(self.model.patch_embed(pixels)))

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.model.norm(hidden)

    def pooled(self, hidden: Tensor) -> Tensor:
        return super().pooled(self.tokens(hidden))


class _Transformers(ImageEncoder):
    """The single block returns the pooled feature as a class token in front of the others."""

    class_tokens = 1

    def __init__(self, model: Any) -> None:
        super().__init__(getattr(model, "vision_model", model))
        self.takes_any_size = not hasattr(self.model.config, "patch_size")

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        output = block(pixel_values=hidden)
        tokens = self.tokens(output.last_hidden_state)
        pooled = getattr(output, "pooler_output", None)
        pooled = tokens.mean(1) if pooled is None else pooled.flatten(1)
        return torch.cat([pooled[:, None], tokens], 1)


class _Dinov2(ImageEncoder):
    takes_any_patches = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.stride = model.config.patch_size
        self.class_tokens = 1 + getattr(model.config, "num_register_tokens", 0)

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layer)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.layer_scale1, block.layer_scale2]

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels)

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.model.layernorm(hidden)


class _ViT(_Dinov2):
    takes_any_patches = False

    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.attention, block.mlp]

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)


class _Clip(ImageEncoder):
    class_tokens = 1

    def __init__(self, model: Any) -> None:
        super().__init__(model.vision_model)
        self.projection = model.visual_projection
        self.stride = self.model.config.patch_size

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.self_attn, block.mlp]

    def stem(self, pixels: Tensor) -> Tensor:
        embedded = self.model.embeddings(pixels, interpolate_pos_encoding=True)
        return self.model.pre_layrnorm(embedded)

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        return block(hidden, None)

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.projection(self.model.post_layernorm(hidden))


class _Siglip(ImageEncoder):
    pools_by_attention = True

    def __init__(self, model: Any) -> None:
        super().__init__(getattr(model, "vision_model", model))
        self.stride = self.model.config.patch_size

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.self_attn, block.mlp]

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        return block(hidden, None)

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.model.post_layernorm(hidden)

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.head(self.tokens(hidden))


_STAGED: dict[str, type[ImageEncoder]] = {
    "clip": _Clip,
    "dinov2": _Dinov2,
    "dinov2_with_registers": _Dinov2,
    "siglip": _Siglip,
    "siglip_vision_model": _Siglip,
    "vit": _ViT,
}


def _load_timm(weights: Weights) -> tuple[ImageEncoder, Preprocessing]:
    import timm
    from timm.models import ResNet, VisionTransformer

    source = f"local-dir:{weights.folder}"
    try:
        model: Any = timm.create_model(source, pretrained=True)
        kind: type[ImageEncoder] = _TimmResNet if type(model) is ResNet else _Timm
        if type(model) is VisionTransformer:
            model = timm.create_model(source, pretrained=True, dynamic_img_size=True)
            kind = _TimmViT
    except Exception as error:  # Damaged files surface as many types.
        raise unloadable(weights, first_line(error)) from error
    model.reset_classifier(0)
    config = model.pretrained_cfg
    preprocessing = Preprocessing(
        height=config["input_size"][1],
        width=config["input_size"][2],
        fit="stretch" if config.get("crop_mode") == "squash" else "crop",
        crop_fraction=min(config.get("crop_pct") or 0.875, 1.0),
        interpolation="bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    return kind(model.eval().requires_grad_(False)), preprocessing


@quiet_transformers()
def _transformers_preprocessing(weights: Weights) -> Preprocessing:
    from transformers import AutoImageProcessor

    try:
        config = AutoImageProcessor.from_pretrained(weights.folder, trust_remote_code=False)
    except Exception as error:  # As above.
        raise unloadable(
            weights,
            "it has no usable preprocessor_config.json, which an image model needs; save its "
            f"image processor beside it: {first_line(error)}",
        ) from error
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


def load_image_encoder(weights: Weights) -> tuple[ImageEncoder, Preprocessing]:
    """Return the frozen model and the preprocessing that was published with it."""
    if "model_type" not in weights.config or "pretrained_cfg" in weights.config:
        return _load_timm(weights)
    preprocessing = _transformers_preprocessing(weights)
    model = load_transformers_model(weights)
    return _STAGED.get(model.config.model_type, _Transformers)(model), preprocessing
