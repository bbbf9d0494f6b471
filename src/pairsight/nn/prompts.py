"""Learned prompts, and the settings that make them cheap enough for a CPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pairsight.core.errors import InputError
from pairsight.core.settings import Settings
from pairsight.nn.heads import Dropout
from pairsight.nn.held import Held

Slot = tuple[Sequence[str], Tensor]
"""The names that can fill one place of a prompt, and their table of learned vectors."""


class TextEconomy(Settings):
    """Ways to spare a text tower's work. The defaults spare none, as in the papers."""

    prompt_layers: NonNegativeInt = 0
    """Learn prompts and adapters in only this many top layers of the text tower. 0 is all."""
    prompt_period: PositiveInt = 1
    """Update the text side once in this many batches, from their summed gradient."""


class PromptEconomy(TextEconomy):
    """The same, for a method that learns vectors for a prompt's words."""

    prompt_gain: PositiveFloat = 1.0
    """With `prompt_layers`, the words' shifts are multiplied by this, and so learn faster."""


class PromptReader:
    """Gives a text tower a prefix and some names, each with its learned vectors.

    The vectors take the place of the words. With `prompt_layers`, the lower layers read the plain
    words instead, once, and the vectors shift them below the top layers. Shifts start at zero, so
    training then starts from the tower's zero-shot prompts.
    """

    def __init__(self, tower: Any, prefix: str, economy: PromptEconomy) -> None:
        self._tower, self._prefix = tower, prefix
        self._layers, self._gain = economy.prompt_layers, economy.prompt_gain
        self._ids: dict[str, list[int]] = {}
        if self._layers:
            tower.require_stages("method.prompt_layers")
        elif self._gain != 1:
            raise InputError("method.prompt_gain needs method.prompt_layers. Set both, or neither.")

    def start_prefix(self) -> Tensor:
        """Return the prefix's (L, D) untrained vectors."""
        vectors = self._tower.token_vectors(self._prefix)
        return torch.zeros_like(vectors) if self._layers else vectors

    def start_names(self, names: Sequence[str]) -> Tensor:
        """Return one untrained vector for each name."""
        vectors = self._tower.name_vectors(names)
        return torch.zeros_like(vectors) if self._layers else vectors

    def _word_ids(self, name: str) -> list[int]:
        if name not in self._ids:
            self._ids[name] = self._tower.encoder.word_ids(name)
        return self._ids[name]

    def __call__(
        self,
        prefix: Tensor,
        slots: Sequence[Slot],
        rows: Tensor,
        adapters: str | None = None,
        tokens: int = 0,
    ) -> Tensor:
        """Encode a prompt for each of the (P, len(slots)) rows, as `TextTower.encode_prompts`."""
        tower = self._tower
        if not self._layers:
            return tower.encode_prompts(prefix, [t for _, t in slots], rows, adapters, tokens)
        opening, ids, shifts = tower.encoder.token_ids(self._prefix), [], []
        vectors = [table.unbind() for _, table in slots]
        for row in rows.tolist():
            words = [(self._word_ids(slots[k][0][i]), vectors[k][i]) for k, i in enumerate(row)]
            ids.append(opening + [token for own, _ in words for token in own])
            repeated = (shift.expand(len(own), -1) for own, shift in words)
            shifts.append(self._gain * torch.cat([prefix, *repeated]))
        return tower.encode_shifted(ids, shifts, self._layers, adapters, tokens)


class HeldPrompts(nn.Module):
    """Holds each branch's training prompts, of the given shapes, for `period` batches."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], period: int) -> None:
        super().__init__()
        held = {name: Held(shape, period) for name, shape in shapes.items() if period > 1}
        self.branches = nn.ModuleDict(held)

    def forward(self, branch: str, encode: Callable[[], Tensor]) -> Tensor:
        """Return what `encode` would. Outside a training step, it is always called."""
        if branch in self.branches and self.training and torch.is_grad_enabled():
            return self.branches[branch](encode)
        return encode()


class LearnedPrompts(nn.Module):
    """Encodes [prefix, attribute], [prefix, object] and [prefix, attribute, object].

    `tower` is a text tower. Each branch has its own prefix, and its own adapters if asked. The
    branches share one vector per name.
    """

    def __init__(
        self,
        tower: Any,
        attributes: Sequence[str],
        objects: Sequence[str],
        branches: Sequence[str],
        prefix: str,
        adapters: bool,
        economy: PromptEconomy,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.tower, self._has_adapters = tower, adapters
        self._read = read = PromptReader(tower, prefix, economy)
        self._names = {"attribute": attributes, "object": objects}
        self.prefixes = nn.ParameterDict({name: read.start_prefix() for name in branches})
        self.attributes = nn.Parameter(read.start_names(attributes))
        self.objects = nn.Parameter(read.start_names(objects))
        self.dropout = Dropout(dropout)
        if adapters:
            tower.add_adapters(branches, economy.prompt_layers)

    def _encode(self, branch: str, kinds: Sequence[str], rows: Tensor, tokens: int = 0) -> Tensor:
        tables = {"attribute": self.attributes, "object": self.objects}
        slots = [(self._names[kind], self.dropout(tables[kind])) for kind in kinds]
        adapters = branch if self._has_adapters else None
        return self._read(self.prefixes[branch], slots, rows, adapters, tokens)

    def primitives(self, branch: str) -> Tensor:
        """Encode every "attribute" or every "object"."""
        rows = torch.arange(len(self._names[branch]), device=self.attributes.device)
        return self._encode(branch, [branch], rows[:, None])

    def pairs(self, pairs: Tensor, tokens: int = 0) -> Tensor:
        """Encode a (P, 2) block of pairs, as features or as so many tokens each."""
        return self._encode("pair", ["attribute", "object"], pairs, tokens)
