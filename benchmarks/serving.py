"""The server's memory under mixed traffic, and what a request's options cost."""

import io
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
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


@contextmanager
def _served(inputs: Inputs) -> Iterator[tuple[list[Record], httpx.Client, Callable[[], float]]]:
    """Serve a model of `fast`. Yield its rows, a client, and a gauge of the server's megabytes."""
    records = draw_toy_set(inputs.scratch / "images", per_pair=6)
    pairsight.train([(r.path, *r.pair) for r in records], inputs.scratch / "run", "fast", epochs=1)
    command = [sys.executable, "-m", "pairsight", "serve", inputs.scratch / "run", "--port", "0"]
    environment = psutil.Process().environ() | {"PAIRSIGHT_QUIET": "0"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
                yield records, client, lambda: psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()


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
