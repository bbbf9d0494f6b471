"""Encoding prompts that begin alike, without repeating the common part.

In a causal tower a token's output does not depend on what follows it. So the prefix is run once,
each attribute once, and a pair costs only its object and its closing token. The prompts form a
tree, and each level attends to its own ancestors.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pairsight.backbones.text_encoders import Adapt, CausalEncoder, CausalLayer


@dataclass(frozen=True)
class Past:
    """Each layer's keys and values, as (branches, L, D), for the tokens run so far."""

    keys: list[Tensor]
    values: list[Tensor]

    @property
    def length(self) -> int:
        """The number of tokens."""
        return self.keys[0].shape[1]


def _attend(layer: CausalLayer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    new, total = query.shape[1], keys.shape[1]
    visible = torch.ones(new, total, dtype=torch.bool, device=query.device).tril(total - new)
    heads = (t.unflatten(-1, (layer.heads, -1)).transpose(1, 2) for t in (query, keys, values))
    mixed = scaled_dot_product_attention(*heads, visible)  # type: ignore[call-arg]
    return layer.attention_output(mixed.transpose(1, 2).flatten(2))


def extend(
    encoder: CausalEncoder,
    adapt: Adapt,
    vectors: Tensor,
    past: Past | None = None,
    parents: Tensor | None = None,
    keep: bool = True,
) -> tuple[Tensor, Past]:
    """Run (B, L, D) tokens, of which row i continues the branch `parents[i]` of `past`.

    Returns the last token's feature and, with `keep`, the past that further tokens need.
    """
    layers = encoder.causal_layers() or []
    start = past.length if past else 0
    hidden = vectors + encoder.positions()[start : start + vectors.shape[1]]
    extended = Past([], [])
    for depth, layer in enumerate(layers):
        query, keys, values = layer.query_key_value(layer.attention_norm(hidden))
        if past is not None and parents is not None:
            keys = torch.cat([past.keys[depth].index_select(0, parents), keys], 1)
            values = torch.cat([past.values[depth].index_select(0, parents), values], 1)
        if keep:
            extended.keys.append(keys)
            extended.values.append(values)
        if depth == len(layers) - 1:
            # Only the last token's output is read.
            hidden, query = hidden[:, -1:], query[:, -1:]
        # The MLP's adapter acts through its hook. Attention's module is bypassed, and its hook too.
        hidden = hidden + adapt(2 * depth, _attend(layer, query, keys, values))
        hidden = hidden + layer.mlp(layer.mlp_norm(hidden))
    return encoder.finish(hidden[:, -1]), extended
