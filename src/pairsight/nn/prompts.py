"""Learned prompts: a prefix per branch, and one vector per name that the branches share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pairsight.nn.heads import Dropout


class LearnedPrompts(nn.Module):
    """Encodes [prefix, attribute], [prefix, object] and [prefix, attribute, object].

    `tower` is a text tower. Each branch has its own prefix, and its own adapters if asked.
    """

    def __init__(
        self,
        tower: Any,
        attributes: Sequence[str],
        objects: Sequence[str],
        branches: Sequence[str],
        prefix: str,
        adapters: bool,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.tower, self._has_adapters = tower, adapters
        self.prefixes = nn.ParameterDict({name: tower.token_vectors(prefix) for name in branches})
        self.attributes = nn.Parameter(tower.name_vectors(attributes))
        self.objects = nn.Parameter(tower.name_vectors(objects))
        self.dropout = Dropout(dropout)
        if adapters:
            tower.add_adapters(branches)

    def _encode(self, branch: str, tables: list[Tensor], rows: Tensor) -> Tensor:
        adapters = branch if self._has_adapters else None
        return self.tower.encode_prompts(
            self.prefixes[branch], list(map(self.dropout, tables)), rows, adapters
        )

    def primitives(self, branch: str) -> Tensor:
        """Encode every "attribute" or every "object"."""
        table = self.attributes if branch == "attribute" else self.objects
        return self._encode(branch, [table], torch.arange(len(table), device=table.device)[:, None])

    def pairs(self, pairs: Tensor) -> Tensor:
        """Encode a (P, 2) block of pairs."""
        return self._encode("pair", [self.attributes, self.objects], pairs)
