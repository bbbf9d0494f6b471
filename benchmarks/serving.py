"""The server's throughput and memory under load, and what a request's options cost."""

import asyncio
import io
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
from PIL import Image
from toy_data import draw_toy_set

import pairsight
from benchmarks.measuring import Inputs, against, seconds
from pairsight.data.dataset import Record
from pairsight.serving.narrowing import PREDICTORS_KEPT
from pairsight.serving.server import MAX_UPLOAD_BYTES

CLIENTS, LOAD_ROUNDS, PHOTOS_A_ROUND = 20, 5, 400


@contextmanager
def _server(run: Path) -> Iterator[tuple[str, Callable[[], float]]]:
    """Serve a run. Yield the address, and a gauge of the server's megabytes."""
    command = [sys.executable, "-m", "pairsight", "serve", run, "--port", "0"]
    environment = psutil.Process().environ() | {"PAIRSIGHT_QUIET": "0"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            yield address, lambda: psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()


@contextmanager
def _served(inputs: Inputs) -> Iterator[tuple[list[Record], httpx.Client, Callable[[], float]]]:
    """Serve a model of `fast`. Yield its rows, a client, and a gauge of the server's megabytes."""
    records = draw_toy_set(inputs.scratch / "images", per_pair=6)
    pairsight.train([(r.path, *r.pair) for r in records], inputs.scratch / "run", "fast", epochs=1)
    with (
        _server(inputs.scratch / "run") as (address, megabytes),
        httpx.Client(base_url=address, trust_env=False, timeout=120) as client,
    ):
        yield records, client, megabytes


def _as_request(path: str) -> bytes:
    """Return all the bytes of a request that sends a photo as a form's file."""
    form = httpx.Request(
        "POST", "http://127.0.0.1/predict", files={"file": Path(path).read_bytes()}
    )
    headers = b"".join(b"%b: %b\r\n" % header for header in form.headers.raw)
    return b"POST /predict HTTP/1.1\r\n" + headers + b"\r\n" + form.read()


async def _send_all(address: str, requests: Sequence[bytes]) -> Counter[int]:
    """Count the replies' statuses. An HTTP library would take a share of the server's cores."""
    url, unsent, statuses = httpx.URL(address), iter(requests), Counter[int]()

    async def client() -> None:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for request in unsent:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
            statuses[int(head.split()[1])] += 1
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return statuses


def load(inputs: Inputs) -> Iterator[str]:
    """Have 20 clients send small JPEGs one by one, in rounds that alternate with `predict`."""
    rows = []
    for record in draw_toy_set(inputs.scratch / "images", per_pair=6):
        path = str(Path(record.path).with_suffix(".jpg"))
        Image.open(record.path).resize((136, 102)).save(path, quality=90)  # UT-Zappos's size.
        rows.append((path, *record.pair))
    run = inputs.scratch / "run"
    model = pairsight.train(rows, run, inputs.recipe, epochs=1, settings=inputs.settings)
    paths = [rows[number % len(rows)][0] for number in range(PHOTOS_A_ROUND)]
    requests = [_as_request(path) for path in paths]
    direct, served, memory = [], [], []
    with _server(run) as (address, megabytes):
        model.predict(paths[: 2 * CLIENTS], cache=False)
        statuses = asyncio.run(_send_all(address, requests[: 2 * CLIENTS]))
        for _ in range(LOAD_ROUNDS):
            direct.append(len(paths) / seconds(lambda: model.predict(paths, cache=False)))
            start = time.perf_counter()
            replies = asyncio.run(_send_all(address, requests))
            served.append(replies[200] / (time.perf_counter() - start))
            statuses += replies
            memory.append(megabytes())
    ratios = [ours / theirs for ours, theirs in zip(served, direct, strict=True)]
    rates = f"served {statistics.median(served):.1f}, `predict` {statistics.median(direct):.1f}"
    yield f"photos a second: {rates}; each round's ratio {[round(r, 2) for r in ratios]}"
    yield f"served over `predict` {against(statistics.median(ratios), least=0.8)}"
    yield f"of {statuses.total()} requests, refused {against(statuses[503], most=0)}"
    yield f"failed otherwise {against(statuses.total() - statuses[200] - statuses[503], most=0)}"
    yield f"MB after each round {[round(m) for m in memory]}"
    yield f"last over first {against(memory[-1] / memory[0], most=1.05)}"


def mixed_clients(inputs: Inputs) -> Iterator[str]:
    """Have 8 clients send 12-megapixel, cut-off and oversized uploads to a model of `fast`."""
    with _served(inputs) as (records, client, megabytes):
        Image.open(records[0].path).resize((4000, 3000)).save(photo := io.BytesIO(), "JPEG")
        uploads = {
            200: photo.getvalue(),
            400: photo.getvalue()[:9000],
            413: bytes(MAX_UPLOAD_BYTES + 1),
        }

        def is_right(status: int) -> bool:
            return client.post("predict", files={"file": uploads[status]}).status_code == status

        right, memory = [], []
        with ThreadPoolExecutor(8) as pool:
            for _ in range(8):
                right += pool.map(is_right, [*uploads] * 16)
                memory.append(megabytes())
    yield f"{sum(right)} of {len(right)} right; MB after each round {[round(m) for m in memory]}"
    yield f"last over first {against(memory[-1] / memory[0], most=1.05)}"


def request_options(inputs: Inputs) -> Iterator[str]:
    """Time a batch and a request's own candidates against plain requests, for a model of `fast`."""
    with _served(inputs) as (records, client, megabytes):
        photo, pairs = Path(records[0].path).read_bytes(), sorted({r.pair for r in records})
        draws = random.Random(0)

        def send(route: str = "predict", photos: int = 1, **options: Any) -> None:
            client.post(route, params=options, files=[("file", photo)] * photos).raise_for_status()

        def send_new_list() -> None:
            send(pairs=[",".join(pair) for pair in draws.sample(pairs, 8)], target_accuracy=0.8)

        plain = seconds(send, 15)
        known = seconds(lambda: send(object=pairs[0][1], target_accuracy=0.8), 15)
        batch = seconds(lambda: send("predict/batch", 32), 3) / 32
        new_list, before = seconds(send_new_list, PREDICTORS_KEPT), megabytes()
        seconds(send_new_list, 6 * PREDICTORS_KEPT)
        growth = megabytes() / before
    yield f"a plain request takes {1000 * plain:.0f} ms; as multiples of that:"
    yield f"a photo in a batch {against(batch / plain, most=1.0)}"
    yield f"a known object with a target, asked before {against(known / plain, most=1.2)}"
    yield f"a new list of pairs with a target {new_list / plain:.2f}"
    yield f"memory after {6 * PREDICTORS_KEPT} more lists {against(growth, most=1.05)}"
