"""Predictions as Label Studio tasks, with the labelling config that they fit."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from xml.etree import ElementTree

from pairsight.core.errors import InputError
from pairsight.core.files import write_text
from pairsight.core.layout import Layout
from pairsight.core.outputs import Output, PathLike, check_output, starts_like
from pairsight.core.vocabulary import Vocabulary
from pairsight.curation.headings import free_name, label_headings, label_options
from pairsight.curation.proposals import Proposal, propose

if TYPE_CHECKING:
    from pairsight.model.results import ImageResult

_LOCAL_FILES = "/data/local-files/?d="
_CONFIG_MARK = " Written by pairsight. "
# An export starts with a task's id, so the annotations in one are never replaced.
TASKS = Output(
    "list of Label Studio tasks",
    "--out",
    starts_like(rb'\[\n\{"data": \{"[^"]+": "/data/local-files/[^\n]*"pairsight[^\n]*\}\]\},?\n'),
)
CONFIG = Output(
    "labelling config", "--out", starts_like(rb"<View>\s*<!--%b-->" % _CONFIG_MARK.encode())
)


@dataclass(frozen=True)
class WrittenTasks:
    """The files that were written, and what Label Studio and `train` must be told of them."""

    tasks: Path
    config: Path
    count: int
    folder: Path
    """The folder that holds all the photos. The tasks' addresses start from its parent."""
    train_options: tuple[str, ...]

    def describe(self) -> list[str]:
        """Say how to import the tasks, and how to train on their export."""
        return [
            f"Wrote {self.count:,} tasks to {self.tasks}, and their labelling config to "
            f"{self.config}. Start Label Studio with",
            "  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true",
            f"  LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(self.folder.parent))}",
            f"and add {self.folder} as a Local files storage, without syncing it. Afterwards:",
            f"  pairsight train EXPORT.json --out RUN {shlex.join(self.train_options)}",
        ]


def check_tasks_output(out: Path, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a place for the tasks, or for the config beside them, before any work is done."""
    if out.suffix.lower() != ".json":
        raise InputError(f"{out}: Label Studio's tasks are JSON. Give a name that ends in .json.")
    used = list(inputs)
    check_output(out, TASKS, used)
    check_output(out.with_suffix(".xml"), CONFIG, used)


class _Form:
    """The names that a config and its tasks share. No key of `data` may be a control's name."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.controls = layout, label_headings(layout)
        self.photo, self.address, self.path, self.given = (
            free_name(name, self.controls).replace(" ", "_")
            for name in ("photo", "image", "source_path", "given")
        )

    def config(self, vocabularies: Sequence[Vocabulary], shows_given: bool) -> str:
        view = ElementTree.Element("View")
        view.append(ElementTree.Comment(_CONFIG_MARK))  # type: ignore[arg-type]
        ElementTree.SubElement(view, "Image", name=self.photo, value=f"${self.address}")
        if shows_given:
            ElementTree.SubElement(view, "Header", value=f"Labelled as: ${self.given}")
        words = [*(own.attributes for own in vocabularies), vocabularies[0].objects]
        lists = [*(column.several for column in self.layout.columns), False]
        for name, values, several in zip(self.controls, words, lists, strict=True):
            ElementTree.SubElement(view, "Header", value=name)
            choice = "multiple" if several else "single"
            control = ElementTree.SubElement(
                view, "Choices", name=name, toName=self.photo, choice=choice, showInline="true"
            )
            for value in values:
                ElementTree.SubElement(control, "Choice", value=value)
        ElementTree.indent(view)
        return ElementTree.tostring(view, "unicode") + "\n"

    def task(self, proposal: Proposal, root: Path, version: str, shows_given: bool) -> Any:
        path = os.path.abspath(proposal.path)
        relative = os.fsencode(Path(path).relative_to(root).as_posix())
        data = {self.address: _LOCAL_FILES + quote(relative), self.path: path}
        if shows_given:
            data[self.given] = ", ".join(word for own in proposal.given or () for word in own)
        result = [
            {"from_name": name, "to_name": self.photo, "type": "choices", "value": {"choices": own}}
            for name, own in zip(self.controls, proposal.labels, strict=True)
            if own
        ]
        prediction = {"model_version": version, "score": proposal.certainty, "result": result}
        return {"data": data, "predictions": [prediction]}


def write_proposals(
    out: Path,
    layout: Layout,
    vocabularies: Sequence[Vocabulary],
    proposals: Sequence[Proposal],
    run_name: str = "",
) -> WrittenTasks:
    """Write a task for each proposal, in order, and the config beside them as an .xml file."""
    check_tasks_output(out)
    if not proposals:
        raise InputError(f"{out}: no photo could be read, so there is no task. Check the paths.")
    try:
        folder = Path(os.path.commonpath({Path(os.path.abspath(p.path)).parent for p in proposals}))
    except ValueError:
        raise InputError(
            f"{out}: the photos are on several drives, and Label Studio serves one folder. "
            "Write the tasks of each drive apart."
        ) from None
    form, version = _Form(layout), f"pairsight {run_name}".strip()
    shows_given = any(proposal.given for proposal in proposals)
    tasks = (json.dumps(form.task(own, folder.parent, version, shows_given)) for own in proposals)
    write_text(out, "[\n" + ",\n".join(tasks) + "\n]\n")
    write_text(config := out.with_suffix(".xml"), form.config(vocabularies, shows_given))
    options = ("--image-column", form.path, *label_options(layout))
    return WrittenTasks(out, config, len(proposals), folder, options)


def write_tasks(
    out: Path,
    layout: Layout,
    vocabularies: Sequence[Vocabulary],
    results: "Iterable[ImageResult]",
    run_name: str = "",
) -> WrittenTasks:
    """Like `write_proposals`, for results whose `image` is a path. An error gets no task."""
    check_tasks_output(out)
    proposals = [propose(result, layout) for result in results if result.error is None]
    return write_proposals(out, layout, vocabularies, proposals, run_name)
