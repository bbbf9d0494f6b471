"""An image tower and, for each attribute column, a method, built from a recipe."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self, cast

import torch
from torch import Tensor, nn

from pairsight.backbones.adapter_mixture import AdapterMixture
from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import trained_state
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.layout import Layout
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Method
from pairsight.model.contexts import context_for
from pairsight.model.mix import arranged_mix
from pairsight.model.needs import needs_of
from pairsight.model.pretrained import Pin, PretrainedModels
from pairsight.recipes.schema import Recipe

Pins = Mapping[str, Pin]
"""For "image" and "text": the name, revision and fingerprint of the pretrained weights."""


class Network(nn.Module):
    """All of a model's weights. With `pins`, trained values are about to be loaded into it."""

    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        pins: Pins | None = None,
        candidates: Indices | None = None,
        models: PretrainedModels | None = None,
        others: Sequence[Vocabulary] = (),
        layout: Layout | None = None,
    ) -> None:
        """`candidates` reach only a method that needs them. By default they are the seen pairs.

        `others` are the vocabularies of the attribute columns after the first.
        """
        super().__init__()
        self.vocabularies, self.layout = [vocabulary, *others], layout or Layout()
        self.needs = needs_of(recipe)
        models = models or PretrainedModels()
        weights = {"image": models.weights(recipe.backbone.name, (pins or {}).get("image"))}
        self.tower = models.image_tower(recipe.backbone, self.needs)
        if self.needs.upper_blocks:
            models.give_up_tower()  # The method attaches its own parts to it.
        is_dual = is_dual_encoder(weights["image"])
        text_tower = None
        if self.needs.text_tower:
            if recipe.text.name is None and not is_dual:
                raise InputError(
                    f"{recipe.backbone.name} has no text tower, and {recipe.method['name']} needs "
                    "one. Use a CLIP or SigLIP model as --backbone, or name a text model, as in "
                    "--set text.name=sentence-transformers/all-MiniLM-L6-v2."
                )
            weights["text"] = weights["image"]
            if recipe.text.name is not None:
                weights["text"] = models.weights(recipe.text.name, (pins or {}).get("text"))
            text_tower = TextTower(weights["text"], recipe.text)
        self.pins: Pins = {
            role: {"name": w.name, "revision": w.revision, "fingerprint": w.fingerprint}
            for role, w in weights.items()
        }
        same_model = len({w.fingerprint for w in weights.values()}) == 1
        towers = self.tower, text_tower, is_dual, same_model
        start = torch.get_rng_state()
        methods: list[Method] = []
        for own in self.vocabularies:
            torch.set_rng_state(start)  # A column starts as it would in a run of its own.
            context = context_for(
                recipe, own, self.layout, *towers, None if methods else candidates, bool(pins)
            )
            methods.append(recipe.method_type(recipe.method_settings, context))
        self.method: Method = methods[0]
        self.others = nn.ModuleList(methods[1:])
        self.autocast: Callable[[], AbstractContextManager[object]] = nullcontext
        self.workers: Workers | None = None
        if (recipe.text.name or recipe.text.layers) and not pins and self.method.list_prompts():
            raise InputError(
                "Plain prompts are read by the backbone's own, whole text tower. Leave out "
                "text.name and text.layers, or set method.language=false."
            )
        self.eval()

    @property
    def vocabulary(self) -> Vocabulary:
        """The first column's, which goes with `method`."""
        return self.vocabularies[0]

    @property
    def methods(self) -> list[Method]:
        """Each column's method."""
        return [self.method, *(cast(Method, other) for other in self.others)]

    def _named_methods(self) -> dict[str, Method]:
        names = ["method", *(f"others.{number}" for number in range(len(self.others)))]
        return dict(zip(names, self.methods, strict=True))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.tower.feature_mean.device

    def place(self, workers: Workers) -> Self:
        """Move to the device, and run every tower at the workers' precision."""
        self.workers = workers
        for module in self.modules():
            if isinstance(module, Network | TextTower | AdapterMixture):
                module.autocast = workers.autocast
        return self.to(workers.device)

    def trained_state(self) -> dict[str, Tensor]:
        """Return a copy, on the CPU, of every tensor that the pretrained weights do not give."""
        return {
            name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, value in trained_state(self).items()
        }

    @property
    def mix_terms(self) -> list[str] | None:
        """The names of the terms in the method's `mix`, if it has one."""
        mixing = self.method.mixing()
        return None if mixing is None else list(mixing.terms)

    def set_mix(self, weights: Mapping[str, float], source: object, column: int = 0) -> None:
        """Set a method's `mix` by its terms' names. A term that is not named gets 0."""
        mix = self.methods[column].mix
        mix.copy_(arranged_mix(weights, self.mix_terms or (), torch.zeros_like(mix), source))

    def with_current_mix(
        self,
        state: Mapping[str, Tensor],
        terms: Sequence[str] | None,
        source: object,
        finished: bool,
    ) -> dict[str, Tensor]:
        """Rearrange a stored state whose mix had these terms.

        A new term gets 0 in a finished model, and otherwise the weight that it has now.
        """
        own, current = self.mix_terms, dict(state)
        for prefix, method in self._named_methods().items():
            mix = state.get(f"{prefix}.mix")
            if terms is not None and own is not None and mix is not None and len(terms) == len(mix):
                stored, now = dict(zip(terms, mix.tolist(), strict=True)), method.mix.cpu()
                otherwise = torch.zeros_like(now) if finished else now
                current[f"{prefix}.mix"] = arranged_mix(stored, own, otherwise, source)
        return current

    def load_trained_state(self, state: Mapping[str, Tensor], source: object) -> None:
        """Load what `trained_state` returned."""
        for prefix, method in self._named_methods().items():
            for name in method.sized_by_data:
                buffer, stored = method.get_buffer(name), state.get(f"{prefix}.{name}")
                if stored is not None and stored.ndim:
                    buffer.resize_(len(stored), *buffer.shape[1:])
        shapes = {name: value.shape for name, value in trained_state(self).items()}
        if shapes != {name: value.shape for name, value in state.items()}:
            raise InputError(
                f"{source}: does not fit the run's recipe and vocabulary. "
                "Undo any edits to the run folder, or train again."
            )
        self.load_state_dict(state, strict=False)
