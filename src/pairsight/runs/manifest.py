"""The schema of `run.json`."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from pairsight.core.layout import Layout
from pairsight.core.vocabulary import NamedPair
from pairsight.metrics.shares import Interval
from pairsight.runs.migrations import FORMAT_VERSION
from pairsight.scoring.fields import FieldCalibration


class AddedWords(BaseModel):
    """The words that came after training. The manifest's pairs are numbered without them."""

    attributes: list[list[str]]
    """For each column."""
    objects: list[str]


class Estimate(BaseModel):
    """The deployed model's expected accuracy on new photos, among all pairs."""

    source: Literal["cross-validation", "validation"]
    images: int
    unseen_share: float
    """The share of new photos that is taken to show an unseen pair."""
    figures: dict[str, Interval]
    """Of the "pair", and of a "seen pair" and an "unseen pair" where the trials have any."""
    fields: dict[str, Interval]
    """By column. In one of lists, the share of the chosen values that is right."""


class Manifest(BaseModel):
    """`run.json`. It is written first when a run starts, and last when it ends."""

    format_version: int = FORMAT_VERSION
    first_format: int = Field(default=FORMAT_VERSION, ge=1)
    """The format in which the run began, and in which `recipe.toml` stays if it is resumed."""
    pairsight_version: str
    status: Literal["starting", "training", "failed", "finished"] = "starting"
    requested: dict[str, Any] = {}
    """The recipe before it was fitted to the data, which a resumed run must ask for again."""
    pretrained: dict[str, dict[str, str | None]] = {}
    method_digest: str | None = None
    """Of the source files of a user's own method."""
    layout: Layout = Field(default_factory=Layout)
    data_source: str | None = None
    data_fingerprint: str | None = None
    listed_pairs: dict[str, list[NamedPair]] | None = None
    candidates: list[tuple[int, int]] | None = None
    """The pairs that the method was told of, if it needs them."""
    best_epoch: int = 0
    mix: dict[str, float] | None = None
    """The weights of the score's terms, for a method that has them fitted."""
    other_mixes: list[dict[str, float]] = []
    """Those of the attribute columns after the first."""
    unnamed_mix_terms: list[str] | None = None
    """The terms of the mix in any tensor file that does not name its own."""
    mixed_validation: dict[str, Any] | None = None
    """The validation figures with those weights. The history's are from before the fit."""
    seconds: float = 0.0
    refit_seen: list[tuple[int, int]] | None = None
    other_refit_seen: list[list[tuple[int, int]]] = []
    feasibility_threshold: float | None = None
    made_split: bool = False
    """Whether pairsight chose every row's side."""
    estimate: Estimate | None = None
    deployed_calibration: FieldCalibration | None = None
    """From cross-validation. Predictions use it in place of `calibration.json`."""
    added: AddedWords | None = None
    checksums: dict[str, str] = {}
    """Of the tensor files, which equal seeds make equal."""
    text_checksums: dict[str, str] = {}
    """Of the other files, which hold paths and times."""

    @property
    def mixes(self) -> list[dict[str, float]]:
        """Each column's mix, if the method has one."""
        return [self.mix, *self.other_mixes] if self.mix else []

    def checksum_of(self, name: str) -> str | None:
        """Return a file's checksum, if one was recorded."""
        return self.checksums.get(name) or self.text_checksums.get(name)
