"""Text models from transformers, fed with token vectors so that prompts can be learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pairsight.backbones.weights import (
    Pretrained,
    Weights,
    load_transformers_model,
    quiet_transformers,
    unloadable,
)
from pairsight.core.errors import InputError, first_line

Adapt = Callable[[int, Tensor], Tensor]
"""Applies the adapter of a numbered site."""


@dataclass(frozen=True)
class CausalLayer:
    """The parts of a pre-norm transformer layer, for a forward pass that shares prefixes."""

    attention_norm: Any
    query_key_value: Any
    """Maps (..., D) to three tensors of that shape."""
    attention_output: Any
    mlp_norm: Any
    mlp: Any
    heads: int


class TextEncoder(Pretrained):
    """Any text model. A text's feature is the mean of its tokens' outputs."""

    logit_scale: float = 1.0
    logit_bias: float = 0.0
    """Of a dual encoder, whose logit is `logit_scale` * cosine + `logit_bias`."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.tokenizer = tokenizer
        framed, bare = (
            tokenizer("a", add_special_tokens=add)["input_ids"] for add in (True, False)
        )
        first = framed.index(bare[0])
        self.opening: list[int] = framed[:first]
        self.closing: list[int] = framed[first + len(bare) :]
        self.max_tokens: int = min(getattr(model.config, "max_position_embeddings", 256), 256)

    def token_ids(self, text: str) -> list[int]:
        """Tokenise without the opening and closing tokens."""
        ids = self.tokenizer(text, add_special_tokens=False)["input_ids"]
        if not ids:
            raise InputError(f"The text model has no tokens for {text!r}. Rename that label.")
        return list(ids)

    def word_ids(self, text: str) -> list[int]:
        """Tokenise words that follow others in a prompt."""
        return self.token_ids(text)

    def embed(self, ids: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
        """Look up token vectors."""
        table = self.model.get_input_embeddings()
        return table(torch.tensor(ids, dtype=torch.long, device=table.weight.device))

    def layers(self) -> nn.ModuleList:
        """Return the model's list of layers."""
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        return next(lists)

    def adapter_sites(self) -> list[nn.Module]:
        """Return, for each layer in turn, the attention's and the MLP's output modules."""
        names = (
            ("self_attn", "mlp"),
            ("attn", "mlp"),
            ("attention.output.dense", "output.dense"),
            ("attention.out_lin", "ffn"),
            ("attention.attn.o", "output.dense"),
        )
        present = dict(self.layers()[0].named_modules())
        for sites in names:
            if all(site in present for site in sites):
                return [layer.get_submodule(site) for layer in self.layers() for site in sites]
        return []

    def causal_layers(self) -> list[CausalLayer] | None:
        """Return the layers' parts if a token sees only those before it."""
        return None

    def forward(self, vectors: Tensor) -> Tensor:
        """Encode (B, L, D) token vectors, with no padding, as (B, D)."""
        return self.model(inputs_embeds=vectors).last_hidden_state.mean(1)


class CausalEncoder(TextEncoder):
    """A text's feature is its last token's output."""

    def positions(self) -> Tensor:
        """Return the table of position vectors."""
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> Tensor:
        """Turn the last layer's output into a feature."""
        raise NotImplementedError


class StagedEncoder(TextEncoder):
    """A dual encoder's tower, whose layers can be run a few at a time."""

    def positions(self) -> Tensor:
        """Return the table of position vectors."""
        return self.model.embeddings.position_embedding.weight

    def padded_length(self, length: int) -> int:
        """Count the places that the layers work on for so many tokens. The last one is read."""
        return length

    def start(self, vectors: Tensor, least: int = 0) -> Tensor:
        """Turn (B, L, D) token vectors into the first layer's input, of at least so many places."""
        positions, length = self.positions(), self.padded_length(max(vectors.shape[1], least))
        if vectors.shape[1] > len(positions):
            raise InputError(f"A prompt can have {len(positions)} tokens. Shorten method.prefix.")
        if length > vectors.shape[1]:
            padding = self.model.get_input_embeddings().weight[self.tokenizer.pad_token_id]
            padding = padding.expand(len(vectors), length - vectors.shape[1], -1)
            vectors = torch.cat([vectors, padding], 1)
        return vectors + positions[:length]

    def run(self, hidden: Tensor, layers: slice) -> Tensor:
        """Apply some layers to every place."""
        raise NotImplementedError

    def last_layer(self, hidden: Tensor, places: Tensor, adapt: Adapt) -> Tensor:
        """Return the last layer's (B, K, D) outputs at (B, K) places."""
        return self.run(hidden, slice(-1, None)).take_along_dim(places[..., None], 1)

    def output_layer(self) -> nn.Module:
        """Return the projection into the space that the two towers share."""
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> Tensor:
        """Turn the last layer's output into a feature."""
        return self.output_layer()(self.model.final_layer_norm(hidden))


class _Clip(StagedEncoder, CausalEncoder):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model.text_model, tokenizer)
        self.projection, self.logit_scale = model.text_projection, float(model.logit_scale.exp())

    def causal_layers(self) -> list[CausalLayer]:
        def project(attention: Any, hidden: Tensor) -> tuple[Tensor, ...]:
            return attention.q_proj(hidden), attention.k_proj(hidden), attention.v_proj(hidden)

        return [
            CausalLayer(
                layer.layer_norm1,
                partial(project, layer.self_attn),
                layer.self_attn.out_proj,
                layer.layer_norm2,
                layer.mlp,
                self.model.config.num_attention_heads,
            )
            for layer in self.model.encoder.layers
        ]

    def output_layer(self) -> nn.Module:
        return self.projection

    def run(self, hidden: Tensor, layers: slice) -> Tensor:
        length = hidden.shape[1]
        mask = hidden.new_full((1, 1, length, length), -torch.inf).triu(1)
        for layer in self.layers()[layers]:
            hidden = layer(hidden, mask)
        return hidden

    def forward(self, vectors: Tensor) -> Tensor:
        return self.finish(self.run(self.start(vectors), slice(None))[:, -1])


