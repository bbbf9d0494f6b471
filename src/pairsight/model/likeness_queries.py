"""Searching by free text or by an example photo, which rank by a cosine."""

import os
from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import normalize

from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.photos import Photo
from pairsight.data.image_files import IMAGE_SUFFIXES
from pairsight.features.photo_stream import PhotoStream, Unreadable
from pairsight.features.prompts import PromptCache
from pairsight.model.stored_run import StoredRun

Scorer = Callable[[ImageFeatures], Tensor]


def names_a_photo(query: str) -> bool:
    """Whether a query is a file's name rather than words."""
    return os.path.isfile(query) or os.path.splitext(query)[1].lower() in IMAGE_SUFFIXES


def reads_text(run: StoredRun) -> bool:
    """Whether the run's features lie where its backbone's text tower can reach them."""
    tower = run.deployed.tower
    return is_dual_encoder(tower.weights) and tower.frozen_depth == tower.depth


def text_query(run: StoredRun, text: str) -> Scorer:
    """Compare photos with a text, in the backbone's own shared space."""
    tower = run.deployed.tower
    prompts = PromptCache.beside(tower)
    vector = prompts.encode([f"a photo of {text}."], run.workers.device).vectors[0]
    return lambda features: normalize(tower.own_feature(features.pooled), dim=1).cpu() @ vector


def example_query(run: StoredRun, example: Photo) -> Scorer:
    """Compare photos' features with those of one."""

    def locate(features: ImageFeatures) -> Tensor:
        return run.trust.directions(features.pooled)

    stream = PhotoStream(run.deployed.tower, run.workers)
    ((name, point),) = stream.map(lambda features: list(locate(features)), [example])
    if isinstance(point, Unreadable):
        raise InputError(f"The example photo {name}: {point.cause}")
    return lambda features: locate(features) @ point
