"""The usual transformer block, described so that another engine can run it."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

ACTIVATIONS = ("gelu", "gelu_pytorch_tanh", "quick_gelu")
"""By transformers' names."""


@dataclass(frozen=True)
class PlainBlock:
    """x + a * attention(norm(x)), and then x + b * mlp(norm(x))."""

    norms: tuple[nn.LayerNorm, nn.LayerNorm]
    attention: tuple[nn.Linear, nn.Linear, nn.Linear, nn.Linear]
    """Queries, keys, values and the output."""
    heads: int
    mlp: tuple[nn.Linear, nn.Linear]
    activation: str
    scales: tuple[Tensor, Tensor] | None = None
    """a and b, where they are not 1."""


def describe_block(
    block: nn.Module, config: Any, attention: Any, scales: tuple[Tensor, Tensor] | None = None
) -> PlainBlock | None:
    """Describe a block of transformers, unless its MLP is of another kind."""
    mlp: Any = block.mlp
    if not hasattr(mlp, "fc1") or config.hidden_act not in ACTIVATIONS:
        return None
    first, second = (part for part in block.children() if isinstance(part, nn.LayerNorm))
    output = attention.out_proj if hasattr(attention, "out_proj") else attention.o_proj
    projections = attention.q_proj, attention.k_proj, attention.v_proj, output
    heads, layers = config.num_attention_heads, (mlp.fc1, mlp.fc2)
    return PlainBlock((first, second), projections, heads, layers, config.hidden_act, scales)
