"""RedWine: "From Red Wine to Red Tomato" (Misra, Gupta and Hebert, CVPR 2017)."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import ConceptTables, other_labels
from pairsight.nn.heads import mlp


class RedWineSettings(Settings):
    """The `[method]` table for RedWine."""

    svm_costs: tuple[PositiveFloat, ...] = Field(default=(0.01,), min_length=1)
    """With several, each SVM takes the best by 4-fold F1 on training images."""
    svms_see_all: bool = False
    positives: float = Field(default=0.25, gt=0, lt=1)


class RedWine(Method):
    """Composes an attribute's and an object's linear SVMs into a classifier w of their pair.

    The score is sigmoid(x . w).

    Departures: both public releases compose the true pair for negative samples too, which makes
    the targets noise. Here a negative gets another seen pair, as the paper intends. The SVMs use
    one cost, for speed, unless `svm_costs` lists several, as the release's search does. They are
    fitted on about 4,000 training images, also for speed, unless `svms_see_all` is set.
    """

    settings_type = RedWineSettings
    scores_are = "probabilities"

    @classmethod
    def needs(cls, settings: RedWineSettings) -> Needs:
        return Needs(preview=True, preview_all=settings.svms_see_all)

    def __init__(self, settings: RedWineSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = context.image_width
        self.svms = ConceptTables(*(torch.zeros(n, width) for n in context.sizes), trained=False)
        self.composer = mlp(2 * width, 3 * width, 3 * width // 2, width, slope=0.1)

    def preview(self, features: Tensor, labels: Tensor) -> None:
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import LinearSVC

        costs, points = self.settings.svm_costs, features.cpu().numpy()
        for column, table in enumerate((self.svms.attributes, self.svms.objects)):
            for concept in range(len(table)):
                inside = (labels[:, column] == concept).cpu().numpy()
                if inside.all() or not inside.any():
                    continue
                svm = LinearSVC(
                    C=costs[0], fit_intercept=False, class_weight="balanced", dual=False
                )
                if len(costs) > 1 and min(inside.sum(), (~inside).sum()) >= 4:
                    search = GridSearchCV(svm, {"C": costs}, scoring="f1", cv=4, refit=False)
                    svm.set_params(**search.fit(points, inside).best_params_)
                table[concept] = torch.from_numpy(svm.fit(points, inside).coef_[0])

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.composer(self.svms(pairs))

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": features.pooled}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return super().score(images, prototypes, pairs).sigmoid()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        positive = torch.rand(batch.size, device=batch.pairs.device) < self.settings.positives
        shown = torch.where(positive, batch.pairs, other_labels(batch.pairs, len(self.seen_pairs)))
        distinct, places = shown.unique(return_inverse=True)
        logits = (
            batch.features.pooled * self.embed_pairs({}, self.seen_pairs[distinct])[places]
        ).sum(1)
        return {"pair": binary_cross_entropy_with_logits(logits, positive.float())}
