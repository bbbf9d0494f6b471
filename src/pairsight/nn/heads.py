"""Small networks that map one embedding space to another."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_HALF_MASKS = 2.0 * (torch.arange(256)[:, None] >> torch.arange(8) & 1)


def _random_words(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.int64).random_(-(2**63), None)


class Dropout(nn.Dropout):
    """`nn.Dropout`, with a faster mask on the CPU, where drawing it costs as much as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        """Zero each element with probability p, in steps of 1 / 65,536."""
        if not self.training or input.device.type != "cpu" or not 0 < self.p < 1:
            return super().forward(input)
        count = input.numel()
        if self.p == 0.5:
            # One bit decides an element, so a random byte looks up eight values of the mask.
            mask = _HALF_MASKS.index_select(
                0, _random_words(count // 64 + 1).view(torch.uint8).int()
            )
            return input * mask.view(-1)[:count].view(input.shape).to(input.dtype)
        draws = _random_words(count // 4 + 1).view(torch.int16)[:count].view(input.shape)
        kept = draws >= min(round(self.p * 65536), 65535) - 32768
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))


class QuickGelu(nn.Module):
    """CLIP's activation."""

    def forward(self, input: Tensor) -> Tensor:
        return input * (1.702 * input).sigmoid()


def head(inputs: int, hidden: int, outputs: int, dropout: float = 0.5) -> nn.Sequential:
    """Return the two-layer head of most CZSL methods: linear, LayerNorm, ReLU, dropout, linear."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.LayerNorm(hidden),
        nn.ReLU(inplace=True),
        Dropout(dropout),
        nn.Linear(hidden, outputs),
    )


def mlp(*widths: int, slope: float = 0.0) -> nn.Sequential:
    """Return linear layers through `widths`, with a leaky ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.LeakyReLU(slope)]
    return nn.Sequential(*layers[:-1])
