"""The shapes of the server's replies, as `/openapi.json` publishes them."""

from pydantic import BaseModel, Field

from pairsight.model.results import Choice, Prediction


class Named(BaseModel):
    """A photo's likeliest pairs, its object, and each column's likeliest values, best first."""

    image: str
    predictions: list[Prediction]
    unsure: bool = Field(description="By `min_probability` or `target_accuracy`.")
    unfamiliar: bool | None = Field(description="Null if the model cannot tell.")
    familiarity: float | None = Field(description="0 to 1. Higher is more like training photos.")
    object: Choice
    attributes: dict[str, list[Choice]]
    preview: str | None = None


class Unreadable(BaseModel):
    """A photo of a batch that could not be read."""

    image: str
    error: str


class Terms(BaseModel):
    """What holds for all the answers of a request."""

    model_version: str
    promise: list[str] | None = Field(None, description="What `target_accuracy` comes to.")


class Answer(Terms, Named):
    """The reply for one photo."""


class Batch(Terms):
    """A result for each photo, in the order in which they were sent."""

    results: list[Named | Unreadable]


class Failure(BaseModel):
    """The cause and the remedy."""

    detail: str


class Labels(BaseModel):
    """The names that answers are made of. Pairs are of the first column."""

    model_version: str
    object_column: str
    objects: list[str]
    attributes: dict[str, list[str]] = Field(description="Each column's values.")
    pairs: int = Field(description="How many pairs the server chooses among.")
    seen_pairs: list[tuple[str, str]] = Field(description="Those of them that training saw.")


class Figure(BaseModel):
    """An accuracy and its 95% interval, in percent."""

    value: float
    low: float
    high: float


class Accuracy(BaseModel):
    """What training expects of the model on new photos, with every pair as a candidate."""

    source: str
    images: int
    figures: dict[str, Figure]
    fields: dict[str, Figure]


class ModelFacts(BaseModel):
    """Which model answers."""

    model_version: str = Field(description="A digest of the model and its candidates.")
    pairsight_version: str
    backbone: str
    name: str | None = Field(description="That of the run's folder.")
    method: str | None
    estimate: Accuracy | None
