"""Dividing folders' names into two labels, as their siblings show."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pairsight.core.vocabulary import label_key

Halves = tuple[str, str]
_SEPARATOR = re.compile(r"[\s_,+.-]+")
_FIRM = re.compile(r"__|--| - |,")


class _Cut(NamedTuple):
    halves: Halves
    keys: Halves
    mark: str


def _key(text: str) -> str:
    return _SEPARATOR.sub(" ", label_key(text)).strip()


def _cuts(name: str) -> list[_Cut]:
    cuts = []
    for match in _SEPARATOR.finditer(name):
        left, right = name[: match.start()], name[match.end() :]
        in_a_number = left[-1:].isdigit() and right[:1].isdigit() and match[0] in ("-", ".", ",")
        if left and right and not in_a_number:
            halves = left.replace("_", " ").strip(), right.replace("_", " ").strip()
            cuts.append(_Cut(halves, (_key(left), _key(right)), match[0]))
    return cuts


def _plain_cut(name: str) -> _Cut | None:
    """Cut at the only underscore or, in a name without any, at the only space."""
    parts = [part for part in name.split("_") if part.strip()] if "_" in name else name.split()
    if len(parts) != 2:
        return None
    return _Cut((parts[0], parts[1]), (_key(parts[0]), _key(parts[1])), "_" if "_" in name else " ")


def _only(cuts: list[_Cut]) -> _Cut | None:
    return cuts[0] if len(cuts) == 1 else None


def _firm_cut(cuts: list[_Cut]) -> _Cut | None:
    firm = [cut for cut in cuts if _FIRM.search(cut.mark)]
    longest = max((len(cut.mark) for cut in firm), default=0)
    return _only([cut for cut in firm if len(cut.mark) == longest])


def is_firmly_divided(name: str) -> bool:
    """Whether a name has one mark that no label has inside it, such as three underscores."""
    return _firm_cut(_cuts(name)) is not None


class _Siblings:
    """What a level's names show of its labels."""

    def __init__(self, cuts: dict[str, list[_Cut]]) -> None:
        self._known: tuple[set[str], set[str]] = set(), set()
        self._partners: dict[tuple[int, str], set[str]] = defaultdict(set)
        for cut in (cut for own in cuts.values() for cut in own):
            self._partners[0, cut.keys[0]].add(cut.keys[1])
            self._partners[1, cut.keys[1]].add(cut.keys[0])

    def learn(self, cuts: Collection[_Cut]) -> None:
        for side, known in enumerate(self._known):
            known.update(cut.keys[side] for cut in cuts)

    def recurring(self, cut: _Cut) -> int:
        """Count the halves that could be in other names too."""
        return sum(len(self._partners[half]) > 1 for half in enumerate(cut.keys))

    def support(self, cut: _Cut) -> tuple[int, bool]:
        """Count the halves that are known labels, and say whether both are in other names too."""
        known = sum(key in self._known[side] for side, key in enumerate(cut.keys))
        return known, self.recurring(cut) == 2

    def best(self, cuts: list[_Cut]) -> _Cut | None:
        most = max(map(self.support, cuts), default=(0, False))
        return _only([cut for cut in cuts if self.support(cut) == most]) if any(most) else None


def divide_names(names: Collection[str]) -> dict[str, Halves]:
    """Return the two halves of each name that has only one good reading.

    >>> list(divide_names(["red_mug", "sea_green_mug", "red-tea-pot", "odds and ends"]).values())
    [('red', 'mug'), ('sea green', 'mug'), ('red', 'tea-pot')]
    """
    cuts = {name: _cuts(name) for name in names}
    plain = {name: cut for name in names if (cut := _plain_cut(name))}
    marks = Counter(own[0].mark for own in cuts.values() if len(own) == 1)
    usual = max(marks, key=lambda mark: (marks[mark], mark == "_", mark), default="_")
    siblings, sure = _Siblings(cuts), {}
    for name, own in cuts.items():
        if firm := _firm_cut(own):
            sure[name] = plain.get(name, firm)
        elif len(own) == 1 and name in plain:
            sure[name] = plain[name]
        elif len(own) == 1 and own[0].mark == usual and siblings.recurring(own[0]):
            sure[name] = own[0]
    siblings.learn(sure.values())

    chosen = dict(sure)
    for name in plain.keys() - sure.keys():
        # Where the others are `red mug`, the underscore of `sea_green mug` is inside a label.
        rival = _only([cut for cut in cuts[name] if cut.mark == usual and usual != "_"])
        outvoted = rival and siblings.support(rival)[0] > siblings.support(plain[name])[0]
        chosen[name] = rival if rival and outvoted else plain[name]
    new = chosen
    while True:
        siblings.learn(new.values())
        new = {n: cut for n in names if n not in chosen and (cut := siblings.best(cuts[n]))}
        if not new:
            return {name: chosen[name].halves for name in names if name in chosen}
        chosen |= new


def sharing(names: Collection[str]) -> int:
    """Count the halves, from 0 to 2, in which most of the names both differ and share labels."""
    pairs = {(_key(a), _key(b)) for a, b in divide_names(names).values()}
    counts = [Counter(labels) for labels in zip(*pairs, strict=True)]
    if len(pairs) <= len(names) / 2 or any(len(labels) < 2 for labels in counts):
        return 0
    return sum(max(labels.values()) > 1 for labels in counts)
