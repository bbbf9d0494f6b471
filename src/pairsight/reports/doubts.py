"""The labels that are likeliest to be wrong."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pairsight.core.files import file_digest
from pairsight.core.layout import Layout
from pairsight.curation.auditing import Audit, Suspect
from pairsight.data.dataset import Record
from pairsight.model.assessment import Assessment
from pairsight.reports.gallery import Thumbnail, thumbnail

MOST_SHOWN = 240


@dataclass(frozen=True)
class Doubts:
    """What a check of some labels found."""

    checked: int
    disputed: int
    """How many of them the model would label otherwise."""
    shown: list[Thumbnail]


def _differences(suspect: Suspect, layout: Layout) -> Iterator[str]:
    given, likelier = suspect.record, suspect.likelier
    names = [column.name for column in layout.columns]
    fields = [
        *zip(names, given.values, likelier.values, strict=True),
        (layout.object, (given.object,) * bool(given.object), (likelier.object,)),
    ]
    for name, labelled, said in fields:
        if labelled and set(labelled) != set(said):
            yield f"{name}: labelled {', '.join(labelled)}; the model says {', '.join(said)}"


def _is_in_place(record: Record) -> bool:
    try:
        return os.path.isfile(record.path) and file_digest(record.path) == record.digest
    except OSError:
        return False


def audited_doubts(
    audit: Audit, layout: Layout, new_place: Callable[[Record], str | None]
) -> Doubts:
    """Show the most suspect of the rows that the model would label otherwise.

    `new_place` finds a photo that is no longer where the run had it.
    """
    captions = ((row, ". ".join(_differences(row, layout))) for row in audit.rows)
    disputed = [(row, caption) for row, caption in captions if caption]
    shown = []
    for row, differences in disputed[:MOST_SHOWN]:
        record, caption = row.record, f"{differences} (suspicion {row.suspicion:.0%})"
        if path := record.path if _is_in_place(record) else new_place(record):
            shown.append(thumbnail(replace(record, path=path), caption))
        else:
            shown.append(Thumbnail("", record.path, caption))
    return Doubts(len(audit.rows), len(disputed), shown)


def held_out_doubts(assessment: Assessment) -> Doubts:
    """Show the measured photos whose pair the model doubts most, while being sure of another."""
    answers, records = assessment.answers, assessment.data.records
    ranked = np.argsort(answers.label_probability - answers.confidence, kind="stable")
    disputed = ranked[~answers.correct[ranked]]
    shown = [
        thumbnail(
            records[image],
            f"labelled {' '.join(records[image].pair)}; the model says "
            f"{' '.join(assessment.run.vocabulary.names(answers.pairs[image]))} "
            f"({answers.confidence[image]:.0%})",
        )
        for image in disputed[:MOST_SHOWN]
    ]
    return Doubts(len(records), len(disputed), shown)
