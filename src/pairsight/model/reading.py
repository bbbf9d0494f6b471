"""Reading other data as a run's own was read."""

import os
from contextlib import suppress
from itertools import product
from typing import Any

from pairsight.core.errors import InputError
from pairsight.core.settings import Fact
from pairsight.data.dataset import Dataset, DataSettings
from pairsight.data.sources import Source, read_data
from pairsight.model.opened_run import OpenedRun


def _label_form(run: OpenedRun, settings: DataSettings) -> dict[str, Any]:
    """Return the settings without which other data would not read as the run's did."""
    form: dict[str, Any] = {"partial": run.recipe.data.partial}
    if {"columns", "lists"}.intersection(run.layout.forms):
        columns, given = run.layout.columns, settings.model_copy(update={"several": ()})
        names = given.attribute_columns or [column.name for column in columns]
        lists = [name for name, own in zip(names, columns, strict=False) if own.several]
        form |= {"attribute_column": names, "several": lists}
    return form


def read_like_the_run(run: OpenedRun, source: Source, settings: DataSettings | None) -> Dataset:
    """Column names that the run was given are tried first, unless the caller gives others."""
    settings = settings or DataSettings()
    columns = set(DataSettings.keys_with(Fact.NAMES_A_COLUMN))
    given = settings.model_dump(exclude_none=True, exclude_unset=True)
    remembered = run.recipe.data.model_dump(include=columns, exclude_none=True)
    same_table = isinstance(source, str | os.PathLike) and (
        os.path.abspath(source) == run.manifest.data_source
    )
    if same_table:
        remembered = run.recipe.data.model_dump(exclude_none=True)
    source = source if not hasattr(source, "__next__") else list(source)  # type: ignore[arg-type]
    form = _label_form(run, settings)
    as_trained = {"several": run.recipe.data.several, "partial": run.recipe.data.partial}
    forms = [as_trained] * ("attribute_column" not in given and len(form) > 1) + [form]
    grouped = run.recipe.data.model_dump(include={"group_column"}, exclude_none=True)
    for groups, earlier in product([grouped] * bool(grouped) + [{}], forms):
        with suppress(InputError):
            return read_data(source, DataSettings(**(remembered | groups | earlier | given)))
    return read_data(source, DataSettings(**(form | given)))


def require_same_columns(run: OpenedRun, data: Dataset) -> None:
    """Refuse data whose attribute columns do not answer to the run's, one by one."""
    if len(data.layout.columns) != len(run.layout.columns):
        names = ", ".join(repr(column.name) for column in run.layout.columns)
        raise InputError(
            f"{data.source}: was read with {len(data.layout.columns)} attribute column(s), and the "
            f"run has {names}. Name one for each, in that order, with --attribute-column."
        )
    for own, theirs in zip(run.layout.columns, data.layout.columns, strict=True):
        if theirs.several and not own.several:
            raise InputError(f"The run names one value of {own.name!r}. Leave out --several.")


def may_skip(run: OpenedRun, settings: DataSettings | None) -> bool:
    """Whether to go on without unusable rows: as the caller says, or else as the run does."""
    said = settings is not None and "skip_unusable" in settings.model_fields_set
    return (settings if settings and said else run.recipe.data).skip_unusable
