"""The names that people give to the sides of a split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from pairsight.core.vocabulary import label_key, tidy
from pairsight.data.dataset import UNUSED

_SIDES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}
_FILLER = "set|dataset|data|images?|imgs?|photos|split|labels?|annotations?|metadata|public|private"
_SIDE_WORD = re.compile(
    rf"(?<![^\W\d_])({'|'.join(_SIDES)})(?=(?:{_FILLER})?(?![^\W\d_]))", re.IGNORECASE
)
_ONLY_FILLER = re.compile(rf"(?:{_FILLER}|of|v|seen|unseen|[\W\d_])*", re.IGNORECASE)


def split_name(cell: str) -> str | None:
    """Return our name for a split, or None if the cell names none."""
    key = label_key(cell)
    return UNUSED if key == UNUSED else _SIDES.get(key)


def find_sides(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Of sibling names, return those that name a side, with that side and the rest of the name.

    A word beside the side's must say nothing, or stand beside another side's too.

    >>> find_sides(["Train Set", "val2017", "toy_train", "mug_test", "mug_dev"]).values()
    dict_values([('train', ''), ('val', ''), ('test', 'mug'), ('val', 'mug')])
    """
    found = {}
    words: dict[str, set[str]] = defaultdict(set)
    for name in names:
        text = unicodedata.normalize("NFKC", tidy(name))
        text = re.sub(r"(?<=[a-z])(?=(Train|Val|Test))", " ", text)
        if split_name(name) == UNUSED:
            found[name] = UNUSED, ""
        elif matches := list(_SIDE_WORD.finditer(text)):
            match = matches[-1]
            rest = (text[: match.start()] + text[match.end() :]).strip(" \t_-.")
            word, rest = label_key(match[1]), "" if _ONLY_FILLER.fullmatch(rest) else rest
            if word in _SIDES:
                found[name] = word, rest
                words[rest].add(word)
    sides = {}
    for name, (word, rest) in found.items():
        side = _SIDES.get(word, UNUSED)
        others = {_SIDES[other] for other in words[rest] if not other.startswith("eval")}
        if word.startswith("eval") and "val" in others:
            side = "test"
        if not rest or len(words[rest]) > 1:
            sides[name] = side, rest
    return sides


def side_in(parts: Iterable[str], sides: dict[str, tuple[str, str]]) -> str | None:
    """Return the side that the first such part of a path names."""
    return next((sides[part][0] for part in parts if part in sides), None)
