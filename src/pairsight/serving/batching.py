"""Loading items on a few threads, and passing all that are ready through one more, together.

No timer gathers a pass. Items pile up while the previous one runs, so a lone item starts at once.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from pairsight.core.console import say
from pairsight.core.errors import first_line

Item = TypeVar("Item")
Result = TypeVar("Result")
_Value = TypeVar("_Value")


def _settle(outcomes: Sequence[tuple[asyncio.Future[Result], Result | Exception]]) -> None:
    for future, outcome in outcomes:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _deliver(
    futures: Sequence[asyncio.Future[Result]], outcomes: Sequence[Result | Exception]
) -> None:
    """Wake each event loop once, however many of its futures there are."""
    by_loop = defaultdict(list)
    for future, outcome in zip(futures, outcomes, strict=True):
        if not future.done():
            by_loop[future.get_loop()].append((future, outcome))
    for loop, own in by_loop.items():
        loop.call_soon_threadsafe(_settle, own)


class Batcher(Generic[Item, Result]):
    """Gives `work` up to `size` items at a time, in the order in which they were loaded.

    An item goes from its loader straight to the working thread, which therefore never waits for
    the event loop. The caller bounds how many are submitted.
    """

    def __init__(
        self, work: Callable[[Sequence[Item]], Sequence[Result]], size: int, loaders: int
    ) -> None:
        self._work, self._size = work, size
        self._loaders, self._worker = ThreadPoolExecutor(loaders), ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._ready: list[tuple[asyncio.Future[Result], Item]] = []
        """Whenever it holds anything, exactly one pass is scheduled and has yet to start."""

    def submit(self, load: Callable[[], Item]) -> asyncio.Future[Result]:
        """Return the item's result, or its own exception. Cancelling it drops the item."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._loaders.submit(self._load, future, load)
        return future

    def between_passes(self, task: Callable[[], _Value]) -> asyncio.Future[_Value]:
        """Run something else on the working thread."""
        return asyncio.get_running_loop().run_in_executor(self._worker, task)

    def _load(self, future: asyncio.Future[Result], load: Callable[[], Item]) -> None:
        if future.done():
            return
        try:
            item = load()
        except Exception as error:
            _deliver([future], [error])
            return
        with self._lock:
            if not self._ready:
                self._worker.submit(self._pass)
            # Dropped items no longer count against the caller's bound, so they must not pile up.
            self._ready = [*self._wanted(), (future, item)]

    def _wanted(self) -> list[tuple[asyncio.Future[Result], Item]]:
        return [(future, item) for future, item in self._ready if not future.done()]

    def _pass(self) -> None:
        with self._lock:
            wanted = self._wanted()
            taken, self._ready = wanted[: self._size], wanted[self._size :]
            if self._ready:
                self._worker.submit(self._pass)
        if taken:
            futures, items = zip(*taken, strict=True)
            _deliver(futures, self._outcomes(items))

    def _outcomes(self, items: Sequence[Item]) -> Sequence[Result | Exception]:
        try:
            return self._work(items)
        except Exception as error:
            if len(items) == 1:
                return [error]
            say(f"A shared pass failed ({first_line(error)}). Trying its {len(items)} parts alone.")
        return [self._outcomes([item])[0] for item in items]
