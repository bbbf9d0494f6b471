"""One staged view of every image model: a stem, then blocks, then an output."""

from typing import Any

import torch
from torch import Tensor, nn

from pairsight.backbones.plain_blocks import PlainBlock
from pairsight.backbones.weights import Pretrained


class ImageEncoder(Pretrained):
    """A pretrained image model. Its hidden states are (B, N, D) or have four axes."""

    stride = 32
    """Input sides should be multiples of this."""
    class_tokens = 0
    takes_any_size = True
    takes_any_patches = False
    """Whether its features survive the loss of the backdrop's patches."""
    takes_merging = False
    """Whether they survive the merging of similar patches."""
    takes_int8 = False
    """Whether they are known to survive 8-bit activations. DINOv2's do not."""
    pools_by_attention = False
    """Whether its own feature comes from a head, and so is in no block's summary."""
    variant: str | None = None
    """Keeps its cached features apart from those of the same weights, handled generically."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    def cuts_patches(self) -> bool:
        """Whether an image smaller than `stride` would leave it nothing to see."""
        return bool(self.class_tokens) or self.pools_by_attention

    def blocks(self) -> list[nn.Module]:
        """Return the stages that can be cached or tuned one by one."""
        return [self.model]

    def adapter_sites(self, block: Any) -> list[nn.Module]:
        """Return the modules whose outputs join the residual stream."""
        return []

    def plain_block(self, block: Any) -> PlainBlock | None:
        """Describe a block that is of the usual kind."""
        return None

    def stem(self, pixels: Tensor) -> Tensor:
        """Turn normalised (B, 3, H, W) pixels into the first block's input."""
        return pixels

    def run(self, block: Any, hidden: Tensor) -> Tensor:
        """Apply one block."""
        return block(hidden)

    def tokens(self, hidden: Tensor) -> Tensor:
        """Return any block's output as (B, N, D), after the final norm if there is one."""
        return hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden

    def pooled(self, hidden: Tensor) -> Tensor:
        """Return the model's own (B, D) feature, from the last block's output."""
        return self.tokens(hidden[:, :1])[:, 0]

    def place_tokens(self, tokens: Tensor) -> Tensor:
        """Map `tokens`' output linearly to the space of `pooled`. Needs `pools_by_attention`."""
        raise NotImplementedError

    def summary(self, hidden: Tensor) -> Tensor:
        """Return the class token, if any, beside the mean of the other tokens."""
        tokens = self.tokens(hidden)
        mean = tokens[:, self.class_tokens :].mean(1)
        return torch.cat([tokens[:, 0], mean], 1) if self.class_tokens else mean

    def spread(self, hidden: Tensor) -> Tensor:
        """Return the standard deviation over the patches, which tells of texture."""
        patches = self.tokens(hidden)[:, self.class_tokens :].float()
        return ((patches - patches.mean(1, keepdim=True)).square().mean(1) + 1e-8).sqrt()
