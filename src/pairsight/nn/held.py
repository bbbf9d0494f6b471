"""Sparing a dear computation in most training steps, when its result changes only slowly."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Held(nn.Module):
    """Holds a result for `period` backward passes, and then sends their summed gradient through.

    The parameters behind the result get no gradient in between, so the optimiser leaves them
    alone and the held value stays exact. All state is in buffers, for resuming.
    """

    value: Tensor
    gradient: Tensor
    passes: Tensor

    def __init__(self, shape: tuple[int, ...], period: int) -> None:
        super().__init__()
        self.period = period
        self.register_buffer("value", torch.zeros(shape))
        self.register_buffer("gradient", torch.zeros(shape))
        self.register_buffer("passes", torch.tensor(0))

    def _gather(self, gradient: Tensor) -> None:
        # Half precision finds its loss scale by overflowing, and those steps are skipped.
        self.gradient += gradient.where(gradient.isfinite().all(), 0)
        self.passes += 1

    def _release(self, gradient: Tensor) -> Tensor:
        total = gradient + self.gradient
        self.gradient.zero_()
        self.passes.zero_()
        return total

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        """Return what `compute` would, calling it only at the start and the end of a period."""
        if self.passes == self.period - 1:
            result = compute()
            result.register_hook(self._release)
            return result
        if self.passes == 0:
            with torch.no_grad():
                self.value.copy_(compute())
        result = self.value.clone().requires_grad_()
        result.register_hook(self._gather)
        return result
