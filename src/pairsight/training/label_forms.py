"""Refusing labels that a recipe cannot learn from, before any work is done."""

from pairsight.core.errors import InputError
from pairsight.data.dataset import Dataset, DataSettings
from pairsight.data.label_tables import chosen_columns
from pairsight.recipes.schema import Recipe

_WORDS = {
    "columns": "several attribute columns",
    "lists": "several values in a cell (--several)",
    "blanks": "rows with blank labels (--partial)",
}


def _asked_forms(settings: DataSettings) -> list[str]:
    asked = {
        "columns": "attribute 2" in chosen_columns(settings),
        "lists": settings.several,
        "blanks": settings.partial,
    }
    return [form for form, wanted in asked.items() if wanted]


def require_label_forms(recipe: Recipe, forms: list[str] | None = None) -> None:
    """Refuse the forms that the method lacks. By default, those that the settings ask for."""
    forms = _asked_forms(recipe.data) if forms is None else forms
    method = recipe.method_type
    if lacking := [form for form in forms if form not in method.label_forms]:
        raise InputError(
            f"The method {recipe.method['name']} cannot learn from {_WORDS[lacking[0]]}. Use the "
            "recipe default, fast, best or linear, or give each photo one attribute and one object."
        )
    if forms and recipe.feasibility.is_on and not method.reads_feasibility:
        raise InputError(
            f"A feasibility filter needs one pair a photo, not {_WORDS[forms[0]]}. Leave out the "
            "recipe's [feasibility] table."
        )


def require_labels(data: Dataset) -> None:
    """Refuse data in which a column is blank in every row of training or of validation."""
    names = [*(column.name for column in data.layout.columns), data.layout.object]
    for split in ("train", "val") if data.layout.has_blanks else ():
        filled = {(*map(bool, r.values), bool(r.object)) for r in data.part(split)}
        for name, column in zip(names, zip(*filled, strict=True), strict=True):
            if not any(column):
                raise InputError(
                    f"{data.source}: the column {name!r} is blank in every {split} row. "
                    "Fill in more of its cells, or leave the column out."
                )
