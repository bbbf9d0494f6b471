"""A trained method with words that were added afterwards.

Here each half's words are ordered with the old ones first, and then the new.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.backbones.word_vectors import all_phrases_for
from pairsight.core.batch import ImageFeatures
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings, Method
from pairsight.model.network import Network
from pairsight.nn.concepts import sum_by_pair
from pairsight.nn.new_words import NewWords
from pairsight.nn.pair_prompts import MOST_PROMPTS, TEMPLATE, PairPrompts
from pairsight.recipes.schema import Recipe
from pairsight.scoring.bank import PrototypeBank, as_logits, join_embeddings
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.candidates import KINDS

_SAMPLED_PROMPTS = 500


class _Names(nn.Module):
    """The logit of every pair's prompt, less its mean on validation images."""

    pairs: Tensor
    usual: Tensor

    def __init__(self, text: PairPrompts, locate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.text, self._locate = text, locate
        every = torch.cartesian_prod(*map(torch.arange, text.sizes))
        self.register_buffer("pairs", every, persistent=False)
        self.register_buffer("usual", torch.zeros(text.sizes))

    def forward(self, features: Tensor) -> Tensor:
        parts = self.text(self._locate(features))
        logits = sum_by_pair(parts[0], parts[1], self.pairs) + self.text.interaction(
            parts, self.pairs
        )
        return logits.unflatten(1, self.usual.shape) - self.usual


class Extended(Method):
    """Keeps the score of every old pair, and scores a new word's pairs by their odds against them.

    A pair of two new words gets the product of each one's odds.
    """

    attribute_places: Tensor
    object_places: Tensor
    last_old: Tensor
    old_bias: Tensor

    def __init__(
        self,
        network: Network,
        column: int,
        vocabulary: Vocabulary,
        calibration: Calibration,
        recipe: Recipe,
    ) -> None:
        """Wrap a column's method, with no `words` yet. `calibration` is its open world's."""
        nn.Module.__init__(self)
        self.base, old = network.methods[column], network.vocabularies[column]
        self.settings, self.calibration = self.base.settings, calibration
        self.bank = PrototypeBank(self.base, old.all_pairs())
        self.old_sizes = len(old.attributes), len(old.objects)
        self.orders: list[Indices] = [
            np.argsort(places < 0, kind="stable") for places in vocabulary.places_in(old)
        ]
        self.words = nn.ModuleDict()
        self.names: _Names | None = None
        if is_dual_encoder(network.tower.weights):
            halves = zip((vocabulary.attributes, vocabulary.objects), self.orders, strict=True)
            a, o = (all_phrases_for([own[i] for i in order], recipe.text) for own, order in halves)
            # Training has cached a small vocabulary's prompts, but not a large one's new sample.
            most = MOST_PROMPTS if len(a) * len(o) <= MOST_PROMPTS else _SAMPLED_PROMPTS
            templates = recipe.method.get("templates", [TEMPLATE])[:1]
            text = PairPrompts((a, o), templates, network.tower.own_width, most)
            self.names = _Names(text, network.tower.own_feature)
        buffers = {
            "seen_pairs": vocabulary.seen_pairs,
            "attribute_places": np.argsort(self.orders[0]),
            "object_places": np.argsort(self.orders[1]),
            "last_old": np.array(self.old_sizes) - 1,
            "old_bias": np.float32(calibration.bias) * ~old.is_seen(self.bank.pairs),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        self.to(network.device).eval()

    def added_state(self) -> dict[str, Tensor]:
        """Return every tensor that the trained method does not have."""
        return {k: v for k, v in self.state_dict().items() if not k.startswith("base.")}

    def load_added_state(self, state: Mapping[str, Tensor]) -> None:
        """Load what `added_state` returned."""
        for kind in KINDS:
            prefix = f"words.{kind}."
            if own := {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}:
                self.words[kind] = NewWords(own).to(self.old_bias.device)
        self.load_state_dict(state, strict=False)

    def blocks(self, features: ImageFeatures) -> Iterator[ImageFeatures]:
        """Yield as many images at a time as whole rows of scores allow."""
        step = max(self.bank.rows_held // 4, 1)
        for start in range(0, len(features.pooled), step):
            yield features.at(slice(start, start + step))

    def old_logits(self, images: Embeddings) -> Tensor:
        """Return (B, A, O) for the old words, whose softmax is the pairs' probability."""
        scores = self.base.score(images, self.bank.prototypes, self.bank.pair_tensor)
        logits = (as_logits(self.base, scores) + self.old_bias) / self.calibration.temperature
        return logits.unflatten(1, self.old_sizes)

    def texts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return, for each half, the prompts' logits as `NewWords` takes them."""
        if self.names is None:
            text = features.new_zeros(features.shape[0], *map(len, self.orders))
        else:
            text = self.names(features)
        return text[:, :, : self.old_sizes[1]], text[:, : self.old_sizes[0]].transpose(1, 2)

    def _embedded(self, block: ImageFeatures) -> Embeddings:
        features, images = block.pooled, self.base.embed_images(block, self.bank.concepts)
        logits, texts = self.old_logits(images), self.texts(features)
        halves = logits.logsumexp(2), logits.logsumexp(1)
        added = {"every pair": halves[0].logsumexp(1, keepdim=True)}
        for half, kind in enumerate(KINDS):
            own, partners = (halves[k] - added["every pair"] for k in (half, 1 - half))
            if kind in self.words:
                odds = cast(NewWords, self.words[kind])(features, partners, texts[half])
                added[f"new {kind}"], own = odds.flatten(1), torch.cat([own, odds.logsumexp(2)], 1)
            added[f"every {kind}"] = own
        return images | added

    def _placed(self, pairs: Tensor) -> Tensor:
        return torch.stack([self.attribute_places[pairs[:, 0]], self.object_places[pairs[:, 1]]], 1)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        stand_ins = self._placed(pairs).minimum(self.last_old)
        return self.bank.prototypes[stand_ins[:, 0] * self.old_sizes[1] + stand_ins[:, 1]]

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        if torch.compiler.is_compiling():
            return self._embedded(features)
        return join_embeddings(map(self._embedded, self.blocks(features)))

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        placed = self._placed(pairs)
        stand_ins = placed.minimum(self.last_old)
        is_old = placed == stand_ins
        odds = sum_by_pair(images["every attribute"], images["every object"], placed)
        for half, kind in enumerate(KINDS):
            if kind in self.words:
                word = (placed[:, half] - self.old_sizes[half]).clamp_min(0)
                columns = word * self.old_sizes[1 - half] + stand_ins[:, 1 - half]
                own = images[f"new {kind}"].index_select(1, columns)
                odds = torch.where(is_old[:, 1 - half], own, odds)
        # The run's calibration will treat these as the unseen pairs that they are.
        new = self.calibration.temperature * (odds + images["every pair"]) - self.calibration.bias
        old = as_logits(self.base, self.base.score(images, prototypes, stand_ins))
        return torch.where(is_old.all(1), old, new)

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor]:
        attributes, objects = images["every attribute"], images["every object"]
        return attributes[:, self.attribute_places], objects[:, self.object_places]

    def spaces(self, features: ImageFeatures) -> Embeddings:
        return self.base.spaces(features)


def extend_network(
    network: Network,
    vocabularies: list[Vocabulary],
    calibrations: list[Calibration],
    recipe: Recipe,
    tensors: Mapping[str, Tensor],
) -> Network:
    """Give a placed network the vocabularies' other words. Tensors are named by column first."""
    methods, widened = network.methods, []
    for column, (old, new) in enumerate(zip(network.vocabularies, vocabularies, strict=True)):
        widened.append(old.with_names(new.attributes, new.objects))
        prefix = f"{column}."
        if state := {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}:
            methods[column] = own = Extended(
                network, column, widened[-1], calibrations[column], recipe
            )
            own.load_added_state(state)
    network.method, network.others = methods[0], nn.ModuleList(methods[1:])
    network.vocabularies = widened
    return network
