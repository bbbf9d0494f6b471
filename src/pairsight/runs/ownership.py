"""Who may write to a run folder, and whether what it holds may be continued or replaced."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from pairsight.core.errors import InputError
from pairsight.core.files import PARTIAL_SUFFIX
from pairsight.core.settings import Fact
from pairsight.recipes.resolving import flattened
from pairsight.recipes.schema import Recipe, parse_recipe
from pairsight.runs.folder import MANIFEST, OWN_FILES, TENSORBOARD, Manifest, RunFolder
from pairsight.runs.replacement import accept_draft, discard_draft, draft_of, finish_replacing

_LOCK = ".lock"


@contextmanager
def sole_writer(folder: RunFolder) -> Iterator[None]:
    """Hold the run's lock, which the system releases if the process dies."""
    path, existed = folder.path, folder.path.exists()
    if existed and not folder.has(MANIFEST):
        names = [entry.name for entry in path.iterdir()] if path.is_dir() else [path.name]
        if not path.is_dir() or any(not name.startswith(".") for name in names):
            raise InputError(
                f"{path}: exists and is not a run. Choose a new or empty --out folder."
            )
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{path}: another process is writing this run. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Choose another --out folder."
        ) from error
    try:
        for place in (path, draft_of(folder).path):
            for leftover in place.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
        finish_replacing(folder)
        yield
    finally:
        lock.release()
        if not existed and not folder.has(MANIFEST):
            with suppress(OSError):
                (path / _LOCK).unlink(missing_ok=True)
                path.rmdir()


def earlier_run(folder: RunFolder, resume: bool, overwrite: bool) -> Manifest | None:
    """Return the run to continue, if any, and refuse to replace one unasked."""
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other. Pass one of them.")
    if overwrite or not folder.has(MANIFEST):
        return None
    manifest = folder.read_manifest()
    if manifest.status in ("starting", "failed"):
        return None
    if not resume:
        finished = manifest.status == "finished"
        state = "a finished run. Pass" if finished else "an unfinished run. Pass --resume, or"
        if has_replacement(folder):
            state = "a run and its unfinished replacement. Pass --resume, or"
        raise InputError(
            f"{folder.path}: holds {state} --overwrite to replace it, or choose another --out."
        )
    return manifest


def has_replacement(folder: RunFolder) -> bool:
    """Whether a replacement of the run was begun, and can be resumed."""
    return draft_of(folder).has(MANIFEST)


def place_to_write(
    folder: RunFolder, resume: bool, overwrite: bool
) -> tuple[RunFolder, Manifest | None]:
    """Return the folder or, to spare the run in it, its draft, with any run to continue there."""
    if resume and has_replacement(folder):
        return draft_of(folder), earlier_run(draft_of(folder), resume=True, overwrite=False)
    earlier = earlier_run(folder, resume, overwrite)
    return draft_of(folder) if overwrite and folder.has(MANIFEST) else folder, earlier


def conclude(folder: RunFolder, written: RunFolder) -> None:
    """Make what was written, and is now finished, the folder's run."""
    if written.path != folder.path:
        accept_draft(folder)


def abandon(folder: RunFolder, written: RunFolder) -> None:
    """Give up a training that resuming would only repeat. A run that it was to replace stays."""
    if written.path != folder.path:
        discard_draft(folder)
    else:
        folder.write_manifest(folder.read_manifest().model_copy(update={"status": "failed"}))


def require_same_recipe(folder: RunFolder, manifest: Manifest, requested: dict[str, Any]) -> None:
    """Refuse to continue a run under settings that would change its result."""
    # Parsing fills in the settings that were added after the run began.
    started = parse_recipe(manifest.requested, str(folder.path / MANIFEST)).to_tables()
    old, new = flattened(started), flattened(requested)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key) and key not in Recipe.keys_with(Fact.FREE_ON_RESUME):
            raise InputError(
                f"{folder.path}: was started with {key} = {old.get(key)!r}, not {new.get(key)!r}. "
                "Resume with the same settings, or start again with --overwrite."
            )


def require_same_data(folder: RunFolder, manifest: Manifest, source: str, fingerprint: str) -> None:
    """Refuse to continue a run on other images, labels or sides."""
    if manifest.data_fingerprint != fingerprint:
        raise InputError(
            f"{source}: its images, labels or split have changed since {folder.path} was started. "
            "Restore them, or start again with --overwrite."
        )


def require_same_weights(folder: RunFolder, earlier: Manifest, now: Manifest) -> None:
    """Refuse to continue a run on other pretrained weights."""
    for role, pin in now.pretrained.items():
        if earlier.pretrained.get(role, {}).get("fingerprint") != pin["fingerprint"]:
            raise InputError(
                f"{pin['name']}: its weights have changed since {folder.path} was started. "
                "Restore them, or start again with --overwrite."
            )


def start_afresh(folder: RunFolder, manifest: Manifest) -> None:
    """Mark the folder as starting, and delete an earlier run's files. Other files stay."""
    discard_draft(folder)
    folder.write_manifest(manifest)
    for name in set(OWN_FILES) - {MANIFEST}:
        (folder.path / name).unlink(missing_ok=True)
    shutil.rmtree(folder.path / TENSORBOARD, ignore_errors=True)
