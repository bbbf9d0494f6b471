"""An image tower and a method, built from a recipe."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from pairsight.backbones.adapter_mixture import AdapterMixture
from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import Weights, find_weights, trained_state
from pairsight.backbones.word_vectors import phrases_for, to_width, word_vectors
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Context
from pairsight.recipes.schema import Recipe

Pins = Mapping[str, Mapping[str, str | None]]
"""For "image" and "text": the name, revision and fingerprint of the pretrained weights."""


def _pinned_weights(name: str, pin: Mapping[str, str | None] | None) -> Weights:
    weights = find_weights(name, pin["revision"] if pin and pin["name"] == name else None)
    if pin and weights.fingerprint != pin["fingerprint"]:
        raise InputError(
            f"{name}: these are not the weights that the run was trained on ({pin['name']}). "
            "Restore them, or point to a copy with --set backbone.name=DIR or --set text.name=DIR."
        )
    return weights


class Network(nn.Module):
    """All of a model's weights. With `pins`, trained values are about to be loaded into it."""

    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        pins: Pins | None = None,
        candidates: Indices | None = None,
    ) -> None:
        """`candidates` reach only a method that needs them. By default they are the seen pairs."""
        super().__init__()
        self.vocabulary = vocabulary
        self.needs = recipe.method_type.needs(recipe.method_settings)
        weights = {"image": _pinned_weights(recipe.backbone.name, (pins or {}).get("image"))}
        self.tower = ImageTower(
            weights["image"], recipe.backbone, self.needs.tokens, self.needs.upper_blocks
        )
        is_clip = weights["image"].config.get("model_type") == "clip"
        text_tower = None
        if self.needs.text_tower:
            if recipe.text.name is None and not is_clip:
                raise InputError(
                    f"{recipe.backbone.name} has no text tower, and {recipe.method['name']} needs "
                    "one. Use a CLIP model as --backbone, or name a text model, as in "
                    "--set text.name=sentence-transformers/all-MiniLM-L6-v2."
                )
            weights["text"] = weights["image"]
            if recipe.text.name is not None:
                weights["text"] = _pinned_weights(recipe.text.name, (pins or {}).get("text"))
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
        context = Context(
            vocabulary=vocabulary,
            attribute_phrases=attributes,
            object_phrases=objects,
            image_width=self.tower.width,
            token_width=self.tower.token_width,
            word_vectors=starting_vectors,
            text_tower=text_tower,
            towers_are_aligned=is_clip and same_model and unchanged and not recipe.text.layers,
            candidates=torch.from_numpy(listed) if self.needs.candidates else None,
            image_tower=self.tower if self.needs.upper_blocks else None,
        )
        self.method = recipe.method_type(recipe.method_settings, context)
        self.eval()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.tower.feature_mean.device

    def place(self, workers: Workers) -> Self:
        """Move to the device, and run a method's own towers at the image tower's precision."""
        for module in self.method.modules():
            if isinstance(module, TextTower | AdapterMixture):
                module.autocast = workers.autocast
        return self.to(workers.device)

    def trained_state(self) -> dict[str, Tensor]:
        """Return a copy, on the CPU, of every tensor that the pretrained weights do not give."""
        return {
            name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, value in trained_state(self).items()
        }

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
