"""Keeping decisions on disk: a log that only grows, and the table, which is replaced whole.

A decision is appended to the log, with the table's checksums before and after it, and then the
table is written. After a kill between the two, the table is one step behind and is written again.
"""

import glob
import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from pairsight.core.errors import InputError, PairsightError, first_line
from pairsight.core.files import PARTIAL_SUFFIX, write_bytes, write_text
from pairsight.core.outputs import Output, PathLike, check_output, starts_like
from pairsight.curation.proposals import labels_of
from pairsight.curation.reviewing.table import Decision, NextTable
from pairsight.data.dataset import Record

_LOG = Output("log of decisions", "--out", starts_like(rb'\{"pairsight_review": '))
_CHANGES = TypeAdapter(list[tuple[str, Decision | None]])


def log_of(table: Path) -> Path:
    """Return the place of a table's log."""
    return table.with_name(f"{table.name}.decisions")


def check_table_output(path: Path, inputs: Iterable[PathLike | None]) -> None:
    """Refuse a path unless it is new or has a log. The ledger checks that the two agree."""
    if path.suffix.lower() != ".csv":
        raise InputError(
            f"{path}: the reviewed table is CSV. Give --out a name that ends in .csv"
            + ", or pass --label-studio" * (path.suffix.lower() == ".json")
            + "."
        )
    used, log = list(inputs), log_of(path)
    check_output(path, Output("reviewed table", "--out", lambda _: log.is_file()), used)
    check_output(log, _LOG, used)


@contextmanager
def sole_reviewer(path: Path) -> Iterator[None]:
    """Hold a table's lock, which the system releases if the process dies."""
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{path}: another `pairsight review` is writing it. Stop that, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Choose another --out."
        ) from error
    try:
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def rows_digest(records: Sequence[Record], fields: int) -> str:
    """Identify the rows that a review starts from."""
    rows = [fields, *sorted((record.path, labels_of(record)) for record in records)]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:32]


class Ledger:
    """Saves a table's decisions, after reading those of earlier sittings."""

    def __init__(self, path: Path, table: NextTable, rows: str) -> None:
        """`rows` is the `rows_digest` of the table's records."""
        self.path, self.table, self._log = path, table, log_of(path)
        self._checksums: list[int] = []
        """The table's, before and after the latest entry."""
        self._length, self._rows = 0, rows
        if self._log.exists() and self._log.stat().st_size:
            self._replay()
        self._require_ours()

    def begin(self) -> None:
        """Write the table as it stands, which must come before any decision is saved."""
        self._require_ours()
        if not self._length:
            write_text(self._log, json.dumps({"pairsight_review": 1, "rows": self._rows}) + "\n")
            self._length = self._log.stat().st_size
        self._write({}, self.table.content())

    def _replay(self) -> None:
        content = self._log.read_bytes()
        # What follows the last line's end was cut off by a kill, and was never reported as saved.
        self._length = content.rfind(b"\n") + 1
        decisions: dict[str, Decision | None] = {}
        try:
            header, *entries = map(json.loads, content[: self._length].splitlines())
            is_same = header["rows"] == self._rows
            for entry in entries:
                decisions.update(_CHANGES.validate_python(entry["changes"]))
                self._checksums = list(entry["table"])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._log}: is damaged ({first_line(error)}). {self.path.name} still has the "
                "labels. Train on it, and review that run with another --out."
            ) from error
        if not is_same:
            raise InputError(
                f"{self.path}: belongs to the review of a run with other rows, as {self._log.name} "
                "shows. Nothing was written. Choose another --out."
            )
        self.table.apply(decisions)

    def _require_ours(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b""
        if content and zlib.crc32(content) not in self._checksums:
            raise InputError(
                f"{self.path}: another program has changed it. Rename it to keep those changes, "
                "and the review writes its own table again."
            )
        self._checksum = zlib.crc32(content)

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_mtime_ns, status.st_size
        return None

    def _write(self, changes: Mapping[str, Decision | None], content: bytes | None) -> None:
        checksums = [self._checksum, self._checksum if content is None else zlib.crc32(content)]
        listed = _CHANGES.dump_python(list(changes.items()))
        line = json.dumps({"changes": listed, "table": checksums}).encode() + b"\n"
        try:
            with self._log.open("r+b") as log:
                log.truncate(log.seek(self._length))
                log.write(line)
                log.flush()
                os.fsync(log.fileno())
            if content is not None:
                write_bytes(self.path, content)
        except (OSError, PairsightError):
            with suppress(OSError):
                os.truncate(self._log, self._length)
            raise
        self._length += len(line)
        self._checksums, self._checksum, self._written = checksums, checksums[1], self._stamp()

    def save(self, changes: Mapping[str, Decision | None]) -> None:
        """Make decisions durable, or raise and leave everything as it was."""
        before = {path: self.table.decision(path) for path in changes}
        changed = self.table.apply(changes)
        try:
            if is_touched := self._stamp() != self._written:
                self._require_ours()
            self._write(changes, self.table.content() if changed or is_touched else None)
        except PairsightError:
            self.table.apply(before)
            raise
        except OSError as error:
            self.table.apply(before)
            raise PairsightError(
                f"{error.filename or self._log}: cannot be written ({error.strerror}). Free some "
                "disk space, or put the file back."
            ) from error
