"""Replacing a run so that its folder holds a whole one at every moment.

The new run is made in a folder inside the old. Renaming that folder is the one step that makes it
the run: readers prefer it from then on, until its files have been copied to their usual places.
"""

import shutil

from pairsight.core.files import replacing
from pairsight.runs.folder import ACCEPTED, MANIFEST, OWN_FILES, TENSORBOARD, RunFolder

_DRAFT, _SPENT = ".replacement", ".spent"


def draft_of(folder: RunFolder) -> RunFolder:
    """Return the folder in which a run's replacement is made."""
    return RunFolder(folder.path / _DRAFT)


def discard_draft(folder: RunFolder) -> None:
    """Delete a replacement. It is renamed first, so that no part of it can be resumed."""
    if draft_of(folder).path.exists():
        draft_of(folder).path.rename(folder.path / _SPENT)
        shutil.rmtree(folder.path / _SPENT)


def accept_draft(folder: RunFolder) -> None:
    """Make the finished replacement the run."""
    draft_of(folder).path.rename(folder.path / ACCEPTED)
    finish_replacing(folder)


def finish_replacing(folder: RunFolder) -> None:
    """Put an accepted replacement's files in place. After a kill, this can be done again."""
    accepted, spent = folder.path / ACCEPTED, folder.path / _SPENT
    if spent.exists():
        shutil.rmtree(spent)
    if not accepted.exists():
        return
    # With the manifest first, a release that knows no replacements refuses the mixed files.
    for name in sorted(OWN_FILES, key=lambda name: name != MANIFEST):
        if (accepted / name).exists():
            with replacing(folder.path / name) as partial:
                shutil.copyfile(accepted / name, partial)
        else:
            (folder.path / name).unlink(missing_ok=True)
    shutil.rmtree(folder.path / TENSORBOARD, ignore_errors=True)
    if (accepted / TENSORBOARD).exists():
        shutil.copytree(accepted / TENSORBOARD, folder.path / TENSORBOARD)
    accepted.rename(spent)
    shutil.rmtree(spent)
