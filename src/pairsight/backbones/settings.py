"""The `[backbone]` and `[text]` tables of a recipe."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pairsight.core.settings import Fact, Settings

Side = Annotated[int, Field(ge=8, le=2048)]
Area = Annotated[int, Field(ge=64, le=2048 * 2048)]
Engine = Literal["auto", "exact", "float32", "bf16", "int8"]
_FEATURES, _FITTED, _FREE = Fact.DECIDES_FEATURES, Fact.FITTED, Fact.FREE_AFTER_TRAINING


class BackboneSettings(Settings):
    """The `[backbone]` table of a recipe."""

    name: Annotated[str, _FEATURES, _FREE] = "facebook/dinov2-small"
    size: Annotated[tuple[Side, Side] | Literal["model", "auto"], _FEATURES] = "model"
    """(height, width). "auto" takes the photos' usual shape, with about `area` pixels."""
    area: Annotated[Area | Literal["auto"], _FEATURES, _FITTED] = 140 * 98
    """Like `tune`, it can be left to the recipe's `[budget]` with "auto"."""
    patches: Annotated[NonNegativeInt | Literal["auto"], _FEATURES, _FITTED] = 0
    """Keep only this many patches, those least like the photo's backdrop. 0 keeps them all."""
    fit: Annotated[Literal["model", "crop", "stretch"], _FEATURES] = "model"
    crop_fraction: Annotated[float | None, _FEATURES] = Field(default=None, gt=0.1, le=1)
    interpolation: Annotated[Literal["model", "bilinear", "bicubic"], _FEATURES] = "model"
    handling: Annotated[
        Literal["published", "generic"],
        _FEATURES,
        _FITTED,
        Fact.FREE_ON_RESUME,
        Fact.NEEDS_ITS_TABLE,
    ] = "published"
    """With "generic", only size, crop and statistics are read. A resumed run keeps its own."""
    engine: Annotated[Engine, _FEATURES, _FREE, Fact.FREE_ON_RESUME, Fact.NEEDS_ITS_TABLE] = "exact"
    """What runs the frozen blocks. "auto" is the best that the machine has, each time it runs."""
    merge: Annotated[bool | Literal["auto"], _FEATURES, _FITTED, Fact.NEEDS_ITS_TABLE] = False
    """Merge similar patches in the frozen blocks. "auto" does so where no engine is much faster."""
    pooled_blocks: Annotated[NonNegativeInt, _FEATURES] = 0
    """Join the summaries of this many evenly spaced blocks. 0 takes the model's own feature."""
    top_blocks: Annotated[NonNegativeInt, _FEATURES] = 0
    """Also join the summaries of this many blocks at the top."""
    spread: Annotated[bool, _FEATURES] = False
    """Add the patches' standard deviation to each of those summaries."""
    colour_bins: Annotated[int, _FEATURES] = Field(default=0, ge=0, le=10)
    """Add a colour histogram with this many bins a channel. 0 adds none."""
    standardise: bool = False
    tune: Annotated[Literal["none", "adapters", "weights", "auto"], _FITTED] = "none"
    tuned_blocks: Annotated[NonNegativeInt, _FEATURES, _FITTED] = 0
    """Tune only this many blocks from the top. 0 tunes them all."""
    adapter_reduction: PositiveInt = 4
    adapter_placement: Literal["serial", "parallel"] = "serial"
    token_fraction: float = Field(default=1.0, gt=0, le=1)
    """In training, the tuned blocks see this random part of the patches."""
    augmentation: Literal["none", "flip", "crop", "csp"] = "none"
    recompute: Annotated[bool, Fact.FREE_ON_RESUME] = False
    """Gradient checkpointing: trade a second forward pass for memory."""


class TextSettings(Settings):
    """The `[text]` table of a recipe: how names become vectors."""

    words: tuple[str, ...] = ()
    """Word vector files or text models, whose vectors are joined. None at all means random."""
    aliases: dict[str, str | Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """Words in place of a label's own. Plain prompts use all of a list, and the rest its first."""
    name: Annotated[str | None, _FREE] = None
    """The text tower of a method that needs one. By default the backbone's own."""
    layers: NonNegativeInt = 0
    """Keep only this many of the tower's first layers. 0 keeps them all."""
    adapter_reduction: PositiveInt = 4
    block_size: Annotated[PositiveInt, _FREE] = 256
    """Prompts per forward pass. Training recomputes blocks, so memory is that of one."""
    shared_prefix: Annotated[bool, _FREE] = True
