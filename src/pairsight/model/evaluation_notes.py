"""Saying which images and which model some figures are of, and what they cannot show."""

from collections.abc import Iterator

from pairsight.model.held_out import HeldOut
from pairsight.model.opened_run import OpenedRun

_LABELS_SHOWN = 10


def describe_labels(counts: dict[str, dict[str, int]]) -> str:
    """List labels, by column, with their numbers of rows."""
    parts = []
    for column, own in counts.items():
        shown = [f"{label!r} ({count:,})" for label, count in list(own.items())[:_LABELS_SHOWN]]
        more = f" and {len(own) - len(shown):,} more" * (len(own) > len(shown))
        parts.append(f"{column} {', '.join(shown)}{more}")
    return "; ".join(parts)


def describe_images(run: OpenedRun, data: HeldOut) -> Iterator[str]:
    """Say what was left out, and which model answers."""
    if data.left_out:
        yield f"Left out {data.left_out.describe()}."
    if 0 < data.new_images < len(data.records):
        own = len(data.records) - data.new_images
        yield f"{data.new_images:,} of the images are new, and {own:,} are the run's own."
    if data.group_mates:
        yield (
            f"{data.group_mates:,} of the new images are in a group that the model trained on, "
            "which may flatter the figures."
        )
    if run.is_refitted and not data.new_images:
        yield (
            "These figures describe the first model. Predictions come from the refitted one, "
            "which trained on these images too and so cannot be tested on them. To measure that "
            "one, give new photos: RUN DATA."
        )
    elif run.is_refitted and data.left_out:
        yield (
            "These figures describe the refitted model, which trained on all of the run's rows. "
            "Without DATA, the first model is measured on the run's held-out ones."
        )


def describe_limits(run: OpenedRun, data: HeldOut, split: str, paired: int) -> Iterator[str]:
    """Say what the figures cover. `paired` of the images have one pair in the first column."""
    if paired < len(data.records) or run.vocabularies[1:]:
        yield (
            f"The pairs' figures are of the {paired:,} images, among "
            f"{len(data.records):,}, that have an object and exactly one value of "
            f"{run.layout.columns[0].name!r}. Each field's are of all that have its label."
        )
    if "lists" in run.layout.forms and run.recipe.data.unlisted == "unknown":
        yield "mAP has to count an unlisted value as absent, so here it is a lower bound."
    if run.manifest.added is not None:
        yield "The added words' probabilities are not calibrated on photos of their own."
    if split == "val" and data.new_images < len(data.records):
        yield "Validation data chose the epoch, any mix and the operating point."
