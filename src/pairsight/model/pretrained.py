"""The pretrained models of one run, each found, hashed and loaded once."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.settings import BackboneSettings
from pairsight.backbones.weights import Weights, find_weights
from pairsight.core.errors import InputError
from pairsight.methods.interface import Needs

Pin = Mapping[str, str | None]
"""The name, revision and fingerprint of pretrained weights."""

_ADJUSTABLE = {"name", "size", "area", "patches", "merge"}
"""Settings in which two towers can differ and still be built alike."""


def _changeable(tower: ImageTower) -> dict[str, Tensor]:
    trained = {name: value for name, value in tower.named_parameters() if value.requires_grad}
    return trained | dict(tower.named_buffers())


@dataclass(frozen=True)
class _Loaded:
    """A tower, with all that is needed to make it as good as newly loaded."""

    key: object
    tower: ImageTower
    size: tuple[int, int]
    values: dict[str, Tensor]
    random_state: Tensor

    @torch.no_grad()
    def renewed(self, settings: BackboneSettings) -> ImageTower:
        tower = self.tower.cpu().eval()
        tower.zero_grad()
        for name, value in _changeable(tower).items():
            value.copy_(self.values[name])
        tower.settings = settings
        tower.resize(*(settings.size if isinstance(settings.size, tuple) else self.size))
        tower.patches = 0 if settings.patches == "auto" else settings.patches
        tower.merge(settings.merge is True)
        # Loading draws random numbers, and what is built next must start where it left off.
        torch.set_rng_state(self.random_state)
        return tower


class PretrainedModels:
    """Hands one image tower to a run's stages in turn. Each stage ends the last one's use of it."""

    def __init__(self) -> None:
        self._found: dict[str, Weights] = {}
        self._loaded: _Loaded | None = None

    def weights(self, name: str, pin: Pin | None = None) -> Weights:
        """Find a model's files. With a pin, refuse any but those that it describes."""
        if name not in self._found:
            found = find_weights(name, pin["revision"] if pin and pin["name"] == name else None)
            self._found[name] = self._found[found.name] = found
        if pin and self._found[name].fingerprint != pin["fingerprint"]:
            raise InputError(
                f"{name}: these are not the weights that the run was trained on ({pin['name']}). "
                "Restore them, or point to a copy with --set backbone.name=DIR or "
                "--set text.name=DIR."
            )
        return self._found[name]

    def image_tower(self, settings: BackboneSettings, needs: Needs) -> ImageTower:
        """Return an untrained tower. It is loaded again only if it must be built differently."""
        weights = self.weights(settings.name)
        outputs = needs.tokens, needs.upper_blocks, needs.lower_blocks
        key = weights, settings.model_dump(exclude=_ADJUSTABLE), outputs
        if self._loaded is not None and self._loaded.key == key:
            return self._loaded.renewed(settings)
        self._loaded = None  # Two towers need not fit in memory.
        tower = ImageTower(weights, settings, *outputs)
        size = tower.preprocessing.height, tower.preprocessing.width
        values = {name: value.detach().clone() for name, value in _changeable(tower).items()}
        self._loaded = _Loaded(key, tower, size, values, torch.get_rng_state())
        return tower

    def give_up_tower(self) -> None:
        """Leave the tower to whoever has it now."""
        self._loaded = None
