"""Which summaries of an image model's blocks make up its feature, and where each one lies."""

from collections.abc import Callable

from torch import Tensor

from pairsight.backbones.image_encoders import ImageEncoder
from pairsight.backbones.settings import BackboneSettings
from pairsight.core.errors import InputError

POOLED = "pooled"


class Pooling:
    """Names the taps that are joined, in order, into the pooled feature. Blocks count from 1."""

    def __init__(self, encoder: ImageEncoder, settings: BackboneSettings) -> None:
        if settings.spread and not (settings.pooled_blocks or settings.top_blocks):
            raise InputError(
                "backbone.spread adds to pooled blocks, and there are none. "
                "Set backbone.pooled_blocks=4, or backbone.spread=false."
            )
        self._encoder, self._spread = encoder, settings.spread
        self.depth = len(encoder.blocks())
        count = min(settings.pooled_blocks, self.depth)
        spaced = {round(self.depth * (i + 1) / count) for i in range(count)}
        self.blocks = sorted(spaced.union(range(self.depth, 0, -1)[: settings.top_blocks]))
        self.colours = f"colours{settings.colour_bins}" if settings.colour_bins else None

    def offered(self, block: int) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return, by tap, every way in which one block's output can be summarised."""
        encoder = self._encoder
        pools = {f"summary{block}": encoder.summary, f"spread{block}": encoder.spread}
        return pools | ({POOLED: encoder.pooled} if block == self.depth else {})

    def joined(self, block: int) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return those of them that are part of the feature."""
        taps = []
        if block in self.blocks:
            taps += [f"summary{block}", *[f"spread{block}"] * self._spread]
        if block == self.depth and (self._encoder.pools_by_attention or not self.blocks):
            taps.append(POOLED)
        return {tap: self.offered(block)[tap] for tap in taps}

    def own_columns(self, widths: dict[str, int], own_width: int) -> slice:
        """Find the model's own feature among joined taps of these widths."""
        # Where it is not a tap of its own, it is the class token that opens the last summary.
        place = list(widths).index(POOLED if POOLED in widths else f"summary{self.depth}")
        start = sum(list(widths.values())[:place])
        return slice(start, start + own_width)
