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

from pairsight.backbones.adapters import AdapterSets
from pairsight.backbones.backdrop import subject_patches
from pairsight.backbones.colours import colour_histogram
from pairsight.backbones.frozen_blocks import FrozenBlocks
from pairsight.backbones.image_encoders import load_image_encoder
from pairsight.backbones.patches import keep_at_random, keep_patches
from pairsight.backbones.pooling import Pooling
from pairsight.backbones.settings import BackboneSettings, Engine
from pairsight.backbones.tuning import unfreeze
from pairsight.backbones.weights import Weights
from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError

PIXELS = "pixels"
HALF_MAX = 65504.0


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
        lower_blocks: int = 0,
    ) -> None:
        """With `stops`, the tower ends below its tuned blocks, and gives their input as tokens.

        If it also gives `tokens` and none is tuned, those are the last block's, before any norm.
        """
        super().__init__()
        self.stops = stops
        self.weights, self.settings, self.gives_tokens = weights, settings, tokens
        self.encoder, published = load_image_encoder(weights, settings.handling)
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

        self.pooling = Pooling(self.encoder, settings)
        self.depth, self.summarised = self.pooling.depth, self.pooling.blocks
        shares = (k / (lower_blocks + 1) for k in range(1, lower_blocks + 1))
        self.lower_taps = [f"hidden{max(round(share * self.depth), 1)}" for share in shares]
        """The blocks whose tokens are stacked in place of the last block's."""
        self.patches = 0 if settings.patches == "auto" else settings.patches
        if self.patches and not self.encoder.takes_any_patches:
            raise InputError(
                f"{weights.name} needs all of a photo's patches. Set backbone.patches=0."
            )
        tuned = 0 if settings.tune in ("none", "auto") else settings.tuned_blocks or self.depth
        self.frozen_depth = max(self.depth - tuned, 0)
        self.frozen_blocks = FrozenBlocks(self.encoder, self.frozen_depth, settings.engine)
        self.merge(settings.merge is True)
        self.adapters: AdapterSets | None = None
        if isinstance(settings.size, tuple):
            self.resize(*settings.size)
        self._measure_widths()
        if not stops:
            self.adapters = unfreeze(self.encoder, settings, self.frozen_depth, self.hidden_width)
        elif settings.tune != "adapters" and not tokens:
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

    def merge(self, merges: bool) -> None:
        """Turn the merging of similar patches on or off."""
        if merges and not self.encoder.takes_merging:
            raise InputError(
                f"{self.weights.name} cannot merge patches, as only SigLIP does. "
                "Set backbone.merge=false."
            )
        self.frozen_blocks.merges = merges

    @property
    def engine(self) -> Engine:
        """What runs the frozen blocks, on the device where the tower is now."""
        return self.frozen_blocks.engine(self.mean.device.type)

    @property
    def kept_share(self) -> float:
        """The share of a photo's pixels that reaches the blocks."""
        area = self.preprocessing.height * self.preprocessing.width
        return min(self.patches * self.encoder.stride**2 / area, 1.0) if self.patches else 1.0

    def blank(self) -> Tensor:
        """Return a batch of one black image, for measuring shapes and costs."""
        shape = (1, self.preprocessing.height, self.preprocessing.width, 3)
        return torch.zeros(shape, dtype=torch.uint8, device=self.mean.device)

    @property
    def _frozen_summaries(self) -> list[str]:
        return [tap for k in range(1, self.frozen_depth + 1) for tap in self.pooling.joined(k)]

    @torch.no_grad()
    def _measure_widths(self) -> None:
        hidden = self._stem(self.blank())
        widths: dict[str, int] = {}
        for number, block in enumerate(self.encoder.blocks(), 1):
            hidden = self.encoder.run(block, hidden)
            widths |= {k: pool(hidden).shape[1] for k, pool in self.pooling.joined(number).items()}
        self.width: int = sum(widths.values()) + self.settings.colour_bins**3
        self.own_width: int = self.encoder.pooled(hidden).shape[1]
        self.own_columns = self.pooling.own_columns(widths, self.own_width)
        self.token_width: int = self.encoder.tokens(hidden).shape[2]
        self.hidden_width: int = hidden.shape[-1]
        self.register_buffer("feature_mean", torch.zeros(self.width))
        self.register_buffer("feature_std", torch.ones(self.width))

    def own_feature(self, pooled: Tensor) -> Tensor:
        """Recover a dual encoder's own (B, `own_width`) feature from the tower's pooled one."""
        columns = self.own_columns
        mean, spread = (v[columns].to(pooled.device) for v in (self.feature_mean, self.feature_std))
        return pooled[:, columns] * spread + mean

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
        taps = self._frozen_summaries + ([self.pooling.colours] if self.pooling.colours else [])
        if self.frozen_depth < self.depth or (self.gives_tokens and not self.lower_taps):
            taps.append(f"hidden{self.frozen_depth}")
        frozen = (f"hidden{number}" for number in range(1, self.frozen_depth + 1))
        return taps + [tap for tap in frozen if tap in self.lower_taps and tap not in taps]

    def _stem(self, pixels: Tensor) -> Tensor:
        # Permuting (B, H, W, 3) gives channels-last memory without a copy.
        hidden = self.encoder.stem(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        if 0 < self.patches < hidden.shape[1] - self.encoder.class_tokens:
            places = subject_patches(pixels, self.encoder.stride, self.patches)
            return keep_patches(hidden, self.encoder.class_tokens, places)
        return hidden

    @torch.no_grad()
    def frozen(self, pixels: Tensor, taps: list[str], plainly: bool = False) -> dict[str, Tensor]:
        """Run as many blocks as the named taps need. `plainly` keeps to PyTorch."""
        found: dict[str, Tensor] = {}
        if (colours := self.pooling.colours) and colours in taps:
            found[colours] = colour_histogram(pixels, self.settings.colour_bins)
        wanted: dict[int, dict[str, Callable[[Tensor], Tensor]]] = {}
        for number in range(1, self.depth + 1):
            pools = self.pooling.offered(number) | {f"hidden{number}": lambda hidden: hidden}
            if own := {tap: pool for tap, pool in pools.items() if tap in taps}:
                wanted[number] = own
        if wanted:
            for number, hidden in self.frozen_blocks.outputs(self._stem(pixels), wanted, plainly):
                found |= {tap: pool(hidden) for tap, pool in wanted[number].items()}
        return found

    def _as_cached(self, pixels: Tensor, plainly: bool) -> dict[str, Tensor]:
        """Compute the taps at the precision at which training read them."""
        taps = self.frozen(pixels, self.taps, plainly)
        for tap, value in taps.items():
            if tap.startswith("hidden") and self.settings.augmentation == "none":
                taps[tap] = value.float().clamp(-HALF_MAX, HALF_MAX).half()
        return taps

    def _drop_tokens(self, hidden: Tensor) -> Tensor:
        fraction = self.settings.token_fraction
        if not self.training or fraction == 1 or hidden.ndim != 3 or self.depth == 1:
            return hidden
        return keep_at_random(hidden, self.encoder.class_tokens, fraction)

    def _run_tuned(self, block: nn.Module, hidden: Tensor, halved: bool) -> Tensor:
        with (
            self.adapters.using("image") if self.adapters else nullcontext(),
            torch.autocast("cpu", torch.bfloat16) if halved else nullcontext(),
        ):
            return self.encoder.run(block, hidden)

    def forward(self, inputs: dict[str, Tensor], plainly: bool = False) -> ImageFeatures:
        """Take either `{"pixels": ...}` or every tap in `taps`. `plainly` keeps to PyTorch."""
        plainly = plainly or torch.compiler.is_compiling()
        if PIXELS in inputs and self.frozen_depth:
            inputs = self._as_cached(inputs[PIXELS], plainly)
        hidden = inputs.get(f"hidden{self.frozen_depth}")
        parts = [inputs[tap] for tap in self._frozen_summaries]
        if self.frozen_depth < self.depth:
            hidden = self._stem(inputs[PIXELS]) if hidden is None else hidden.float()
            hidden = self._drop_tokens(hidden)
            if self.stops:
                summary = hidden[:, 0] if self.encoder.class_tokens else hidden.mean(1)
                return ImageFeatures(summary.float(), hidden.float())
            tuned = self.encoder.blocks()[self.frozen_depth :]
            halved = not plainly and self.engine == "bf16"
            for number, block in enumerate(tuned, self.frozen_depth + 1):
                if self.settings.recompute and self.training:
                    hidden = checkpoint(self._run_tuned, block, hidden, halved, use_reentrant=False)
                else:
                    hidden = self._run_tuned(block, hidden, halved)
                parts += [pool(hidden) for pool in self.pooling.joined(number).values()]
                if f"hidden{number}" in self.lower_taps:
                    inputs = inputs | {f"hidden{number}": hidden}
        if colours := self.pooling.colours:
            bins = self.settings.colour_bins
            cached = colours in inputs
            parts.append(inputs[colours] if cached else colour_histogram(inputs[PIXELS], bins))
        pooled = (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).float()
        if self.settings.standardise:
            pooled = (pooled - self.feature_mean) / self.feature_std
        if self.lower_taps:
            lower = [self.encoder.tokens(inputs[tap].float()) for tap in self.lower_taps]
            return ImageFeatures(pooled, torch.stack(lower, 1).float())
        if self.gives_tokens and hidden is not None:
            tokens = hidden if self.stops else self.encoder.tokens(hidden.float())
            return ImageFeatures(pooled, tokens.float())
        return ImageFeatures(pooled)
