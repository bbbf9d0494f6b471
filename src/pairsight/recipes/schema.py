"""The schema of a recipe: a whole run in one TOML file."""

from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from pairsight.backbones.settings import Area, BackboneSettings, TextSettings
from pairsight.core.devices import Precision
from pairsight.core.errors import InputError, suggestion
from pairsight.core.settings import Fact, Settings
from pairsight.data.batches import PartnerSource
from pairsight.data.dataset import DataSettings
from pairsight.methods.interface import Method
from pairsight.methods.registry import find_method, is_built_in

World = Literal["closed", "open"]
TrackerName = Literal["none", "wandb", "mlflow"]


class TrainingSettings(Settings):
    """The `[training]` table: schedule, selection and hardware."""

    epochs: int = Field(default=50, ge=0, le=100_000)
    batch_size: PositiveInt = 256
    min_batches: PositiveInt = 1
    """A small data set gets smaller batches (down to 16), so that an epoch has this many."""
    accumulate: PositiveInt = 1
    optimiser: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: float = Field(default=5e-4, gt=0)
    backbone_learning_rate: float | None = Field(default=None, gt=0)
    text_learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float = Field(default=5e-5, ge=0)
    schedule: Literal["constant", "cosine"] = "constant"
    halve_every: int = Field(default=0, ge=0)
    """Halve an otherwise constant rate after this many epochs. 0 never does."""
    warm_up: float = Field(default=0.0, ge=0, lt=1)
    """The share of all steps over which the rate rises from zero."""
    clip_norm: float | None = Field(default=None, gt=0)
    partners: PartnerSource = "dataset"
    select_on: World = "closed"
    keep: Annotated[Literal["best", "last", "auto"], Fact.NEEDS_ITS_TABLE] = "best"
    """The epoch with the best validation AUC, or the last. "auto" needs enough images to choose."""
    patience: int = Field(default=0, ge=0)
    """Stop after this many epochs without a better validation AUC. 0 never stops early."""
    refit: bool | Literal["auto"] = False
    """Then train a second model on all rows. "auto" does so unless the data gave a split."""
    folds: Annotated[int, Fact.NEEDS_ITS_TABLE] = Field(default=0, ge=0, le=20)
    """Cross-validate, if the backbone is frozen. With 0, validation images stand in for that."""
    unseen_share: Annotated[float | None, Fact.NEEDS_ITS_TABLE] = Field(default=None, gt=0, lt=1)
    """Of new photos, how many will show a pair that the model never saw. By default, a guess."""
    device: Annotated[str, Fact.FREE_ON_RESUME] = "auto"
    precision: Precision = "auto"
    compile: Annotated[bool, Fact.FREE_ON_RESUME] = False
    tensorboard: Annotated[bool, Fact.FREE_ON_RESUME] = False
    tracker: Annotated[TrackerName, Fact.FREE_ON_RESUME, Fact.NEEDS_ITS_TABLE] = "none"
    """Log the recipe and each epoch to Weights & Biases or MLflow."""
    checkpoint_seconds: Annotated[float, Fact.FREE_ON_RESUME] = Field(default=60.0, ge=0)

    @field_validator("folds")
    @classmethod
    def _not_one_fold(cls, folds: int) -> int:
        if folds == 1:
            raise InputError("training.folds must be 0, for none, or at least 2.")
        return folds


class BudgetSettings(Settings):
    """The `[budget]` table: the bounds of an "auto" `backbone.area`, `tune` and the like."""

    minutes: float = Field(default=4.0, gt=0, le=1e6)
    """For the backbone's work, at a nominal speed for the kind of device."""
    areas: tuple[Area, ...] = Field(default=(15_092, 20_580, 27_440), min_length=1)
    images_to_tune: int = Field(default=10_000, ge=0)
    """With fewer training images, nothing is tuned."""
    least_gflop: float = Field(default=0.0, ge=0)
    """A photo's work at the smallest area. Stated here, it can rule a backbone out undownloaded."""
    patch_gigabytes: float = Field(default=4.0, ge=0)
    """The most cache that an "auto" `method.patchwise` may fill with the photos' patches."""


