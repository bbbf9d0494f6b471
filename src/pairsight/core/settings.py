"""The base of every table in a recipe, and the facts that a setting can carry."""

from enum import Enum, auto

from pydantic import BaseModel, ConfigDict


class Fact(Enum):
    """Attached to a setting with `Annotated`, so that no list of settings is kept elsewhere."""

    FREE_AFTER_TRAINING = auto()
    """It may differ when a finished run is opened."""
    FREE_ON_RESUME = auto()
    """It may differ when a run is resumed, as it changes the result by rounding at most."""
    DECIDES_FEATURES = auto()
    """Another value needs other cached features."""
    FITTED = auto()
    """A run may choose it from its data, device or budget, and keeps that choice when resumed."""
    NAMES_A_COLUMN = auto()
    """It names a column that other tables for the same run are likely to have too."""
    NEEDS_ITS_TABLE = auto()
    """It came after release 0.1, so its bare name goes to any other setting that has it."""


class Settings(BaseModel):
    """Typed, immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def keys_with(cls, fact: Fact) -> list[str]:
        """List the settings that carry a fact. Those of inner tables have dotted keys."""
        keys = []
        for name, field in cls.model_fields.items():
            if fact in field.metadata:
                keys.append(name)
            elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                keys += [f"{name}.{key}" for key in field.annotation.keys_with(fact)]
        return keys
