"""Bottleneck adapters, attached by hooks so that the library's modules stay as they are."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn


class Adapter(nn.Sequential):
    """f(h) = U gelu(D h). U starts at zero, so h + f(h) starts as the identity."""

    def __init__(self, width: int, reduction: int) -> None:
        bottleneck = max(width // reduction, 1)
        up = nn.Linear(bottleneck, width)
        nn.init.zeros_(up.weight)
        nn.init.zeros_(up.bias)
        super().__init__(nn.Linear(width, bottleneck), nn.GELU(), up)

    def randomise(self, activation: nn.Module) -> None:
        """Start as CAILA's do: with PyTorch's usual U, no biases and the given activation."""
        down, _, up = self
        assert isinstance(down, nn.Linear)
        assert isinstance(up, nn.Linear)
        up.reset_parameters()
        nn.init.zeros_(down.bias)
        nn.init.zeros_(up.bias)
        self[1] = activation

    def bottleneck(self, hidden: Tensor) -> Tensor:
        """Return gelu(D h)."""
        return self[1](self[0](hidden))

    def up(self, inner: Tensor) -> Tensor:
        """Apply U."""
        return self[2](inner)


class AdapterSets(nn.Module):
    """Named sets of adapters, each with one adapter after every site. One set acts at a time."""

    def __init__(
        self, sites: Sequence[nn.Module], names: Sequence[str], width: int, reduction: int
    ) -> None:
        super().__init__()
        self.sets = nn.ModuleDict(
            {name: nn.ModuleList(Adapter(width, reduction) for _ in sites) for name in names}
        )
        # Threads share a model, so each has its own active set.
        self._local = threading.local()
        for position, site in enumerate(sites):
            site.register_forward_hook(partial(self._after_site, position))

    @property
    def _active(self) -> str | None:
        return getattr(self._local, "active", None)

    @contextmanager
    def using(self, name: str | None) -> Iterator[None]:
        """Activate one set, or none."""
        previous, self._local.active = self._active, name
        try:
            yield
        finally:
            self._local.active = previous

    def adapt(self, position: int, hidden: Tensor) -> Tensor:
        """Apply the active set's adapter for one site."""
        if self._active is None:
            return hidden
        adapters: Any = self.sets[self._active]
        return hidden + adapters[position](hidden)

    def _after_site(self, position: int, _site: nn.Module, _inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return (self.adapt(position, output[0]), *output[1:])
        return self.adapt(position, output)


class ParallelAdapters(AdapterSets):
    """Troika's placement: 0.1 U dropout(relu(D u)) beside each sub-layer, fed its input u."""

    def __init__(
        self, sites: Sequence[nn.Module], norms: Sequence[nn.Module], width: int, reduction: int
    ) -> None:
        """`norms` are the modules that first receive each sub-layer's input."""
        super().__init__(sites, ["image"], width, reduction)
        for adapter in (module for module in self.modules() if isinstance(module, Adapter)):
            adapter[1] = nn.Sequential(nn.ReLU(), nn.Dropout(0.1))
            nn.init.zeros_(adapter.get_parameter("0.bias"))
        for norm in norms:
            norm.register_forward_pre_hook(lambda _, inputs: setattr(self._local, "u", inputs[0]))

    def adapt(self, position: int, hidden: Tensor) -> Tensor:
        if self._active is None:
            return hidden
        adapters: Any = self.sets[self._active]
        return hidden + 0.1 * adapters[position](self._local.u)
