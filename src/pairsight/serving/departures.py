"""Giving up on a request whose client has left."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request


async def _expire_on_leaving(request: Request, limit: asyncio.Timeout) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    limit.reschedule(asyncio.get_running_loop().time())


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the client leaves. The request's body must have been read."""
    try:
        async with asyncio.timeout(None) as limit:
            watching = asyncio.create_task(_expire_on_leaving(request, limit))
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        if not limit.expired():
            raise
        raise HTTPException(408, "The client left before its answer.") from None
