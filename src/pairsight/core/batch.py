"""What a method receives. Shapes use B images, N tokens and D width."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class ImageFeatures:
    """The image tower's output."""

    pooled: Tensor
    """(B, D)."""
    tokens: Tensor | None = None
    """(B, N, D) from the last block, for methods that ask for them, or (B, K, N, D) from K."""

    def at(self, rows: slice | list[int] | Tensor) -> "ImageFeatures":
        """Return some of the images."""
        return ImageFeatures(self.pooled[rows], None if self.tokens is None else self.tokens[rows])


@dataclass(frozen=True)
class EncodedPrompts:
    """A dual encoder's text features. Its logit is `scale` * cosine + `bias`."""

    vectors: Tensor
    """(prompts, D), of length 1."""
    scale: float
    bias: float


@dataclass(frozen=True)
class Partners:
    """For each image, another row of the batch that shares exactly one of its two labels."""

    rows: Tensor
    """(B,) row numbers. Where `found` is false, the image's own row."""
    found: Tensor
    """(B,) booleans."""


@dataclass(frozen=True)
class Batch:
    """Training images and their labels.

    The first `size` rows are the batch proper. Any further rows are there only as partners.
    For a method with `label_forms`, an image has a row for each value, and a blank is -1.
    """

    features: ImageFeatures
    attributes: Tensor
    objects: Tensor
    pairs: Tensor
    """Positions in the vocabulary's list of seen pairs."""
    size: int
    same_attribute: Partners | None = None
    same_object: Partners | None = None
