"""From what a user brings to a verified, split data set."""

from collections.abc import Callable
from dataclasses import replace

from pairsight.core.console import say
from pairsight.data.dataset import Dataset, DataSettings, list_problems
from pairsight.data.sources import Source, read_data
from pairsight.data.splits import describe_split, ensure_split
from pairsight.data.verification import Verified, crossing_duplicates, verify


def prepare_data(
    source: Source,
    settings: DataSettings,
    seed: int,
    verifier: Callable[[Dataset], Verified] = verify,
) -> Dataset:
    """Read, verify and split the data, telling the user what was found and what was held out."""
    data, sketches = verifier(read_data(source, settings))
    for line in data.require_usable(settings.skip_unusable):
        say(line)
    data = ensure_split(replace(data, notes=[]), settings, seed)
    for line in data.notes + describe_split(data):
        say(line)
    if copies := crossing_duplicates(data, sketches):
        say(
            f"{len(copies):,} held-out images are near-duplicates of training images, which "
            "flatters the figures. A --group-column keeps such images together.\n"
            + list_problems(copies, limit=3)
        )
    return data
