"""The blend, our own method."""

from pairsight.methods.blend.method import Blend, BlendSettings

__all__ = ["Blend", "BlendSettings"]
