"""transformers' image models. An architecture that is not listed here runs whole."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from pairsight.backbones.image_stages import ImageEncoder
from pairsight.backbones.plain_blocks import PlainBlock, describe_block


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


class _ReadsBgr(_Transformers):
    variant = "bgr"

    def stem(self, pixels: Tensor) -> Tensor:
        return pixels.flip(1)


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

    def plain_block(self, block: Any) -> PlainBlock | None:
        scales = block.layer_scale1.lambda1, block.layer_scale2.lambda1
        return describe_block(block, self.model.config, block.attention, scales)


class _ViT(_Dinov2):
    takes_any_patches = False

    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.attention, block.mlp]

    def plain_block(self, block: Any) -> PlainBlock | None:
        return describe_block(block, self.model.config, block.attention)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, interpolate_pos_encoding=True)


class _Mae(_ViT):
    variant = "staged"

    def stem(self, pixels: Tensor) -> Tensor:
        # The model's own embedding shuffles the patches and hides most of them, as in pretraining.
        embeddings = self.model.embeddings
        patches = embeddings.patch_embeddings(pixels)
        hidden = torch.cat([embeddings.cls_token.expand(pixels.shape[0], -1, -1), patches], 1)
        return hidden + embeddings.interpolate_pos_encoding(hidden, *pixels.shape[2:])


class _Dinov3(ImageEncoder):
    """Every block rotates by the patches' places, so a hidden state keeps the grid's shape.

    It is (B, rows, columns, D). The first rows hold the class and register tokens, after zeros.
    """

    variant = "staged"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.stride = model.config.patch_size
        self.class_tokens = 1 + model.config.num_register_tokens

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.rotary_emb.eval()  # It would jitter the places anew for each block.
        return self

    def _fold(self, tokens: Tensor, columns: int) -> Tensor:
        padded = nn.functional.pad(tokens, (0, 0, -self.class_tokens % columns, 0))
        return padded.unflatten(1, (-1, columns))

    def _unfold(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(1, 2)[:, -self.class_tokens % hidden.shape[2] :]

    def blocks(self) -> list[nn.Module]:
        return list(self.model.model.layer)

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        return [block.layer_scale1, block.layer_scale2]

    def stem(self, pixels: Tensor) -> Tensor:
        return self._fold(self.model.embeddings(pixels), pixels.shape[3] // self.stride)

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        tokens, columns = self._unfold(hidden), hidden.shape[2]
        rows = (tokens.shape[1] - self.class_tokens) // columns
        shape_only = torch.empty(0, 0, rows * self.stride, columns * self.stride)
        rotations = self.model.rotary_emb(shape_only.to(hidden.device))
        return self._fold(block(tokens, position_embeddings=rotations), columns)

    def tokens(self, hidden: Tensor) -> Tensor:
        return self.model.norm(self._unfold(hidden))

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.norm(self._unfold(hidden)[:, 0])


class _ConvNext(ImageEncoder):
    variant = "staged"

    @property
    def cuts_patches(self) -> bool:
        return True

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.stages)

    def stem(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels)

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.layernorm(hidden.mean((2, 3)))


class _Dinov3ConvNext(_ConvNext):
    def blocks(self) -> list[nn.Module]:
        return list(self.model.model.stages)

    def stem(self, pixels: Tensor) -> Tensor:
        return pixels

    def pooled(self, hidden: Tensor) -> Tensor:
        return self.model.layer_norm(hidden.mean((2, 3)))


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

    def plain_block(self, block: Any) -> PlainBlock | None:
        return describe_block(block, self.model.config, block.self_attn)


def _attend_once(attention: nn.MultiheadAttention, probe: Tensor, tokens: Tensor) -> Tensor:
    """With one query, the projections move off the tokens, onto it and onto the weighted sums."""
    to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
    query_bias, _, value_bias = attention.in_proj_bias.view(3, attention.num_heads, -1)
    queries = (to_query @ probe + query_bias) / attention.head_dim**0.5
    weights = ((queries[:, None] @ to_key)[:, 0] @ tokens.transpose(1, 2)).softmax(2)
    values = torch.einsum("bhd,hed->bhe", weights @ tokens, to_value) + value_bias
    return attention.out_proj(values.flatten(1))


class _Siglip(ImageEncoder):
    pools_by_attention = takes_merging = takes_int8 = True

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

    def plain_block(self, block: Any) -> PlainBlock | None:
        return describe_block(block, self.model.config, block.self_attn)

    def pooled(self, hidden: Tensor) -> Tensor:
        head = self.model.head
        pooled = _attend_once(head.attention, head.probe[0, 0], self.tokens(hidden))
        return pooled + head.mlp(head.layernorm(pooled))

    def place_tokens(self, tokens: Tensor) -> Tensor:
        # What the head's attention would pass on if it met only one token, without its biases.
        attention = self.model.head.attention
        return tokens @ (attention.out_proj.weight @ attention.in_proj_weight.chunk(3)[2]).T


def _resampling(source: int, target: int) -> Tensor:
    """Return the (target, source) weights of linear interpolation with antialiasing."""
    scale = source / target
    distances = (torch.arange(target)[:, None] + 0.5) * scale - 0.5 - torch.arange(source)
    weights = (1 - distances.abs() / max(scale, 1)).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)


class _NaFlex(_Siglip):
    def stem(self, pixels: Tensor) -> Tensor:
        side = self.stride
        patches = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
        # The model's own embedding checks each photo's grid, which ONNX cannot express.
        embeddings = self.model.embeddings
        source = embeddings.position_embedding_size
        table = embeddings.position_embedding.weight.view(source, source, -1)
        down, across = (_resampling(source, count).to(table) for count in patches.shape[1:3])
        positions = across @ (down @ table.flatten(1)).unflatten(1, (source, -1))
        return (embeddings.patch_embedding(patches.flatten(3)) + positions).flatten(1, 2)


_STAGED: dict[str, type[ImageEncoder]] = {
    "clip": _Clip,
    "dinov2": _Dinov2,
    "dinov2_with_registers": _Dinov2,
    "siglip": _Siglip,
    "siglip_vision_model": _Siglip,
    "siglip2": _NaFlex,
    "siglip2_vision_model": _NaFlex,
    "vit": _ViT,
}
# Runs of format 1 were trained with these whole, so generic handling must leave them whole.
_STAGED_UNLESS_GENERIC: dict[str, type[ImageEncoder]] = {
    "convnext": _ConvNext,
    "convnextv2": _ConvNext,
    "dinov3_convnext": _Dinov3ConvNext,
    "dinov3_vit": _Dinov3,
    "vit_mae": _Mae,
}


def transformers_encoder(model: Any, generic: bool, bgr: bool) -> ImageEncoder:
    """Wrap a loaded model. `bgr` says that its processor reverses the channels."""
    if bgr:
        return _ReadsBgr(model)
    kinds = _STAGED if generic else _STAGED | _STAGED_UNLESS_GENERIC
    return kinds.get(model.config.model_type, _Transformers)(model)
