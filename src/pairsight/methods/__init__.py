"""One file per method, behind one interface."""

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Mixing, Needs

__all__ = [
    "Batch",
    "Context",
    "Embeddings",
    "ImageFeatures",
    "Method",
    "Mixing",
    "Needs",
    "Settings",
]
