"""A finished run's description: its manifest, recipe and vocabulary, with no weights."""

import os

from pairsight.core.errors import InputError
from pairsight.core.settings import Fact
from pairsight.recipes.resolving import Overrides, flattened, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import RunFolder

_FREE_SETTINGS = Recipe.keys_with(Fact.FREE_AFTER_TRAINING)


def _changes_scores(stored: Recipe, asked: Recipe) -> bool:
    """Whether the overrides change how pairs are scored. Those that need training are refused."""
    before, after = flattened(stored.to_tables()), flattened(asked.to_tables())
    changed = {key for key in after if before.get(key) != after[key]} - set(_FREE_SETTINGS)
    scoring = [f"method.{name}" for name in stored.method_type.scoring_settings]
    if fixed := sorted(changed - set(scoring)):
        raise InputError(
            f"{fixed[0]} cannot change after training. "
            f"These can: {', '.join([*scoring, *_FREE_SETTINGS])}."
        )
    return bool(changed)


class OpenedRun:
    """Opens a run folder, and refuses one that is unfinished or damaged."""

    def __init__(self, run: str | os.PathLike[str], overrides: Overrides | None = None) -> None:
        self.folder = RunFolder(run)
        self.manifest = self.folder.read_manifest()
        if self.manifest.status != "finished":
            raise InputError(
                f"{self.folder.path}: training has not finished. "
                "Run the same `pairsight train` command with --resume."
            )
        stored = self.folder.read_recipe(self.manifest)
        self.recipe = load_recipe(stored, overrides) if overrides else stored
        self.is_rescored = _changes_scores(stored, self.recipe)
        self.vocabulary = self.folder.read_vocabulary()

    @property
    def is_refitted(self) -> bool:
        """Whether predictions come from a second model, trained on all the rows."""
        return self.manifest.refit_seen is not None
