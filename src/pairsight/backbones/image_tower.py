"""An image model cut in two: a frozen part whose outputs can be cached, and a trained part.

The frozen part's outputs are called taps: `pooled` (the model's own feature), `summary<k>`
(class token and mean patch after block k), `spread<k>` (the patches' standard deviation),
`hidden<k>` (all of block k's output) and `colours<n>` (a histogram with n bins a channel).
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pairsight.backbones.adapters import AdapterSets, ParallelAdapters
from pairsight.backbones.backdrop import subject_patches
from pairsight.backbones.colours import colour_histogram
from pairsight.backbones.image_encoders import load_image_encoder
from pairsight.backbones.settings import BackboneSettings
from pairsight.backbones.weights import Weights
from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError

PIXELS = "pixels"


class ImageTower(nn.Module):
    """Turns (B, H, W, 3) bytes, or cached taps, into features."""

    mean: Tensor
    std: Tensor
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(
        self,
        weights: Weights,
        settings: BackboneSettings,
        tokens: bool = False,
        stops: bool = False,
    ) -> None:
        """With `stops`, the tower ends below its tuned blocks, and gives their input as tokens."""
        super().__init__()
        if settings.spread and not (settings.pooled_blocks or settings.top_blocks):
            raise InputError(
                "backbone.spread adds to pooled blocks, and there are none. "
                "Set backbone.pooled_blocks=4, or backbone.spread=false."
            )
        self.stops = stops
        self.weights, self.settings, self.gives_tokens = weights, settings, tokens
        self.encoder, published = load_image_encoder(weights)
        self.encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.preprocessing = replace(
            published,
            fit=published.fit if settings.fit == "model" else settings.fit,
            crop_fraction=settings.crop_fraction or published.crop_fraction,
            interpolation=(
                published.interpolation
                if settings.interpolation == "model"
                else settings.interpolation
            ),
        )
        for name, values in (("mean", published.mean), ("std", published.std)):
            self.register_buffer(name, 255 * torch.tensor(values), persistent=False)

        self.depth = len(self.encoder.blocks())
        count = min(settings.pooled_blocks, self.depth)
        spaced = {round(self.depth * (i + 1) / count) for i in range(count)}
        self.summarised = sorted(spaced.union(range(self.depth, 0, -1)[: settings.top_blocks]))
        self.patches = 0 if settings.patches == "auto" else settings.patches
        if self.patches and not self.encoder.takes_any_patches:
            raise InputError(
                f"{weights.name} needs all of a photo's patches. Set backbone.patches=0."
            )
        tuned = 0 if settings.tune in ("none", "auto") else settings.tuned_blocks or self.depth
        self.frozen_depth = max(self.depth - tuned, 0)
        self.adapters: AdapterSets | None = None
        if isinstance(settings.size, tuple):
            self.resize(*settings.size)
        self._measure_widths()
        if not stops:
            self._unfreeze()
        elif settings.tune != "adapters":
            raise InputError(
                "This method puts adapters in the backbone. Set backbone.tune=adapters."
            )

    def resize(self, height: int, width: int) -> None:
        """Change the input size."""
        current = self.preprocessing
        if (height, width) != (current.height, current.width) and not self.encoder.takes_any_size:
            raise InputError(
                f"{self.weights.name} takes only {current.height} x {current.width} images. "
                "Set backbone.size=model."
            )
        if min(height, width) < self.encoder.stride and self.encoder.cuts_patches:
            raise InputError(
                f"backbone.size must be at least {self.encoder.stride} for {self.weights.name}."
            )
        self.preprocessing = replace(current, height=height, width=width)

    @property
    def kept_share(self) -> float:
        """The share of a photo's pixels that reaches the blocks."""
        area = self.preprocessing.height * self.preprocessing.width
        return min(self.patches * self.encoder.stride**2 / area, 1.0) if self.patches else 1.0

    def blank(self) -> Tensor:
        """Return a batch of one black image, for measuring shapes and costs."""
        shape = (1, self.preprocessing.height, self.preprocessing.width, 3)
        return torch.zeros(shape, dtype=torch.uint8, device=self.mean.device)

    def _pools(self, block: int) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return, by tap, the ways in which one block's output is summarised."""
        pools: dict[str, Callable[[Tensor], Tensor]] = {f"summary{block}": self.encoder.summary}
        if self.settings.spread:
            pools[f"spread{block}"] = self.encoder.spread
        if block == self.depth and self.encoder.pools_by_attention:
            pools["pooled"] = self.encoder.pooled
        return pools

    @property
    def _frozen_summaries(self) -> list[str]:
        return [tap for k in self.summarised if k <= self.frozen_depth for tap in self._pools(k)]

    @property
    def _colour_tap(self) -> str:
        return f"colours{self.settings.colour_bins}"

    @torch.no_grad()
    def _measure_widths(self) -> None:
        hidden = self._stem(self.blank())
        widths = []
        for number, block in enumerate(self.encoder.blocks(), 1):
            hidden = self.encoder.run(block, hidden)
            if number in self.summarised:
                widths += [pool(hidden).shape[1] for pool in self._pools(number).values()]
        self.width: int = sum(widths) or self.encoder.pooled(hidden).shape[1]
        self.width += self.settings.colour_bins**3
        self.token_width: int = self.encoder.tokens(hidden).shape[2]
        self.hidden_width: int = hidden.shape[-1]
        self.register_buffer("feature_mean", torch.zeros(self.width))
        self.register_buffer("feature_std", torch.ones(self.width))

    def _unfreeze(self) -> None:
        top = self.encoder.blocks()[self.frozen_depth :]
        if self.settings.tune == "weights":
            for module in top if self.frozen_depth else [self.encoder]:
                module.requires_grad_(True)
        elif self.settings.tune == "adapters":
            sites = [site for block in top for site in self.encoder.adapter_sites(block)]
            if not sites:
                raise InputError(
                    f"{self.weights.name} has no place for adapters, which need CLIP, SigLIP, "
                    "DINOv2 or a plain ViT. Set backbone.tune=weights or backbone.tune=none."
                )
            sizes = self.hidden_width, self.settings.adapter_reduction
            if self.settings.adapter_placement == "serial":
                self.adapters = AdapterSets(sites, ["image"], *sizes)
            else:
                norms = [
                    m for block in top for m in block.children() if isinstance(m, nn.LayerNorm)
                ]
                self.adapters = ParallelAdapters(sites, norms, *sizes)

    def train(self, mode: bool = True) -> Self:
        """Leave frozen blocks in evaluation mode, so that they equal their cached outputs."""
        super().train(mode)
        if self.settings.tune != "weights" or self.frozen_depth:
            self.encoder.eval()
            if self.settings.tune == "weights":
                for block in self.encoder.blocks()[self.frozen_depth :]:
                    block.train(mode)
        return self

    @property
    def taps(self) -> list[str]:
        """What the frozen part hands to the rest. Empty when no block is frozen."""
        if not self.frozen_depth:
            return []
        taps = self._frozen_summaries + [self._colour_tap] * bool(self.settings.colour_bins)
        if self.frozen_depth < self.depth or self.gives_tokens:
            taps.append(f"hidden{self.frozen_depth}")
        if self.frozen_depth == self.depth and not self.summarised:
            taps.append("pooled")
        return taps

    def _stem(self, pixels: Tensor) -> Tensor:
        # Permuting (B, H, W, 3) gives channels-last memory without a copy.
        hidden = self.encoder.stem(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        if 0 < self.patches < hidden.shape[1] - self.encoder.class_tokens:
            return self._keep(hidden, subject_patches(pixels, self.encoder.stride, self.patches))
        return hidden

    def _keep(self, hidden: Tensor, patches: Tensor) -> Tensor:
        first = self.encoder.class_tokens
        places = (first + patches)[..., None].expand(-1, -1, hidden.shape[2])
        return torch.cat([hidden[:, :first], hidden.gather(1, places)], 1)

    @torch.no_grad()
    def frozen(self, pixels: Tensor, taps: list[str]) -> dict[str, Tensor]:
        """Run as many blocks as the named taps need."""
        found: dict[str, Tensor] = {}
        if self._colour_tap in taps:
            found[self._colour_tap] = colour_histogram(pixels, self.settings.colour_bins)
        hidden = self._stem(pixels)
        for number, block in enumerate(self.encoder.blocks(), 1):
            if len(found) == len(taps):
                break
            hidden = self.encoder.run(block, hidden)
            found |= {tap: pool(hidden) for tap, pool in self._pools(number).items() if tap in taps}
            if f"hidden{number}" in taps:
                found[f"hidden{number}"] = hidden
            if number == self.depth and "pooled" in taps and "pooled" not in found:
                found["pooled"] = self.encoder.pooled(hidden)
        return found

    def _drop_tokens(self, hidden: Tensor) -> Tensor:
        fraction, first = self.settings.token_fraction, self.encoder.class_tokens
        if not self.training or fraction == 1 or hidden.ndim != 3 or self.depth == 1:
            return hidden
        kept = max(round((hidden.shape[1] - first) * fraction), 1)
        order = torch.rand(len(hidden), hidden.shape[1] - first, device=hidden.device).argsort(1)
        return self._keep(hidden, order[:, :kept])

    def _run_tuned(self, block: nn.Module, hidden: Tensor) -> Tensor:
        with self.adapters.using("image") if self.adapters else nullcontext():
            return self.encoder.run(block, hidden)

    def forward(self, inputs: dict[str, Tensor]) -> ImageFeatures:
        """Take either `{"pixels": ...}` or every tap in `taps`."""
        if PIXELS in inputs and self.frozen_depth:
            inputs = self.frozen(inputs[PIXELS], self.taps)
        hidden = inputs.get(f"hidden{self.frozen_depth}")
        parts = [inputs[tap] for tap in self._frozen_summaries]
        if self.frozen_depth < self.depth:
            hidden = self._stem(inputs[PIXELS]) if hidden is None else hidden.float()
            hidden = self._drop_tokens(hidden)
            if self.stops:
                return ImageFeatures(hidden[:, 0].float(), hidden.float())
            for number, block in enumerate(self.encoder.blocks(), 1):
                if number <= self.frozen_depth:
                    continue
                if self.settings.recompute and self.training:
                    hidden = checkpoint(self._run_tuned, block, hidden, use_reentrant=False)
                else:
                    hidden = self._run_tuned(block, hidden)
                if number in self.summarised:
                    parts += [pool(hidden) for pool in self._pools(number).values()]
            parts = parts or [self.encoder.pooled(hidden)]
        parts = parts or [inputs["pooled"]]
        if bins := self.settings.colour_bins:
            cached = self._colour_tap in inputs
            parts.append(
                inputs[self._colour_tap] if cached else colour_histogram(inputs[PIXELS], bins)
            )
        pooled = (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).float()
        if self.settings.standardise:
            pooled = (pooled - self.feature_mean) / self.feature_std
        if self.gives_tokens and hidden is not None:
            return ImageFeatures(pooled, self.encoder.tokens(hidden.float()).float())
        return ImageFeatures(pooled)
