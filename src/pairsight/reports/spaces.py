"""What a model has learned: maps of its spaces, retrieval by each effect, and swaps of factors."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.manifold import TSNE
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.batch import ImageFeatures
from pairsight.model.assessment import Assessment
from pairsight.reports import plots
from pairsight.reports.gallery import Strip, thumbnail
from pairsight.scoring.bank import PrototypeBank, join_embeddings
from pairsight.scoring.candidates import KINDS

_SAMPLE = 600
_SHOWN = 6


@dataclass(frozen=True)
class SpaceMap:
    """A t-SNE plot, and the names that its colours stand for."""

    title: str
    address: str
    legend: dict[str, str]


class SpaceViews:
    """Views of an assessment's images. Maps and swaps use a seeded sample of them."""

    @torch.no_grad()
    def __init__(self, assessment: Assessment) -> None:
        self._assessment, self._method = assessment, assessment.network.method
        self._rows = np.random.default_rng(0).permutation(len(assessment.labels))[:_SAMPLE]
        self._records = [assessment.data.records[row] for row in self._rows]
        batches = list(assessment.image_set.features(self._rows))
        self._pooled = torch.cat([batch.pooled for batch in batches])
        self._spaces = join_embeddings(map(self._method.spaces, batches))

    def maps(self) -> list[SpaceMap]:
        """Plot each space, coloured by the label that it should separate."""
        if len(self._rows) < 5:
            return []
        maps = []
        for space, vectors in self._spaces.items():
            names = [
                getattr(r, space) if space in KINDS else " ".join(r.pair) for r in self._records
            ]
            common = [name for name, _ in Counter(names).most_common(len(plots.PALETTE))]
            legend = dict(zip(common, plots.PALETTE, strict=False))
            layout = TSNE(perplexity=min(30, (len(names) - 1) / 3), random_state=0, init="random")
            points = layout.fit_transform(normalize(vectors, dim=1).cpu().numpy())
            colours = [legend.get(name, plots.OTHER) for name in names]
            address = plots.scatter(points, colours, self._assessment.is_seen[self._rows])
            maps.append(SpaceMap(f"{space.capitalize()} space", address, legend))
        return maps

    def _queries(self, count: int) -> np.ndarray:
        """Return the commonest tested pairs, the unseen ones first."""
        pairs, sizes = np.unique(self._assessment.labels, axis=0, return_counts=True)
        is_seen = self._assessment.network.vocabulary.is_seen(pairs)
        return pairs[np.lexsort((-sizes, is_seen))[:count]]

    def _top(self, title: str, scores: Tensor, wanted: np.ndarray) -> Strip:
        records = self._assessment.data.records
        best = scores.topk(min(_SHOWN, len(scores))).indices.tolist()
        return Strip(title, [thumbnail(records[row], matches=bool(wanted[row])) for row in best])

    @torch.no_grad()
    def retrievals(self) -> list[Strip]:
        """Rank the photos by a pair's attribute alone, its object alone, and the whole score."""
        assessment, strips = self._assessment, []
        effects = self._method.effects(assessment.images)
        for pair in self._queries(2):
            names, same = assessment.run.vocabulary.names(pair), assessment.labels == pair
            for part, effect in enumerate(effects or ()):
                title = f"{names[part]}, by the {KINDS[part]} effect"
                strips.append(self._top(title, effect[:, pair[part]], same[:, part]))
            scores = PrototypeBank(self._method, pair[None]).raw_scores(assessment.images)
            strips.append(self._top(f"{' '.join(names)}, as a pair", scores[:, 0], same.all(1)))
        return strips

    @torch.no_grad()
    def swaps(self) -> list[Strip]:
        """Join one photo's attribute factor to another's object factor, and find the nearest."""
        labels, strips = self._assessment.labels[self._rows], []
        for pair in self._queries(4):
            same = labels == pair
            donors = [np.flatnonzero(same[:, k] & ~same[:, 1 - k])[:1].tolist() for k in (0, 1)]
            if not all(donors):
                continue
            imagined = self._method.recombine(*(ImageFeatures(self._pooled[d]) for d in donors))
            if imagined is None:
                return []
            nearness = normalize(self._spaces["pair"], dim=1) @ imagined[0]
            nearness[donors[0] + donors[1]] = -torch.inf
            givers = [self._records[rows[0]] for rows in donors]
            shown = [
                thumbnail(giver, f"gives its {kind}: {getattr(giver, kind)}")
                for giver, kind in zip(givers, KINDS, strict=True)
            ]
            for row in nearness.topk(min(_SHOWN - 2, len(labels) - 2)).indices.tolist():
                shown.append(thumbnail(self._records[row], matches=bool(same[row].all())))
            strips.append(Strip(f"{givers[0].attribute} + {givers[1].object}", shown))
        return strips
