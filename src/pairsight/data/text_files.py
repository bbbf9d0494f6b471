"""Text files in the encodings that people's programs save them in."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.core.photos import LFS_CAUSE, LFS_START

MAX_FILE_BYTES = 500_000_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_LEGACY = ["cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
# What Western text never holds, but other code pages show when they are read as Windows-1252:
# long runs of accents, symbols inside words, and accented capitals after small letters.
_NOT_WESTERN = re.compile(
    r"[^\x00-\x7f]{4}|[\x81\x8d\x8f\x90\x9d\xa4\xa6\xa8\xac\xaf\xb8\u0192\u02c6\u02dc\u2020\u2021]"
    r"|[\xa1-\xb3\xb5\xb6\xb9-\xbf][a-z]{2}|[a-z][\xa5\xb9\xbe\xbf\xc0-\xd6\u0160\u0152\u017d\u0178]"
    r"|(?<![A-Za-z\x80-\xff])[\xc0-\xff]{2,}(?![A-Za-z\x80-\xff])"
)


@dataclass(frozen=True)
class Text:
    """A file's content, and a note if its encoding had to be inferred."""

    text: str
    note: str | None = None


def read_bytes(path: Path) -> bytes:
    """Read a table or list, within the size limit."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path}: larger than the limit of {MAX_FILE_BYTES // 10**6} MB. "
                "Remove the columns that are not needed."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if content.startswith(LFS_START):
        raise InputError(f"{path}: {LFS_CAUSE}")
    return content


def _decodes(content: bytes, encoding: str) -> str | None:
    try:
        return content.decode(encoding)
    except UnicodeError:
        return None


def _legacy_encoding(path: Path, content: bytes) -> str:
    western = _decodes(content, "cp1252")
    mixed = re.search(rb"[\xc2\xc3][\x80-\xbf][a-z]", content)
    if western is not None and not mixed and not _NOT_WESTERN.search(western):
        return "cp1252"
    from charset_normalizer import from_bytes

    # Only the words with unknown bytes carry evidence, and paths would drown them out.
    words = re.findall(rb"[^,;\t\r\n]*[\x80-\xff][^,;\t\r\n]*", content[:1_000_000])
    guesses = list(from_bytes(b" ".join(words), cp_isolation=_LEGACY))
    if guesses and not mixed and guesses[0].coherence >= 0.3:
        rivals = [guess for guess in guesses[1:] if guess.chaos <= guesses[0].chaos]
        if all(rival.coherence < guesses[0].coherence - 0.1 for rival in rivals):
            return guesses[0].encoding
    example = guesses[0].encoding if guesses else "mac_roman"
    raise InputError(
        f"{path}: is not UTF-8, and its encoding cannot be told for certain. Save it as "
        f"'CSV UTF-8', or pass e.g. --encoding {example}."
    )


def read_text(path: Path, encoding: str | None = None) -> Text:
    """Decode a file as `encoding`, or as its byte-order mark or its content shows."""
    content, note = read_bytes(path), None
    encoding = encoding or next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and content[:400].count(0) > len(content[:400]) / 8:
        little = content[1:400:2].count(0) > content[0:400:2].count(0)
        encoding = "utf-16-le" if little else "utf-16-be"
    if encoding is None and _decodes(content, "utf-8") is None:
        if b"\0" in content:
            raise InputError(f"{path}: is not a text file. Save it as CSV or xlsx.")
        encoding = _legacy_encoding(path, content)
        note = f"{path}: read as {encoding}. If names look wrong, save it as UTF-8."
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"No encoding is called {encoding!r}. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise InputError(
            f"{path}: is not valid {encoding} ({error}). Save it again as 'CSV UTF-8'."
        ) from error
    return Text(text.replace("\ufeff", "").rstrip("\x1a\0"), note)
