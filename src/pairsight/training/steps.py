"""The losses and gradients of one batch.

Several processes each run the image tower on a share of the batch. All of them then compute the
losses on the whole batch's features, so partners, ActNorm's start and the gradients are exactly
those of a single process.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import Batch, ImageFeatures, Partners
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.layout import BLANK
from pairsight.data.batches import NO_PARTNER, BatchPlan
from pairsight.features.images import ImageSet
from pairsight.model.columns import column_labels
from pairsight.model.network import Network


class BatchRunner:
    """Turns a plan into named losses."""

    def __init__(self, network: Network, images: ImageSet, workers: Workers, compile: bool = False):
        self.network, self.images, self.workers = network, images, workers
        self.columns = column_labels(images.records, network.vocabularies)
        self.labels = np.stack([self.columns[0].values[:, 0], self.columns[0].objects], 1)
        self._seen_places = [v.positions(v.all_pairs(), v.seen_pairs) for v in network.vocabularies]
        self._tower: Any = torch.compile(network.tower) if compile else network.tower
        # A tuned BatchNorm joins the rows of a batch, so it must see them together.
        joins_rows = any(
            isinstance(module, nn.BatchNorm2d) and module.weight.requires_grad
            for module in network.tower.modules()
        )
        self._spares_partners = not (network.needs.partner_gradients or joins_rows)

    def _run_tower(self, inputs: dict[str, Tensor], proper: int) -> ImageFeatures:
        """Record no gradients for the rows after the first `proper`, if none would be used."""
        if not self._spares_partners or not 0 < proper < len(next(iter(inputs.values()))):
            return self._tower(inputs)
        first = self._tower({name: value[:proper] for name, value in inputs.items()})
        with torch.no_grad():
            rest = self._tower({name: value[proper:] for name, value in inputs.items()})
        tokens = None if first.tokens is None else torch.cat([first.tokens, rest.tokens])
        return ImageFeatures(torch.cat([first.pooled, rest.pooled]), tokens)

    def _features(self, plan: BatchPlan) -> ImageFeatures:
        workers, tower, total = self.workers, self.network.tower, len(plan.images)
        if total < workers.count:
            raise InputError(
                f"training.batch_size must be at least {workers.count}, one a process."
            )
        own = plan.images[workers.share(total)]
        if tower.settings.augmentation == "none":
            inputs = self.images.inputs(own)
        else:
            from pairsight.data.augmentation import augmented

            paths = [self.images.records[i].path for i in own]
            inputs = {PIXELS: augmented(paths, tower.preprocessing, tower.settings.augmentation)}
        inputs = {name: workers.send(value) for name, value in inputs.items()}
        proper = min(max(plan.size - workers.share(total).start, 0), len(own))
        with workers.autocast():
            features = self._run_tower(inputs, proper)
        tokens = None if features.tokens is None else workers.assemble(features.tokens, total)
        return ImageFeatures(workers.assemble(features.pooled, total), tokens)

    def _partners(self, plan: BatchPlan, kind: int) -> Partners | None:
        if plan.partners is None:
            return None
        rows = torch.from_numpy(plan.partners[kind]).to(self.workers.device)
        found = rows != NO_PARTNER
        return Partners(torch.where(found, rows, torch.arange(plan.size).to(rows)), found)

    def _batch(self, plan: BatchPlan, features: ImageFeatures, column: int) -> Batch | None:
        """Return a column's labelled rows, if the images have any."""
        photos, labels = self.columns[column][plan.images].cases()
        codes = self.network.vocabularies[column].codes(labels.clip(0))
        places = np.where((labels == BLANK).any(1), BLANK, self._seen_places[column][codes])
        targets = self.workers.send(torch.from_numpy(np.vstack([labels.T, places])))
        if self.network.layout.is_one_pair:
            partners = self._partners(plan, 0), self._partners(plan, 1)
            return Batch(features, targets[0], targets[1], targets[2], plan.size, *partners)
        rows = self.workers.send(torch.from_numpy(photos))
        own = features.at(rows)
        return Batch(own, targets[0], targets[1], targets[2], len(rows)) if len(rows) else None

    def _seed(self, seed: int) -> None:
        if self.workers.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # Far cheaper than seeding every backend.
        else:
            torch.manual_seed(seed)

    def losses(self, plan: BatchPlan, seed: int) -> dict[str, Tensor]:
        """Run the tower and the method, with all randomness drawn from `seed`."""
        self._seed(seed + 1 + self.workers.rank)
        features = self._features(plan)
        losses: dict[str, Tensor] = {}
        for column, method in enumerate(self.network.methods):
            self._seed(seed)
            if (batch := self._batch(plan, features, column)) is not None:
                for name, value in method.losses(batch).items():
                    losses[name] = losses[name] + value if name in losses else value
        return losses

    def share_gradients(self) -> None:
        """Sum the tower's partial gradients. Averaging the method's keeps every copy identical."""
        workers = self.workers
        if workers.count == 1:
            return
        tower, mean = self.network.tower, 1 / workers.count
        scales = [(method, mean) for method in self.network.methods]
        for module, scale in ((tower, mean if tower.stops else 1.0), *scales):
            if gradients := [p.grad for p in module.parameters() if p.grad is not None]:
                total = workers.total(torch.cat([gradient.reshape(-1) for gradient in gradients]))
                parts = (scale * total).split([gradient.numel() for gradient in gradients])
                for gradient, part in zip(gradients, parts, strict=True):
                    gradient.copy_(part.view(gradient.shape))
