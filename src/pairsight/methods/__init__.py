"""One file per method, behind one interface."""

from pairsight.core.batch import Batch, EncodedPrompts, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, JointSpace, Method, Mixing, Needs

__all__ = [
    "Batch",
    "Context",
    "Embeddings",
    "EncodedPrompts",
    "ImageFeatures",
    "JointSpace",
    "Method",
    "Mixing",
    "Needs",
    "Settings",
]
