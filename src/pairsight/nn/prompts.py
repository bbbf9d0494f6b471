"""Learned prompts: a prefix per branch, and one vector per name that the branches share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pairsight.core.errors import InputError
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


class DeepPrompts(nn.Module):
    """Like `LearnedPrompts`, but what is learned enters below the tower's top `layers`.

    The lower layers read the names as plain text, once. The prefix and the names then get learned
    shifts, which start at zero, so that training starts from the tower's zero-shot prompts.
    """

    def __init__(
        self,
        tower: Any,
        attributes: Sequence[str],
        objects: Sequence[str],
        branches: Sequence[str],
        prefix: str,
        adapters: bool,
        layers: int,
    ) -> None:
        super().__init__()
        if not tower.takes_shifts:
            raise InputError(
                f"method.prompt_layers needs a SigLIP text tower, which {tower.weights.name} is "
                "not. Set method.prompt_layers=0."
            )
        self.tower, self._has_adapters, self._layers = tower, adapters, layers
        self._prefix = tower.encoder.token_ids(prefix)
        self._ids = {
            kind: [tower.encoder.word_ids(name) for name in names]
            for kind, names in (("attribute", attributes), ("object", objects))
        }
        start = tower.token_vectors(prefix)
        self.prefixes = nn.ParameterDict({name: torch.zeros_like(start) for name in branches})
        self.attributes = nn.Parameter(torch.zeros(len(attributes), start.shape[1]))
        self.objects = nn.Parameter(torch.zeros(len(objects), start.shape[1]))
        if adapters:
            tower.add_adapters(branches, layers)

    def _encode(self, branch: str, kinds: Sequence[str], rows: Sequence[Sequence[int]]) -> Tensor:
        tables = {"attribute": self.attributes, "object": self.objects}
        ids, shifts = [], []
        for row in rows:
            names = [(self._ids[k][i], tables[k][i]) for k, i in zip(kinds, row, strict=True)]
            ids.append(self._prefix + [token for tokens, _ in names for token in tokens])
            repeated = (shift.expand(len(tokens), -1) for tokens, shift in names)
            shifts.append(torch.cat([self.prefixes[branch], *repeated]))
        adapters = branch if self._has_adapters else None
        return self.tower.encode_shifted(ids, shifts, self._layers, adapters)

    def primitives(self, branch: str) -> Tensor:
        """Encode every "attribute" or every "object"."""
        return self._encode(branch, [branch], [[i] for i in range(len(self._ids[branch]))])

    def pairs(self, pairs: Tensor) -> Tensor:
        """Encode a (P, 2) block of pairs."""
        return self._encode("pair", ["attribute", "object"], pairs.tolist())
