"""The server's memory under mixed traffic."""

import io
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from PIL import Image
from toy_data import draw_toy_set

import pairsight
from benchmarks.measuring import Inputs, against
from pairsight.serving.server import MAX_UPLOAD_BYTES


def mixed_clients(inputs: Inputs) -> Iterator[str]:
    """Have 8 clients send 12-megapixel, cut-off and oversized uploads to a model of `fast`."""
    records = draw_toy_set(inputs.scratch / "images", per_pair=6)
    pairsight.train([(r.path, *r.pair) for r in records], inputs.scratch / "run", "fast", epochs=1)
    Image.open(records[0].path).resize((4000, 3000)).save(photo := io.BytesIO(), "JPEG")
    uploads = {
        200: photo.getvalue(),
        400: photo.getvalue()[:9000],
        413: bytes(MAX_UPLOAD_BYTES + 1),
    }
    command = [sys.executable, "-m", "pairsight", "serve", inputs.scratch / "run", "--port", "0"]
    environment = psutil.Process().environ() | {"PAIRSIGHT_QUIET": "0"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            client = httpx.Client(base_url=address, trust_env=False, timeout=120)

            def is_right(status: int) -> bool:
                return client.post("predict", files={"file": uploads[status]}).status_code == status

            right, memory = [], []
            with ThreadPoolExecutor(8) as pool:
                for _ in range(8):
                    right += pool.map(is_right, [*uploads] * 16)
                    memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        finally:
            server.terminate()
    yield f"{sum(right)} of {len(right)} right; MB after each round {[round(m) for m in memory]}"
    yield f"last over first {against(memory[-1] / memory[0], most=1.05)}"
