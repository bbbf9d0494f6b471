"""Requests that arrive together. The backbone is held in mid-pass, so that no test is timed."""

import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from fastapi import HTTPException
from PIL import Image
from served import assert_same

from pairsight.backbones.image_tower import PIXELS
from pairsight.model.predictor import Predictor
from pairsight.serving import answering, server
from pairsight.serving.admission import Gate

pytest_plugins = ["served"]

PASS = 8
PAIRS = [("pale red", "day"), ("green", "night"), ("green", "day")]


def run_alone(scenario):
    """Run on a thread, as the browser tests leave an event loop running on the main one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, scenario).result()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


class Held:
    """An application whose backbone notes the size of each pass, and refuses a black photo."""

    def __init__(self, model, patch):
        patch.setattr(server, "WAIT_SECONDS", 600)
        patch.setattr(answering, "PHOTOS_PER_PASS", PASS)
        self.answerer = answering.Answerer(model.predictor(), model, server.MAX_UPLOAD_BYTES)
        patch.setattr(server, "Answerer", lambda *arguments: self.answerer)
        self.app = server.create_app(model.predictor(), run=model)
        self.client = httpx.AsyncClient(
            transport=httpx.ASGITransport(self.app, raise_app_exceptions=False),
            base_url="http://127.0.0.1",
        )
        self.passes, self.free = [], threading.Event()
        self.free.set()

    def before_pass(self, tower, inputs):
        pixels = inputs[0][PIXELS]
        self.passes.append(len(pixels))
        self.free.wait()
        if not pixels.flatten(1).any(1).all():
            raise RuntimeError("a black photo")

    def send(self, route="/predict", **request):
        return asyncio.create_task(self.client.post(route, **request))

    async def hold(self, photo):
        """Start a lone request, and keep the backbone in its pass."""
        self.passes.clear()
        self.free.clear()
        self.lone = self.send(content=photo)
        await until(lambda: self.passes == [1])

    async def until_decoded(self, count):
        await until(lambda: len(self.answerer._batcher._wanted()) == count)

    async def release(self, *sent):
        self.free.set()
        assert (await self.lone).status_code == 200
        return await asyncio.gather(*sent)


@pytest.fixture
def held(served_model, monkeypatch):
    held = Held(served_model, monkeypatch)
    with served_model.deployed.tower.register_forward_pre_hook(held.before_pass):
        yield held
        held.free.set()


@pytest.fixture(scope="module")
def photos(toy_records):
    return [Path(record.path).read_bytes() for record in toy_records[::13]]


def test_different_options_share_a_pass_and_get_their_lone_answers(
    served_model, held, photos, monkeypatch
):
    asked = [
        {"top_k": 1},
        {"top_k": 2, "object": "day"},
        {"top_k": 9, "target_accuracy": 0.6},
        {"top_k": 5, "pairs": PAIRS},
        {"top_k": 3, "object": "day", "target_accuracy": 0.999},
        {"top_k": 3, "min_probability": 1},
    ]
    scored, name = [], Predictor.name

    def counting(predictor, features, top_k):
        scored.append(len(features.pooled))
        return name(predictor, features, top_k)

    def send_all():
        for photo, options in zip(photos, asked, strict=False):
            listed = {"pairs": [",".join(pair) for pair in PAIRS]} if "pairs" in options else {}
            yield held.send(content=photo, params=options | listed)

    async def scenario():
        # Options that were seen before need no turn at the model, which is about to be held.
        await asyncio.gather(*send_all())
        await held.hold(photos[-1])
        sent = list(send_all())
        await held.until_decoded(len(asked))
        monkeypatch.setattr(Predictor, "name", counting)
        return await held.release(*sent)

    replies = run_alone(scenario())
    assert (held.passes, scored[0], sorted(scored[1:])) == ([1, 6], 1, [1, 2, 3])
    monkeypatch.undo()
    for reply, photo, options in zip(replies, photos, asked, strict=False):
        assert_same(reply.json(), *served_model.predict(photo, **options))


def test_a_bad_photo_or_a_failure_spoils_no_other_answer(served_model, held, photos):
    Image.new("RGB", (32, 32)).save(black := io.BytesIO(), "PNG")

    async def scenario():
        await held.hold(photos[-1])
        contents = photos[0], black.getvalue(), photos[1][:200], photos[1]
        sent = [held.send(content=content) for content in contents]
        sent.append(held.send(content=photos[2], params={"object": "none such"}))
        await held.until_decoded(3)
        return await held.release(*sent)

    replies = run_alone(scenario())
    assert [reply.status_code for reply in replies] == [200, 500, 400, 200, 400]
    assert held.passes == [1, 3, 1, 1, 1]
    for reply, result in zip(replies[::3], served_model.predict(photos[:2], 5), strict=True):
        assert_same(reply.json(), result)


def test_a_client_that_leaves_gives_up_its_photos_and_its_room(held, photos):
    files = [("file", photos[0])] * 40
    form = held.client.build_request("POST", "/predict/batch", files=files)
    scope = {"type": "http", "method": "POST", "path": form.url.path, "query_string": b""}
    scope["headers"] = [(name.lower(), value) for name, value in form.headers.raw]

    async def scenario():
        await held.hold(photos[-1])
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": form.read()})
        leaving = asyncio.create_task(held.app(scope, incoming.get, outgoing.put))
        await held.until_decoded(2 * PASS)
        incoming.put_nowait({"type": "http.disconnect"})
        await until(leaving.done)
        assert outgoing.get_nowait()["status"] == 408
        staying = held.send("/predict/batch", files=files[: 2 * PASS])
        await held.until_decoded(2 * PASS)
        return await held.release(staying)

    (reply,) = run_alone(scenario())
    assert (len(reply.json()["results"]), held.passes) == (2 * PASS, [1, PASS, PASS])


def test_batches_put_two_passes_at_most_ahead_of_a_single_photo(held, photos, monkeypatch):
    top_ks, name_together = [], answering.name_together

    def noting(network, questions):
        top_ks.extend(question.top_k for question in questions)
        return name_together(network, questions)

    async def scenario():
        await held.hold(photos[-1])
        monkeypatch.setattr(answering, "name_together", noting)
        files = [("file", photo) for photo in photos]
        batches = [held.send("/predict/batch", files=files) for _ in range(3)]
        await held.until_decoded(2 * PASS)
        single = held.send("/predict?top_k=1", content=photos[0])
        await held.until_decoded(2 * PASS + 1)
        return await held.release(single, *batches)

    assert {reply.status_code for reply in run_alone(scenario())} == {200}
    assert (top_ks.index(1), len(top_ks), max(held.passes)) == (2 * PASS, 3 * len(photos) + 1, PASS)


def test_more_clients_than_places_are_all_answered(held, photos):
    async def scenario():
        await held.hold(photos[-1])
        sent = [held.send(content=photos[0]) for _ in range(server.MAX_REQUESTS + 5)]
        await held.until_decoded(server.MAX_REQUESTS - 1)
        return await held.release(*sent)

    assert {reply.status_code for reply in run_alone(scenario())} == {200}


def test_a_large_body_is_read_whole(served_model, held, photos):
    Image.open(io.BytesIO(photos[0])).resize((700, 700)).save(large := io.BytesIO(), "BMP")
    reply = run_alone(held.client.post("/predict", content=large.getvalue()))
    assert_same(reply.json(), *served_model.predict(large.getvalue(), 5))


def test_the_queue_keeps_its_order_and_its_length():
    gate, entered = Gate(1, most_waiting=2, seconds=600), []

    async def enter(name):
        async with gate:
            entered.append(name)

    async def queued(name):
        task = asyncio.create_task(enter(name))
        await asyncio.sleep(0)
        return task

    async def scenario():
        async with gate:
            first, leaving = await queued("first"), await queued("leaving")
            with pytest.raises(HTTPException, match=r"503.*queue is full"):
                await enter("refused")
            leaving.cancel()
            await asyncio.wait([leaving])
            last = await queued("last")
            assert not entered
        await asyncio.gather(first, last)

    run_alone(scenario())
    assert entered == ["first", "last"]
