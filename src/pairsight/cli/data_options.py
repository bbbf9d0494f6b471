"""The options that say how to read a table, declared once for every command that reads one."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

Command = Callable[..., None]
Given = dict[str, Any]
"""The `[data]` settings that the user gave. The rest keep the recipe's or the run's values."""

Encoding = Annotated[
    str | None, Option(help="The encoding of tables and lists, if it cannot be detected.")
]

_OPTIONS = {
    "image_column": Annotated[str | None, Option(help="The column of image paths or ids.")],
    "attribute_column": Annotated[
        list[str] | None, Option(metavar="TEXT", help="A column of attributes. Can be repeated.")
    ],
    "object_column": Annotated[str | None, Option(help="The column of objects.")],
    "several": Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="An attribute column whose cells are lists. Can be repeated."
        ),
    ],
    "unlisted": Annotated[
        Literal["absent", "unknown"] | None,
        Option(help="What it means that such a list lacks a value. By default, absent."),
    ],
    "partial": Annotated[bool | None, Option(help="Use rows with blank labels too.")],
    "group_column": Annotated[
        str | None,
        Option(help="Rows that share this column's value stay on one side of the split."),
    ],
    "split_column": Annotated[
        str | None, Option(help="The column of train, val and test, or a flag for one of them.")
    ],
    "new_split": Annotated[bool | None, Option(help="Drop a split that the data has.")],
    "split_like": Annotated[
        str | None, Option(metavar="RUN", help="Keep this run's photos on the sides that it has.")
    ],
    "folders": Annotated[
        str | None,
        Option(metavar="PATTERN", help="What the folders' names are, such as object/attribute."),
    ],
    "sample": Annotated[
        int | None, Option(min=1, metavar="N", help="Use a seeded sample of this many images.")
    ],
    "sample_seed": Annotated[
        int | None, Option(min=0, metavar="N", help="Chooses the sample. By default, 0.")
    ],
    "images": Annotated[
        str | None,
        Option(metavar="DIR", help="Where image paths start. By default, beside the table."),
    ],
    "encoding": Encoding,
    "skip_unusable": Annotated[
        bool | None,
        Option(
            help="List the rows that cannot be used, and go on. By default, as the recipe says."
        ),
    ],
}


def _adding(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Make a decorator that puts the options in place of a command's `data_settings` argument."""
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            values = {option.name: arguments.pop(option.name) for option in added}
            given = {
                name: value for name, value in values.items() if value not in (None, "", [], [""])
            }
            if "images" in given:
                given["images"] = str(Path(given["images"]).expanduser().absolute())
            command(**arguments, data_settings=given)

        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.name != "data_settings"] + added
        # Typer reads both.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


for_splitting = _adding()
for_checking = _adding(without=("skip_unusable", "split_like"))
for_evaluating = _adding(
    without=("group_column", "unlisted", "sample", "sample_seed", "split_like")
)
for_comparing = _adding(without=("unlisted", "split_like"))
for_photos = _adding(without=tuple(_OPTIONS.keys() - {"image_column", "images", "encoding"}))
