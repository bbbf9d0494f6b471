"""Small networks that map one embedding space to another."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_BIAS_GAIN = 50


class Dropout(nn.Dropout):
    """`nn.Dropout`, with a faster mask on the CPU, where drawing it costs as much as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        """Zero each element with probability p, in steps of 1 / 65,536."""
        if not self.training or input.device.type != "cpu" or not 0 < self.p < 1:
            return super().forward(input)
        # One 64-bit draw serves four elements.
        bits = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        kept = draws >= min(round(self.p * 65536), 65535) - 32768
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))


class Regression(nn.Linear):
    """With centred features the bias alone must carry label frequencies, so it learns faster."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return input @ self.weight.T + _BIAS_GAIN * self.bias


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
