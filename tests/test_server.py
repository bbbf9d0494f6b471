"""The server's routes, limits and stopping."""

import base64
import io
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import toy_catalogue
from PIL import Image
from served import LIMIT, assert_same, client_of

import pairsight
from pairsight.serving import listening, narrowing, server
from pairsight.serving.description import model_version
from pairsight.serving.naming import Question, name_together
from pairsight.serving.responses import Answer, Batch

pytest_plugins = ["served"]

LISTED = [('a,"b', "day"), ("pale red", "day"), ("pale red", "rows"), ("green", "night")]
LINES = ['a,"b,day', "Pale Red day", "pale red;rows", "green,night"]
STALLED_UPLOAD = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n"


@pytest.fixture
def client(served_address):
    with httpx.Client(base_url=served_address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def photo(toy_records):
    return Path(toy_records[70].path).read_bytes()


def connect(address):
    return socket.create_connection(("127.0.0.1", httpx.URL(address).port), timeout=60)


def test_eight_clients_each_get_their_own_answer(served_model, client, toy_records):
    objects = [None, "day", "night", "rows"] * 2
    visits = list(zip([record.path for record in toy_records[::32]], objects, strict=True))

    def visit(path, known):
        photo, params = Path(path).read_bytes(), {"object": known} if known else {}
        refused = [
            client.post("/predict", files={"file": photo[:200]}),
            client.post("/predict", files={"file": bytes(LIMIT + 1)}),
            client.post("/predict", content=iter([bytes(LIMIT)] * 2)),
            client.post("/predict", json={"path": path}),
        ]
        answered = [
            client.post("/predict", params=params, files={"image": photo}),
            client.post("/predict", params=params, content=photo),
        ]
        return [r.status_code for r in refused], [r.json() for r in answered]

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(visit, *zip(*visits, strict=True)))
    for (statuses, answers), (path, known) in zip(outcomes, visits, strict=True):
        assert statuses == [400, 413, 413, 400]
        for answer in answers:
            assert_same(answer, served_model.predict(path, 5, object=known)[0])
            assert answer.keys() <= Answer.model_validate(answer).model_fields_set


@pytest.mark.parametrize(
    "asked",
    [{}, {"attribute": "PALE RED"}, {"object": "day"}, {"pairs": 1}, {"pairs": 1, "object": "day"}],
    ids=str,
)
def test_candidates_and_a_target_give_the_librarys_answers(served_model, client, photo, asked):
    predictor = served_model.predictor(**asked | ({"pairs": LISTED} if "pairs" in asked else {}))
    params = asked | ({"pairs": LINES} if "pairs" in asked else {})
    (result,) = predictor.stream([photo], 5)
    for target in (0.6, 0.999):
        reply = client.post("/predict", params=params | {"target_accuracy": target}, content=photo)
        promise = predictor.promise(target)
        assert_same(reply.json(), result.under(promise))
        assert reply.json()["promise"] == promise.describe()
    assert reply.json()["unsure"]


def test_pairs_may_come_in_the_form(client, photo):
    expected = client.post("/predict", params={"pairs": LINES}, content=photo).json()
    text = "\r\n".join(["Attribute;Object", *LINES]) + "\r\n\r\n"
    for form in (
        {"data": {"pairs": text}, "files": {"file": photo}},
        {"files": {"file": photo, "pairs": text.encode("utf-8-sig")}},
    ):
        assert client.post("/predict", **form).json()["predictions"] == expected["predictions"]
    assert {(p["attribute"], p["object"]) for p in expected["predictions"]} == set(LISTED)


def test_answers_say_unsure_and_unfamiliar(client, photo, strange_photo):
    usual = client.post("/predict", content=photo).json()
    strange = client.post("/predict?min_probability=1", content=strange_photo.read_bytes()).json()
    assert [(a["unsure"], a["unfamiliar"]) for a in (usual, strange)] == [(False,) * 2, (True,) * 2]
    assert usual["familiarity"] > strange["familiarity"]


