"""Noticing that a user's own method is no longer the code that a run was trained with."""

from pairsight.core.console import say
from pairsight.methods.registry import code_digest
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import RunFolder
from pairsight.runs.manifest import Manifest


def warn_of_changed_code(folder: RunFolder, manifest: Manifest, recipe: Recipe) -> None:
    """Warn, and no more, as an edit may be harmless. Format 1 has no digest to compare."""
    name = recipe.method["name"]
    if manifest.method_digest and manifest.method_digest != code_digest(name):
        say(
            f"Warning: the code of {name} has changed since {folder.path} was started, so its "
            "results may differ. Restore the code, or train again with --overwrite."
        )
