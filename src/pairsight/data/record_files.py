"""Files that hold records and not lines of cells: JSON, annotation tasks and Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError, first_line, import_extra

Numbered = tuple[int, Any]


def json_records(name: str, text: str) -> Iterator[Numbered]:
    """Yield the values of JSON Lines, or the items of a JSON list."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while True:
        start = position
        while position < len(text) and text[position] in " \t\r\n,":
            position += 1
        if position == len(text):
            return
        line += text.count("\n", start, position)
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name}: is not valid JSON ({error}). Write one object on each line."
            ) from error
        yield from enumerate(value, 1) if isinstance(value, list) else [(line, value)]
        line += text.count("\n", position, end)
        position = end


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _answers(task: dict[str, Any]) -> dict[str, list[str]]:
    """Return what each control was given in the latest annotation. Predictions are no labels."""
    done = [entry for entry in _dicts(task.get("annotations")) if not entry.get("was_cancelled")]
    done.sort(key=lambda entry: str(entry.get("updated_at") or entry.get("created_at") or ""))
    answers: dict[str, list[str]] = {}
    for result in _dicts(done[-1].get("result")) if done else ():
        value, kind = result.get("value"), str(result.get("type"))
        given = value.get(kind, value.get("text")) if isinstance(value, dict) else None
        if given is not None and "from_name" in result:
            items = given if isinstance(given, list) else [given]
            # A choice from a taxonomy is the path to it.
            leaves = (item[-1] if isinstance(item, list) and item else item for item in items)
            own = answers.setdefault(str(result["from_name"]), [])
            own += [leaf for leaf in dict.fromkeys(map(str, leaves)) if leaf not in own]
    return answers


def flatten_tasks(records: Iterable[Numbered]) -> list[Numbered]:
    """If records have `data` and `annotations`, give each key and each control a column."""
    tasks = list(records)
    if not all(isinstance(t, dict) and isinstance(t.get("data"), dict) for _, t in tasks):
        return tasks
    if not any("annotations" in task for _, task in tasks):
        return tasks
    answers = [_answers(task) for _, task in tasks]
    blanks = dict.fromkeys((control for given in answers for control in given), "")
    return [
        (n, task["data"] | blanks | given) for (n, task), given in zip(tasks, answers, strict=True)
    ]


def _as_a_cell(path: Path, key: str, value: Any) -> Any:
    if not isinstance(value, dict) or value.keys() != {"bytes", "path"}:
        return value
    if value["bytes"]:
        raise InputError(
            f"{path}: the column {key!r} holds the photos themselves. Save them as files, and "
            "give a table of their paths."
        )
    return value["path"]


def parquet_records(path: Path) -> Iterator[Numbered]:
    """Yield a Parquet file's rows."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    try:
        with parquet.ParquetFile(path) as file:
            # Neither raw bytes nor vectors can be labels, and they can be most of a file.
            names = [
                field.name
                for field in file.schema_arrow
                if not re.search(r"^\w*binary|list<\w+: (float|double|halffloat)", str(field.type))
            ]
            batches = file.iter_batches(batch_size=1024, columns=names)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield number, {key: _as_a_cell(path, key, value) for key, value in row.items()}
    except InputError:
        raise
    except Exception as error:  # Arrow has types of its own.
        raise InputError(
            f"{path}: cannot be read as Parquet ({first_line(error)}). Write it again, or as CSV."
        ) from error
