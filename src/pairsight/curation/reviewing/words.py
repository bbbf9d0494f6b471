"""The words that a field can take: the run's, and those that were typed since."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pairsight.core.errors import InputError
from pairsight.core.layout import MAX_VALUES_IN_A_CELL, Layout
from pairsight.core.vocabulary import label_key, tidy, to_words
from pairsight.curation.proposals import Labels
from pairsight.data.cells import is_blank, read_single_values
from pairsight.data.labels import MAX_LABEL_LENGTH


def word_key(word: str) -> str:
    """Return what the spellings that `train` reads as one label have in common."""
    return to_words(label_key(word))


class Field:
    """An attribute column, or the object."""

    def __init__(self, name: str, several: bool, known: Iterable[str]) -> None:
        self.name, self.several = name, several
        self._known = {word_key(word): word for word in known}
        self._exact = set(self._known.values())
        self._new: Counter[str] = Counter()

    @property
    def words(self) -> list[str]:
        """The run's words, and the new ones that some decision still uses."""
        return sorted([*self._exact, *+self._new], key=str.casefold)

    def count(self, words: Iterable[str], change: int) -> None:
        """Note that a decision has begun, or ceased, to use these words."""
        self._new.update({word: change for word in words if word not in self._exact})

    def _spelled(self, typed: str) -> str:
        if typed in self._exact:
            return typed
        word, usual = tidy(typed), self._known | {word_key(new): new for new in +self._new}
        if word_key(word) in usual:
            return usual[word_key(word)]
        if len(word) > MAX_LABEL_LENGTH:
            raise InputError(f"A label has over {MAX_LABEL_LENGTH} characters. Shorten it.")
        if is_blank(word):
            raise InputError(f"{word!r} would be read as a blank. Choose another word.")
        if any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in word):
            raise InputError(f"{word!r} holds a character that is not text. Type it again.")
        if not self.several and read_single_values([word, *usual.values()])[word] != [word]:
            raise InputError(
                f"{word!r} looks like several values, and {self.name} takes one. Keep one, or join "
                "them with a hyphen."
            )
        return word

    def read(self, typed: Sequence[str]) -> tuple[str, ...]:
        """Return a cell's values in their usual spellings, or refuse what `train` would."""
        most = MAX_VALUES_IN_A_CELL if self.several else 1
        if len(typed) > most:
            raise InputError(f"{self.name} takes at most {most}. Remove some of its values.")
        return tuple(sorted({word_key(w): w for w in map(self._spelled, typed)}.values()))


class Fields:
    """All the fields of a layout."""

    def __init__(self, layout: Layout, known: Sequence[Iterable[str]]) -> None:
        """`known` has each attribute column's words, and then the objects."""
        forms = [*((own.name, own.several) for own in layout.columns), (layout.object, False)]
        self.each = [Field(*form, words) for form, words in zip(forms, known, strict=True)]
        self.may_be_blank = layout.has_blanks

    def count(self, labels: Labels | None, change: int) -> None:
        """Like `Field.count`, for all of a decision's labels."""
        for field, words in zip(self.each, labels or (), strict=False):
            field.count(words, change)

    def read(self, typed: Sequence[Sequence[str]]) -> Labels:
        """Like `Field.read`, for all of a photo's labels."""
        if len(typed) != len(self.each):
            raise InputError(f"A photo has {len(self.each)} fields, not {len(typed)}.")
        labels = tuple(field.read(own) for field, own in zip(self.each, typed, strict=True))
        lacking = [field.name for field, own in zip(self.each, labels, strict=True) if not own]
        if lacking and not (self.may_be_blank and any(labels)):
            raise InputError(f"It has no {lacking[0]}. Give it one, or leave the photo out.")
        return labels
