"""Measuring disentanglement: what a linear probe can read from each of a method's two spaces."""

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pairsight.features.images import ImageSet
from pairsight.model.assessment import Assessment
from pairsight.scoring.bank import join_embeddings
from pairsight.scoring.candidates import KINDS
from pairsight.training.preparation import in_content_order

PROBES = [f"{label}_from_{space}" for label in KINDS for space in KINDS]
_TRAINING_IMAGES = 5000


@torch.no_grad()
def probe_spaces(assessment: Assessment) -> dict[str, float]:
    """Fit probes on training images, and return their accuracy in percent on the assessed ones.

    In disentangled spaces, "object_from_attribute" and its reverse are near chance.
    """
    run = assessment.run
    records = in_content_order(run.folder.read_images(run.manifest).part("train"))[
        :_TRAINING_IMAGES
    ]
    labels = run.vocabulary.encode(record.pair for record in records)
    fitted, tested = (
        join_embeddings(map(run.network.method.spaces, images.features()))
        for images in (ImageSet(records, run.network.tower, run.workers), assessment.image_set)
    )
    figures = {}
    for space in (kind for kind in KINDS if kind in fitted):
        for column, label in enumerate(KINDS):
            probe = make_pipeline(StandardScaler(), RidgeClassifier())
            probe.fit(fitted[space].cpu().numpy(), labels[:, column])
            right = probe.predict(tested[space].cpu().numpy()) == assessment.labels[:, column]
            figures[f"{label}_from_{space}"] = 100 * float(np.mean(right))
    return figures
