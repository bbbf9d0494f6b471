"""Bottleneck adapters, attached by hooks so that the library's modules stay as they are."""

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


class AdapterSets(nn.Module):
    """Named sets of adapters, each with one adapter after every site. One set acts at a time."""

    def __init__(
        self, sites: Sequence[nn.Module], names: Sequence[str], width: int, reduction: int
    ) -> None:
        super().__init__()
        self.sets = nn.ModuleDict(
            {name: nn.ModuleList(Adapter(width, reduction) for _ in sites) for name in names}
        )
        self._active: str | None = None
        for position, site in enumerate(sites):
            site.register_forward_hook(partial(self._after_site, position))

    @contextmanager
    def using(self, name: str | None) -> Iterator[None]:
        """Activate one set, or none."""
        previous, self._active = self._active, name
        try:
            yield
        finally:
            self._active = previous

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
