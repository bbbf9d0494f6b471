"""How a review's answers slow from 1,000 rows to 100,000. They are made up, so no model runs."""

import os
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from reviews import Client, open_desk, serving

from benchmarks.measuring import Inputs, against, seconds
from pairsight.curation.proposals import Proposal, labels_of
from pairsight.data.dataset import Record

_SIZES = (1_000, 100_000)
_REPEATS = 21


def _audit(folder: Path, count: int) -> tuple[list[Record], list[Proposal]]:
    draw = random.Random(0)
    rows = [
        Record(f"{folder}/photos/{n:06}.jpg", f"colour {n % 31}", f"kind {draw.randrange(140)}")
        for n in range(count)
    ]
    return rows, [Proposal(r.path, labels_of(r), draw.random(), labels_of(r)) for r in rows]


def _steps(client: Client, turn: int) -> dict[str, Callable[[], object]]:
    corrected = [[f"colour {turn}"], ["another kind"]]
    return {
        "a page": partial(client.page, after=10 * turn),
        "a page of one label": partial(client.page, label=f"0:colour {turn}"),
        "a search by name": partial(client.page, name=f"{turn:03}"),
        "leaving a row as it is": partial(client.decide, {999 - turn: "open"}),
        "a correction": partial(client.decide, {turn: corrected}),
        "48 corrections": partial(client.decide, dict.fromkeys(range(100, 148), corrected)),
    }


def _write_plainly(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def growth(inputs: Inputs) -> Iterator[str]:
    """Time the page's requests over HTTP. The sizes take turns, so that other load hits both."""
    times: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as servers:
        clients, desks = {}, []
        for count in _SIZES:
            opening = partial(
                open_desk, inputs.scratch / f"{count}.csv", *_audit(inputs.scratch, count)
            )
            took = seconds(lambda opening=opening: desks.append(opening()))
            clients[count] = Client(servers.enter_context(serving(desks[-1])).address)
            yield f"opening {count:,} rows: {took:.2f} s"
        content, plain = (inputs.scratch / f"{_SIZES[-1]}.csv").read_bytes(), []
        for turn in range(_REPEATS):
            plain.append(seconds(partial(_write_plainly, inputs.scratch / "plain", content)))
            for count, client in clients.items():
                for name, step in _steps(client, turn).items():
                    times[name][count].append(seconds(step))
    for name, own in times.items():
        small, large = (1000 * statistics.median(own[count]) for count in _SIZES)
        yield f"{name}: {small:.1f} ms, then {large:.1f} ms; {against(large / small, most=10)}"
    size, alone = len(content) / 1e6, 1000 * statistics.median(plain)
    yield f"writing the larger table's {size:.1f} MB alone: {alone:.1f} ms"
