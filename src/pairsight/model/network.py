"""An image tower and a method, built from a recipe."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch
from torch import Tensor, nn

from pairsight.backbones.adapter_mixture import AdapterMixture
from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import trained_state
from pairsight.backbones.word_vectors import all_phrases_for, phrases_for, to_width, word_vectors
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Context, JointSpace
from pairsight.model.mix import arranged_mix
from pairsight.model.needs import needs_of
from pairsight.model.pretrained import Pin, PretrainedModels
from pairsight.recipes.schema import Recipe

_MIX = "method.mix"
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
    ) -> None:
        """`candidates` reach only a method that needs them. By default they are the seen pairs."""
        super().__init__()
        self.vocabulary = vocabulary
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
        attributes = phrases_for(vocabulary.attributes, recipe.text)
        objects = phrases_for(vocabulary.objects, recipe.text)

        def starting_vectors(width: int) -> tuple[Tensor, Tensor]:
            if pins or not recipe.text.words:
                vectors = torch.randn(len(attributes) + len(objects), width)
            else:
                vectors = to_width(word_vectors(recipe.text.words, attributes + objects), width)
            return vectors[: len(attributes)].clone(), vectors[len(attributes) :].clone()

        backbone = recipe.backbone
        unchanged = not (self.tower.summarised or backbone.colour_bins or backbone.standardise)
        same_model = len({w.fingerprint for w in weights.values()}) == 1
        listed = vocabulary.seen_pairs if candidates is None else candidates
        names = (
            all_phrases_for(vocabulary.attributes, recipe.text),
            all_phrases_for(vocabulary.objects, recipe.text),
        )
        joint_space = JointSpace(self.tower.own_width, self.tower.own_feature, names)
        context = Context(
            vocabulary=vocabulary,
            attribute_phrases=attributes,
            object_phrases=objects,
            image_width=self.tower.width,
            token_width=self.tower.token_width,
            word_vectors=starting_vectors,
            text_tower=text_tower,
            towers_are_aligned=is_dual and same_model and unchanged and not recipe.text.layers,
            candidates=torch.from_numpy(listed) if self.needs.candidates else None,
            image_tower=self.tower if self.needs.upper_blocks else None,
            joint_space=joint_space if is_dual else None,
        )
        self.method = recipe.method_type(recipe.method_settings, context)
        self.autocast: Callable[[], AbstractContextManager[object]] = nullcontext
        if (recipe.text.name or recipe.text.layers) and not pins and self.method.list_prompts():
            raise InputError(
                "Plain prompts are read by the backbone's own, whole text tower. Leave out "
                "text.name and text.layers, or set method.language=false."
            )
        self.eval()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.tower.feature_mean.device

    def place(self, workers: Workers) -> Self:
        """Move to the device, and run every tower at the workers' precision."""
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

    def set_mix(self, weights: Mapping[str, float], source: object) -> None:
        """Set the method's `mix` by its terms' names. A term that is not named gets 0."""
        mix = self.method.mix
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
        own = self.mix_terms
        if terms is None or own is None or _MIX not in state or len(terms) != len(state[_MIX]):
            return dict(state)
        stored, now = dict(zip(terms, state[_MIX].tolist(), strict=True)), self.method.mix.cpu()
        otherwise = torch.zeros_like(now) if finished else now
        return {**state, _MIX: arranged_mix(stored, own, otherwise, source)}

    def load_trained_state(self, state: Mapping[str, Tensor], source: object) -> None:
        """Load what `trained_state` returned."""
        for name in self.method.sized_by_data:
            buffer, stored = self.method.get_buffer(name), state.get(f"method.{name}")
            if stored is not None and stored.ndim:
                buffer.resize_(len(stored), *buffer.shape[1:])
        shapes = {name: value.shape for name, value in trained_state(self).items()}
        if shapes != {name: value.shape for name, value in state.items()}:
            raise InputError(
                f"{source}: does not fit the run's recipe and vocabulary. "
                "Undo any edits to the run folder, or train again."
            )
        self.load_state_dict(state, strict=False)