@pytest.mark.parametrize(
    ("address", "form", "words"),
    [
        ("/predict?topk=3", {}, "no parameter 'topk'. This route takes top_k"),
        ("/predict/batch?colour=red", {}, "no parameter 'colour'"),
        ("/predict?object=day&object=rows", {}, "given 2 times"),
        ("/predict?object=nihgt", {}, "Nearest known: 'night'"),
        ("/predict?object=", {}, "knows no object ''"),
        ("/predict?object=day&attribute=green", {}, "nothing is left to name"),
        ("/predict?pairs=green,dey", {}, "Nearest known: 'green,"),
        ("/predict?pairs=", {}, "lists 0"),
        ("/predict?pairs=green,day&object=rows", {}, "None of the allowed pairs"),
        ("/predict", {"pairs": "x " * 600}, "is too long"),
        ("/predict", {"pairs": "\n".join(map(str, range(10_001)))}, "lists 10,001"),
        ("/predict", {"object": "day"}, "field 'object' would not be used"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_used_is_refused(client, photo, address, form, words):
    reply = client.post(address, data=form, files={"file": photo})
    assert reply.status_code == 400
    assert words in reply.json()["detail"]


def test_other_routes_ignore_no_parameter_in_silence(client, photo):
    assert [client.get(f"{a}?object=day").status_code for a in ("/labels", "/model")] == [400] * 2
    assert client.get("/health?t=1").json()["ignored"] == ["t"]
    for query in ("top_k=0", "target_accuracy=95", "target_accuracy=nan"):
        assert client.post(f"/predict?{query}", content=photo).status_code == 422


def test_a_batch_keeps_its_order_and_its_unreadable_photos(served_model, client, toy_records):
    paths = [Path(record.path) for record in toy_records[::13]]
    files = [("file", (path.name, path.read_bytes())) for path in paths]
    files[9:9] = [("file", ("notes.txt", b"x")), ("other", ("big.jpg", bytes(LIMIT + 1)))]
    reply = client.post("/predict/batch?top_k=2&object=rows", files=files).json()
    results = reply["results"]
    assert [r.image for r in Batch.model_validate(reply).results] == [f[0] for _, f in files]
    assert "not an image" in results.pop(9)["error"]
    assert "larger than 0.2 MB" in results.pop(9)["error"]
    for own, result in zip(results, served_model.predict(paths, 2, object="rows"), strict=True):
        assert_same(own, result)


@pytest.mark.parametrize("extra", [1, 2])
def test_too_many_photos_are_refused(client, photo, extra):
    one = client.post("/predict", files=[("file", photo)] * (1 + extra))
    assert "Send several to /predict/batch" in one.json()["detail"]
    batch = client.post("/predict/batch", files=[("file", photo)] * (server.BATCH.photos + extra))
    assert "at most 64 photos" in batch.json()["detail"]


def test_a_preview_is_upright_and_leaves_the_answer_alone(client, toy_records):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(toy_records[0].path).resize((960, 480)).save(png := io.BytesIO(), "WEBP", exif=exif)
    plain, shown = (
        client.post("/predict", params={"preview": wanted}, content=png.getvalue()).json()
        for wanted in (False, True)
    )
    jpeg = base64.b64decode(shown.pop("preview").removeprefix("data:image/jpeg;base64,"))
    assert (Image.open(io.BytesIO(jpeg)).size, shown) == ((160, 320), plain)


def test_labels_and_model_describe_what_is_served(served_model, client, photo):
    labels, facts = client.get("/labels").json(), client.get("/model").json()
    vocabulary = served_model.deployed.vocabulary
    assert labels["objects"] == list(vocabulary.objects)
    assert labels["attributes"] == {"attribute": list(vocabulary.attributes)}
    assert labels["seen_pairs"] == [list(vocabulary.names(pair)) for pair in vocabulary.seen]
    assert facts["estimate"]["figures"]["pair"] == vars(
        served_model.manifest.estimate.figures["pair"]
    )
    assert (facts["name"], "/" in facts["backbone"]) == ("shop", False)
    others = labels, client.get("/health").json(), client.post("/predict", content=photo).json()
    assert {reply["model_version"] for reply in others} == {facts["model_version"]}


def test_the_version_follows_the_model_and_not_its_place(served_model, tmp_path):
    version = model_version(served_model.predictor(), served_model)
    moved = pairsight.load(shutil.copytree(served_model.folder.path, tmp_path / "moved"))
    assert model_version(moved.predictor(), moved) == version
    assert model_version(moved.predictor(LISTED), moved) != version
    predictor = moved.predictor()
    next(predictor.network.method.parameters()).data += 1
    assert model_version(predictor, moved) != version


def test_a_request_cannot_widen_the_servers_candidates(served_model, photo):
    with client_of(server.create_app(served_model.predictor(LISTED), run=served_model)) as client:
        assert client.get("/labels").json()["objects"] == ["day", "night", "rows"]
        refused = client.post("/predict?pairs=green,day", content=photo)
        assert "not among the pairs that this server" in refused.json()["detail"]
        reply = client.post("/predict?object=day", content=photo).json()
    assert_same(reply, served_model.predict(photo, 5, pairs=LISTED, object="day")[0])


def test_a_predictor_alone_is_enough(served_model, photo):
    with client_of(server.create_app(served_model.predictor())) as client:
        assert client.get("/model").json()["name"] is None
        assert "promise" in client.post("/predict?target_accuracy=0.6", content=photo).json()
        narrowed = client.post("/predict?object=rows", content=photo).json()["predictions"]
        refused = client.post("/predict?object=rows&target_accuracy=0.6", content=photo)
    assert {p["object"] for p in narrowed} == {"rows"}
    assert sum(p["probability"] for p in narrowed) == pytest.approx(1, abs=1e-4)
    assert "give `create_app` the run" in refused.json()["detail"]


def test_a_run_without_trials_promises_nothing_and_keeps_its_path(served_model, photo):
    old = pairsight.load(served_model.folder.path)
    old.manifest.estimate = old.manifest.deployed_calibration = old.trust.familiarity = None
    with client_of(server.create_app(old.predictor(), run=old)) as client:
        assert client.post("/predict", content=photo).json()["unfamiliar"] is None
        refused = client.post("/predict?target_accuracy=0.9", content=photo)
    assert refused.json()["detail"].startswith("The model cannot promise an accuracy")


def test_kept_predictors_are_few_and_share_prototypes_and_passes(train_tiny, tmp_path, monkeypatch):
    rows = toy_catalogue.draw_catalogue(tmp_path / "images", 120)
    table = toy_catalogue.write_rows(rows, tmp_path / "labels.csv")
    options = toy_catalogue.OPTIONS
    model = train_tiny(tmp_path / "run", "linear", {"epochs": 2}, table, refit=True, **options)
    monkeypatch.setattr(narrowing, "PREDICTORS_KEPT", 2)
    served, image = model.predictor(), rows[0]["image"]
    narrower = narrowing.Narrower(served, model)

    def given(name):
        return narrower.predictor(narrower.read([], None, name))

    day = given("day")
    assert given("day") is day
    assert (day.bank, day.reader.choosers[1]) == (served.bank, served.reader.choosers[1])
    assert_same(next(day.stream([image], 3)).to_dict(), model.predict(image, 3, object="day")[0])
    pixels = served.network.tower.preprocessing(image)
    questions = [Question(pixels, own, top_k) for own in (served, day) for top_k in (1, 3)]
    for asked, result in zip(questions, name_together(served.network, questions), strict=True):
        assert_same(result.to_dict(), *asked.predictor.answer(pixels[None], asked.top_k))
    assert day not in (given("night"), given("rows"), given("day"))


def test_only_named_origins_may_read(served_model, client):
    def allowed(client, origin):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        replies = (
            client.options("/predict", headers=asking),
            client.post("/predict", headers=asking),
        )
        return {reply.headers.get("access-control-allow-origin") for reply in replies}

    app = server.create_app(served_model.predictor(), allow_origins=["https://Shop.example/"])
    with client_of(app) as named:
        assert allowed(named, "https://shop.example") == {"https://shop.example"}
        assert allowed(named, "http://shop.example") == {None}
    assert allowed(client, "https://shop.example") == {None}


@pytest.mark.parametrize("site", ["*", "shop.example", "https://a.example/x", "https://*.example"])
def test_an_origin_that_no_browser_sends_is_refused_at_once(command, site):
    status, _, errors = command("serve", "no-such-run", "--allow-origin", site)
    assert (status, "does not name one site" in errors) == (2, True)


def test_the_command_passes_on_its_run_and_origins(served_model, command, monkeypatch):
    apps = []
    monkeypatch.setattr(server, "listen", lambda app, host, port: apps.append(app))
    assert command("serve", served_model.folder.path, "--allow-origin=http://a.example")[0] == 0
    with client_of(*apps) as client:
        reply = client.get("/model", headers={"Origin": "http://a.example"})
    assert reply.json()["name"] == "shop"
    assert reply.headers["access-control-allow-origin"] == "http://a.example"


def test_a_port_in_use_is_a_clear_error(served_model, served_address, command):
    port = httpx.URL(served_address).port
    status, _, errors = command("serve", served_model.folder.path, "--port", port)
    assert (status, "Cannot listen on 127.0.0.1" in errors) == (2, True)


@pytest.mark.parametrize(
    ("route", "other"), [("/predict", "/predict/batch"), ("/predict/batch", "/predict")]
)
def test_a_full_route_refuses_while_the_others_answer(
    served_model, photo, monkeypatch, route, other
):
    for name, value in {"MAX_REQUESTS": 1, "MAX_BATCHES": 1, "WAIT_SECONDS": 0}.items():
        monkeypatch.setattr(server, name, value)
    with client_of(server.create_app(served_model.predictor())) as client:
        with connect(client.base_url) as stalled:
            stalled.sendall(STALLED_UPLOAD[:-2] % route.encode() + b"Expect: 100-continue\r\n\r\n")
            assert b"100 Continue" in stalled.recv(100)
            refused = client.post(route, content=photo)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert client.post(other, content=photo).status_code == 200
            assert client.get("/health").json()["pairs"] == 16
        assert any(
            client.post(route, content=photo).status_code == 200 or time.sleep(0.05)
            for _ in range(200)
        )


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (b"POST /predict HTTP/1.1\r\nHo", [408]),
        (b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET /hea", [200, 408]),
        (STALLED_UPLOAD % b"/predict/batch", [408]),
    ],
)
def test_a_stalled_client_is_let_go(served_address, monkeypatch, sent, statuses):
    monkeypatch.setattr(listening, "HEADER_SECONDS", 0.3)
    # The upload's limit is the longer, which shows that the other leaves an upload alone.
    monkeypatch.setattr(server, "BATCH", replace(server.BATCH, seconds=0.6))
    with connect(served_address) as connection:
        connection.sendall(sent)
        replies = connection.makefile("rb").read()
    assert [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", replies)] == statuses
    assert (b"No whole upload" in replies) == (b"batch" in sent)


STOPPABLE = """
import sys
from fastapi import FastAPI, Request
from pairsight.serving import listening, uploads

app, listening.STOP_SECONDS = FastAPI(), float(sys.argv[1])

@app.post("/predict")
async def predict(request: Request):
    print("Receiving", file=sys.stderr, flush=True)
    async with uploads.received(request, uploads.Limits(1, 9, 600)):
        return "whole"

try:
    listening.listen(app, "127.0.0.1", 0)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("then", ["wait", "interrupt again", "finish the upload"])
def test_ctrl_c_says_what_it_waits_for(then, monkeypatch):
    monkeypatch.delenv("PAIRSIGHT_QUIET", raising=False)
    command = [sys.executable, "-c", STOPPABLE, "0.2" if then == "wait" else "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with connect(re.search(r"http://\S+", process.stderr.readline())[0]) as connection:
                connection.sendall(STALLED_UPLOAD % b"/predict")
                assert process.stderr.readline() == "Receiving\n"
                process.send_signal(signal.SIGINT)
                assert "for 1 unfinished request. Ctrl-C again" in process.stderr.readline()
                if then == "interrupt again":
                    process.send_signal(signal.SIGINT)
                elif then == "finish the upload":
                    connection.sendall(bytes(9))
                    assert connection.makefile("rb").read().endswith(b'"whole"')
                assert process.wait(60) == 0
            cut = "" if then == "finish the upload" else "Cut off 1 unfinished request.\n"
            assert process.stderr.read() == cut
        finally:
            process.kill()