class _Gpt2(CausalEncoder):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        # GPT-2's end-of-text token starts a new document, so a full stop closes a prompt instead.
        self.opening = [tokenizer.bos_token_id]
        self.closing = tokenizer(".", add_special_tokens=False)["input_ids"]

    def token_ids(self, text: str) -> list[int]:
        return super().token_ids(" " + text)

    def causal_layers(self) -> list[CausalLayer] | None:
        def project(attention: Any, hidden: Tensor) -> tuple[Tensor, ...]:
            return tuple(attention.c_attn(hidden).chunk(3, -1))

        config = self.model.config
        if config.scale_attn_by_inverse_layer_idx or not config.scale_attn_weights:
            return None
        return [
            CausalLayer(
                layer.ln_1,
                partial(project, layer.attn),
                layer.attn.c_proj,
                layer.ln_2,
                layer.mlp,
                config.n_head,
            )
            for layer in self.model.h
        ]

    def positions(self) -> Tensor:
        return self.model.wpe.weight

    def finish(self, hidden: Tensor) -> Tensor:
        return self.model.ln_f(hidden)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.model(inputs_embeds=vectors, use_cache=False).last_hidden_state[:, -1]


class PaddedEncoder(StagedEncoder):
    """SigLIP's tower. It reads lower case, always at full length, and padding is not masked."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model.text_model, tokenizer)
        self.logit_scale, self.logit_bias = float(model.logit_scale.exp()), float(model.logit_bias)

    def token_ids(self, text: str) -> list[int]:
        return super().token_ids(text.lower())

    def word_ids(self, text: str) -> list[int]:
        # SigLIP 2 has other tokens for a word that opens a text than for one after a space.
        return self.token_ids(f"a {text}")[len(self.token_ids("a")) :] or self.token_ids(text)

    def padded_length(self, length: int) -> int:
        return len(self.positions())

    def output_layer(self) -> nn.Module:
        return self.model.head

    def run(self, hidden: Tensor, layers: slice) -> Tensor:
        for layer in self.layers()[layers]:
            hidden = layer(hidden, None)
        return hidden

    def last_layer(self, hidden: Tensor, places: Tensor, adapt: Adapt) -> Tensor:
        """Compute the wanted places alone, as nearly all of the others are padding."""
        layer: Any = self.layers()[-1]
        attention, normed = layer.self_attn, layer.layer_norm1(hidden)
        wanted = hidden.take_along_dim(places[..., None], 1)
        query, keys, values = (
            part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for part in (
                attention.q_proj(layer.layer_norm1(wanted)),
                attention.k_proj(normed),
                attention.v_proj(normed),
            )
        )
        mixed = scaled_dot_product_attention(query, keys, values).transpose(1, 2).flatten(2)
        # Attention's module is bypassed, and with it the hook of its adapter.
        wanted = wanted + adapt(2 * len(self.layers()) - 2, attention.out_proj(mixed))
        return wanted + layer.mlp(layer.layer_norm2(wanted))


_DUAL_ENCODERS: dict[str, type[TextEncoder]] = {
    "clip": _Clip,
    "siglip": PaddedEncoder,
    "siglip2": PaddedEncoder,
}


def is_dual_encoder(weights: Weights) -> bool:
    """Whether a model has a text tower that was trained together with its image tower."""
    return weights.config.get("model_type") in _DUAL_ENCODERS


@quiet_transformers()
def load_text_encoder(weights: Weights) -> TextEncoder:
    """Return the frozen model with its tokenizer."""
    from transformers import AutoTokenizer

    model = load_transformers_model(weights)
    kinds = {**_DUAL_ENCODERS, "gpt2": _Gpt2}
    try:
        tokenizer = AutoTokenizer.from_pretrained(weights.folder, trust_remote_code=False)
        # Without its files, transformers builds a tokenizer that knows only the special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("its files are missing")
        return kinds.get(model.config.model_type, TextEncoder)(model, tokenizer)
    except Exception as error:  # A model that is not for text fails in many ways.
        cause = f"a text model needs its tokenizer saved beside it: {first_line(error)}"
        raise unloadable(weights, cause) from error
