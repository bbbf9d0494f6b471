"""The invertible network of Esser, Rombach and Ommer (CVPR 2020)."""

import torch
from torch import Tensor, nn

from pairsight.nn.heads import mlp


class ActNorm(nn.Module):
    """y = s * (u + b). The first finite training batch sets s and b so as to standardise itself."""

    started: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))
        # Stored as a logarithm, the scale cannot step across zero, where the inverse fails.
        self.log_scale = nn.Parameter(torch.zeros(width))
        self.register_buffer("started", torch.tensor(False))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the log-determinant."""
        if self.training and len(inputs) > 1 and not self.started and inputs.isfinite().all():
            with torch.no_grad():
                spread = inputs.std(0)
                self.shift.copy_(-inputs.mean(0))
                # A tiny batch can leave a dimension almost constant by chance.
                self.log_scale.copy_(-spread.clamp_min(0.1 * spread.mean() + 1e-6).log())
                self.started.fill_(True)
        return (inputs + self.shift) * self.log_scale.exp(), self.log_scale.sum()

    def inverse(self, outputs: Tensor) -> Tensor:
        """Undo `forward`."""
        return outputs * (-self.log_scale).exp() - self.shift


class Coupling(nn.Module):
    """Scales and shifts each half of the input in turn, by amounts that the other half decides."""

    def __init__(self, width: int, hidden: int, layers: int) -> None:
        super().__init__()
        widths = (width // 2, *[hidden] * (layers - 1), width // 2)
        self.scales = nn.ModuleList(mlp(*widths, slope=0.01) for _ in range(2))
        self.shifts = nn.ModuleList(mlp(*widths, slope=0.01) for _ in range(2))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and each row's log-determinant."""
        fixed, moved = inputs.chunk(2, 1)
        log_determinant = inputs.new_zeros(())
        for scale, shift in zip(self.scales, self.shifts, strict=True):
            log_scale = scale(fixed).tanh()
            fixed, moved = moved * log_scale.exp() + shift(fixed), fixed
            log_determinant = log_determinant + log_scale.sum(1)
        return torch.cat([moved, fixed], 1), log_determinant

    def inverse(self, outputs: Tensor) -> Tensor:
        """Undo `forward`."""
        moved, fixed = outputs.chunk(2, 1)
        for scale, shift in zip(reversed(self.scales), reversed(self.shifts), strict=True):
            fixed, moved = moved, (fixed - shift(moved)) * (-scale(moved).tanh()).exp()
        return torch.cat([fixed, moved], 1)


class Flow(nn.Module):
    """A bijection of (B, D) vectors: blocks of ActNorm, coupling and a fixed shuffle."""

    shuffles: Tensor
    unshuffles: Tensor

    def __init__(self, width: int, blocks: int, hidden: int, layers: int = 3) -> None:
        super().__init__()
        self.norms = nn.ModuleList(ActNorm(width) for _ in range(blocks))
        self.couplings = nn.ModuleList(Coupling(width, hidden, layers) for _ in range(blocks))
        self.register_buffer(
            "shuffles", torch.stack([torch.randperm(width) for _ in range(blocks)])
        )
        self.register_buffer("unshuffles", self.shuffles.argsort(1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and each row's log-determinant."""
        log_determinant = inputs.new_zeros(())
        for norm, coupling, shuffle in zip(self.norms, self.couplings, self.shuffles, strict=True):
            inputs, from_norm = norm(inputs)
            inputs, from_coupling = coupling(inputs)
            inputs = inputs[:, shuffle]
            log_determinant = log_determinant + from_norm + from_coupling
        return inputs, log_determinant

    def inverse(self, outputs: Tensor) -> Tensor:
        """Undo `forward`."""
        blocks = list(zip(self.norms, self.couplings, self.unshuffles, strict=True))
        for norm, coupling, unshuffle in reversed(blocks):
            outputs = norm.inverse(coupling.inverse(outputs[:, unshuffle]))  # type: ignore[operator]
        return outputs
