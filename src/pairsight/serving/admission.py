"""Letting a few requests in at a time. The others wait in line, with their uploads unread."""

import asyncio

from fastapi import HTTPException


def _busy(cause: str) -> HTTPException:
    detail = f"The server is busy: {cause}. Try again shortly."
    return HTTPException(503, detail, {"Retry-After": "1"})


class Gate:
    """`async with` holds one of its places. Past the line's length or time, it refuses with 503."""

    def __init__(self, places: int, most_waiting: int, seconds: float) -> None:
        self._places, self._most_waiting = asyncio.Semaphore(places), most_waiting
        self._seconds, self._waiting = seconds, 0

    async def __aenter__(self) -> None:
        if not self._places.locked():
            await self._places.acquire()
            return
        if self._waiting >= self._most_waiting:
            raise _busy("its queue is full")
        self._waiting += 1
        try:
            async with asyncio.timeout(self._seconds):
                await self._places.acquire()
        except TimeoutError:
            raise _busy(f"no place came free in {self._seconds:g} s") from None
        finally:
            self._waiting -= 1

    async def __aexit__(self, *error: object) -> None:
        self._places.release()