class FeasibilitySettings(Settings):
    """The `[feasibility]` table: filtering unlikely pairs out of the open world."""

    words: tuple[str, ...] = ()
    """Word vector files or text models. None at all turns the filter off."""
    table: str | None = None
    """In place of `words`: a table with the columns attribute, object and score."""
    least_kept: float = Field(default=0.9, ge=0, le=1)
    """The share of validation's unseen pairs that must pass the filter. CSP's search has 0."""

    @property
    def is_on(self) -> bool:
        """Whether the recipe gives a source of feasibility."""
        return bool(self.words or self.table)


class Origin(Settings):
    """The `[origin]` table: the keys whose values others chose. The rest are ours."""

    paper: Annotated[tuple[str, ...], Fact.FREE_ON_RESUME] = ()
    release: Annotated[tuple[str, ...], Fact.FREE_ON_RESUME] = ()


class Recipe(Settings):
    """Everything that decides a run, other than its data."""

    description: Annotated[str, Fact.FREE_ON_RESUME] = ""
    seed: int = Field(default=0, ge=0, lt=2**32)
    method: dict[str, Any]
    """The method's `name`, beside its own settings."""
    backbone: BackboneSettings = BackboneSettings()
    text: TextSettings = TextSettings()
    training: TrainingSettings = TrainingSettings()
    budget: BudgetSettings = BudgetSettings()
    feasibility: FeasibilitySettings = FeasibilitySettings()
    data: DataSettings = DataSettings()
    origin: Origin = Origin()
    fallback: dict[str, Any] = Field(default_factory=dict)
    """Values, by dotted key, for a run that cannot have a dual encoder. A key that is set
    afterwards leaves this table, so that a user's choice holds either way."""

    @field_validator("method")
    @classmethod
    def _complete_method(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "name" not in table:
            raise InputError('[method] has no name. Add one, or a line like extends = "deca".')
        own = {key: value for key, value in table.items() if key != "name"}
        settings = find_method(str(table["name"])).settings_type.model_validate(own)
        return {"name": table["name"], **settings.model_dump(mode="json", exclude_none=True)}

    @model_validator(mode="after")
    def _holds_for_whole_steps(self) -> Self:
        period = self.method.get("prompt_period", 1) if is_built_in(self.method["name"]) else 1
        if period > 1 and period % self.training.accumulate:
            raise InputError(
                "method.prompt_period must be 1 or a multiple of training.accumulate, or the "
                "held prototypes would be out of date."
            )
        return self

    @property
    def method_type(self) -> type[Method]:
        """The method's class."""
        return find_method(self.method["name"])

    @property
    def method_settings(self) -> Settings:
        """The method's own settings."""
        own = {key: value for key, value in self.method.items() if key != "name"}
        return self.method_type.settings_type.model_validate(own)

    def to_tables(self) -> dict[str, Any]:
        """Return plain values, as TOML holds them."""
        unused = None if self.fallback else {"fallback"}
        return self.model_dump(mode="json", exclude=unused, exclude_none=True)

    def to_toml(self) -> str:
        """Return a file that reads back as this recipe."""
        return tomli_w.dumps(self.to_tables())


def known_keys(tables: dict[str, Any]) -> list[str]:
    """List the dotted keys that a recipe with this method can have."""
    keys = ["seed", "description", "method.name"]
    method = tables.get("method")
    if isinstance(method, dict) and "name" in method:
        own = find_method(str(method["name"])).settings_type.model_fields
        keys += [f"method.{key}" for key in own]
    for name, field in Recipe.model_fields.items():
        keys += [f"{name}.{key}" for key in getattr(field.annotation, "model_fields", ())]
    return keys


def parse_recipe(tables: dict[str, Any], source: str) -> Recipe:
    """Validate a recipe, wording each mistake by its key."""
    try:
        return Recipe.model_validate(tables)
    except ValidationError as error:
        mistakes: dict[str, str] = {}
        for mistake in error.errors():
            key = ".".join(map(str, mistake["loc"][:2]))
            if isinstance(cause := mistake.get("ctx", {}).get("error"), InputError):
                raise InputError(f"{source}: {cause}") from None
            if mistake["type"] == "extra_forbidden":
                mistakes[key] = f"{key} is not a setting. {suggestion(key, known_keys(tables))}"
            elif mistake["type"] == "missing" and len(mistake["loc"]) == 1:
                mistakes[key] = 'Add a [method] table with a name, or a line like extends = "deca".'
            else:
                mistakes.setdefault(key, f"{key} cannot be {mistake['input']!r}. {mistake['msg']}.")
        raise InputError(f"{source}: " + " ".join(mistakes.values())) from None
