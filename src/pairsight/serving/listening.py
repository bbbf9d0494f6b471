"""Running an application under uvicorn, so that no stalled client holds it up."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from pairsight.core.console import say
from pairsight.core.errors import InputError

HEADER_SECONDS = 10.0
STOP_SECONDS = 5.0
MAX_HEADER_BYTES = 64_000

_LATE = b'{"detail": "The headers did not come in time."}'
_LATE_REPLY = (
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_LATE), _LATE)
)


class _ImpatientProtocol(H11Protocol):
    """uvicorn's own timer runs only after a reply, and the next request's first byte stops it."""

    _header_timer: asyncio.TimerHandle

    def _expect_headers(self) -> None:
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self._close_if_waiting)

    def _close_if_waiting(self) -> None:
        if self.transport.is_closing() or (self.cycle and not self.cycle.response_complete):
            return
        # A browser opens spare connections, and would take a reply on one for its next request's.
        if self.conn.trailing_data[0]:
            self.transport.write(_LATE_REPLY)
        self.transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # asyncio does this only for sockets that it opens. Without it, a reply waits 40 ms.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._expect_headers()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._expect_headers()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)


def _requests(count: int) -> str:
    return f"{count} unfinished request{'s' * (count != 1)}"


class Server(uvicorn.Server):
    """A server that says what it waits for when it is stopped, and does not wait long."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_ImpatientProtocol,
            ws="none",
            lifespan="off",
            log_level="warning",
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        state, clock = self.server_state, asyncio.get_running_loop().time
        if state.tasks:
            say(
                f"Stopping. Waiting up to {STOP_SECONDS:g} s for {_requests(len(state.tasks))}. "
                "Ctrl-C again stops now."
            )
        closing, deadline = asyncio.create_task(super().shutdown(sockets)), clock() + STOP_SECONDS
        while not (closing.done() or self.force_exit) and clock() < deadline:
            await asyncio.wait([closing], timeout=0.1)
        if state.tasks:
            say(f"Cut off {_requests(len(state.tasks))}.")
        # uvicorn's own limit cancels the tasks, which prints a traceback for each.
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.gather(closing, *state.tasks)


def listen(app: ASGIApp, host: str, port: int) -> None:
    """Serve until interrupted."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Change --host or --port."
        ) from error
    with listener:
        shown = f"[{host}]" if ":" in host else host
        say(f"Serving on http://{shown}:{listener.getsockname()[1]}/ until Ctrl-C.")
        Server(app).run([listener])
