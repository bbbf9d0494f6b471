"""CAILA's pass over an image model: an attribute stream, an object stream, and their mixture."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pairsight.backbones.adapters import AdapterSets
from pairsight.backbones.image_tower import ImageTower
from pairsight.core.errors import InputError


class _MixedSets(AdapterSets):
    """The "pair" set averages all three sets' bottlenecks, and then their outputs."""

    def adapt(self, position: int, hidden: Tensor) -> Tensor:
        if self._active != "pair":
            return super().adapt(position, hidden)
        attribute, object_, own = (adapters[position] for adapters in self.sets.values())  # type: ignore[index]
        inner = [adapter.bottleneck(hidden) for adapter in (attribute, object_, own)]
        mixed = own.up(sum(inner) / 3) + attribute.up(inner[0]) + object_.up(inner[1])
        return hidden + mixed / 3


def tune_norms_and_output(tower: ImageTower) -> None:
    """Train the LayerNorms from the tuned blocks up, and the projection or the pooling head."""
    encoder = tower.encoder
    inside = (m for block in encoder.blocks()[tower.frozen_depth :] for m in block.modules())
    norms = (module for module in inside if isinstance(module, nn.LayerNorm))
    output = encoder.get_submodule("model.head" if encoder.pools_by_attention else "projection")
    for module in (*norms, encoder.model.post_layernorm, output):
        module.requires_grad_(True)


def tune_first_norm(tower: ImageTower) -> None:
    """Train the LayerNorm before the first block."""
    if not hasattr(tower.encoder.model, "pre_layrnorm"):
        raise InputError(
            f"{tower.weights.name} has no LayerNorm before its first block. "
            "Set method.tune_first_norm=false."
        )
    if tower.frozen_depth:
        raise InputError(
            "method.tune_first_norm cannot reach below frozen blocks. Set backbone.tuned_blocks=0."
        )
    tower.encoder.model.pre_layrnorm.requires_grad_(True)


class AdapterMixture(nn.Module):
    """Runs a tower's tuned blocks. The streams are joined half way up them."""

    def __init__(self, tower: ImageTower, reduction: int) -> None:
        super().__init__()
        encoder, first_block, width = tower.encoder, tower.frozen_depth, tower.hidden_width
        self.autocast: Callable[[], AbstractContextManager[object]] = nullcontext
        self._recompute = tower.settings.recompute
        # The image tower owns the encoder, so it is reached through functions, not registered.
        self._blocks = [partial(encoder.run, block) for block in encoder.blocks()[first_block:]]
        self._own_pooling, self._pools_by_attention = encoder.pooled, encoder.pools_by_attention
        self._joint = len(self._blocks) // 2
        per_block = [encoder.adapter_sites(block) for block in encoder.blocks()[first_block:]]
        sites = [site for sites in per_block for site in sites]
        self.adapters = _MixedSets(sites, ["attribute", "object", "pair"], width, reduction)
        unmixed: Any = self.adapters.sets["pair"]
        unmixed[: sum(map(len, per_block[: self._joint]))].requires_grad_(False)

    def _run(self, stream: str, hidden: Tensor, blocks: slice) -> Tensor:
        def step(block: Any, values: Tensor) -> Tensor:
            with self.autocast(), self.adapters.using(stream):
                return block(values).float()

        recomputes = self._recompute and self.training
        for block in self._blocks[blocks]:
            hidden = (
                checkpoint(step, block, hidden, use_reentrant=False)
                if recomputes
                else step(block, hidden)
            )
        return hidden

    def _pooled(self, hidden: Tensor) -> Tensor:
        with self.autocast():
            return self._own_pooling(hidden).float()

    def forward(
        self, for_attribute: Tensor, for_object: Tensor, primitives: bool = True
    ) -> dict[str, Tensor]:
        """Return the pair's (B, D) feature and, if asked, each stream's, from (B, N, D) inputs."""
        lower, upper = slice(self._joint), slice(self._joint, None)
        inputs = {"attribute": for_attribute, "object": for_object}
        halves = {name: self._run(name, hidden, lower) for name, hidden in inputs.items()}
        streams = halves.items() if primitives else ()
        features = {name: self._pooled(self._run(name, h, upper)) for name, h in streams}
        joined = self._run("pair", torch.cat(list(halves.values()), 1), upper)
        # A pooling head attends to both streams' patches. Class tokens are averaged.
        if not self._pools_by_attention:
            joined = (joined[:, :1] + joined[:, for_attribute.shape[1], None]) / 2
        return features | {"pair": self._pooled(joined)}
