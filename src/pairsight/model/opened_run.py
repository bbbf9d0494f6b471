"""A finished run's description: its manifest, recipe and vocabulary, with no weights."""

import os
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.core.settings import Fact
from pairsight.methods.registry import anchored, is_built_in
from pairsight.recipes.resolving import Overrides, flattened, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import RunFolder
from pairsight.runs.integrity import check_opened
from pairsight.runs.manifest import Manifest
from pairsight.runs.own_method import warn_of_changed_code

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


def _moved_method(manifest: Manifest, overrides: Overrides) -> str | None:
    """Return the new place of a user's own method, as the stored recipe may not be edited."""
    stored = str(manifest.requested.get("method", {}).get("name", ""))
    given = str(overrides.get("method.name", ""))
    return None if is_built_in(stored) or is_built_in(given) else anchored(given, Path())


class OpenedRun:
    """Opens a run folder, and refuses one that is unfinished or damaged."""

    def __init__(self, run: str | os.PathLike[str], overrides: Overrides | None = None) -> None:
        self.folder = RunFolder(run)
        self.manifest = self.folder.read_manifest()
        if self.manifest.status == "failed":
            raise InputError(
                f"{self.folder.path}: training failed, and left no model. "
                "Run `pairsight train` again with other settings."
            )
        if self.manifest.status != "finished":
            raise InputError(
                f"{self.folder.path}: training has not finished. "
                "Run the same `pairsight train` command with --resume."
            )
        moved = _moved_method(self.manifest, overrides or {})
        stored = self.folder.read_recipe(self.manifest, moved)
        self.recipe = load_recipe(stored, overrides) if overrides else stored
        self.is_rescored = _changes_scores(stored, self.recipe)
        self.layout = self.manifest.layout
        self.vocabularies = self.folder.read_vocabularies(self.manifest)
        self.vocabulary = self.vocabularies[0]
        check_opened(self.folder, self.manifest)
        warn_of_changed_code(self.folder, self.manifest, self.recipe)

    @property
    def is_refitted(self) -> bool:
        """Whether predictions come from a second model, trained on all the rows."""
        return self.manifest.refit_seen is not None
