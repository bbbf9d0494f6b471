"""Hidden folders in which a result is put together before it is moved into place."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Hold a folder's lock, which the system releases if the process dies, and then delete both."""
    path = folder.with_name(f"{folder.name}.lock")
    with FileLock(path, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows cannot delete it while it is held.
                path.unlink()


@contextmanager
def staging_folder(parent: Path, purpose: str, contents: Sequence[str]) -> Iterator[Path]:
    """Yield a new folder in `parent`, after deleting those that killed processes left there.

    `contents` are patterns for all that it may hold. A folder with anything else is the user's.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for earlier in list(parent.glob(f".{purpose}.*")):
        with suppress(OSError):  # It is in use, another user's, or not a folder.
            ours = all(any(map(entry.match, contents)) for entry in earlier.iterdir())
            if ours and not earlier.is_symlink():
                with _owning(earlier):
                    pass
    folder = parent / f".{purpose}.{uuid.uuid4().hex[:8]}"
    with _owning(folder):
        folder.mkdir()
        yield folder
