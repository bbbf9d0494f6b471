"""Parts of a transformer block in CLIP's style, for methods that add attention to a tower."""

from torch import nn

from pairsight.nn.heads import Dropout, QuickGelu


def head_count(width: int) -> int:
    """Return the number of 64-wide attention heads, or 1 if they do not fit."""
    return width // 64 if width % 64 == 0 else 1


def feed_forward(width: int, dropout: float) -> nn.Sequential:
    """Return a LayerNorm and an MLP that is four times as wide inside."""
    wide, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), wide, QuickGelu(), Dropout(dropout), narrow)


def bottleneck(width: int, inner: int | None) -> tuple[nn.Module, nn.Module]:
    """Return the linear layers into a narrower space and out of it, or identities for none."""
    if inner is None:
        return nn.Identity(), nn.Identity()
    return nn.Linear(width, inner), nn.Linear(inner, width)


def silence(*layers: nn.Module) -> None:
    """Zero some output layers, so that their branches add nothing until they have learned."""
    for parameter in (parameter for layer in layers for parameter in layer.parameters()):
        nn.init.zeros_(parameter)
