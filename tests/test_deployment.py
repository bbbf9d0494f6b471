"""The report, the server and the export, on a model whose labels are awkward text."""

import csv
import io
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from pairsight.serving import server
from pairsight.serving.export import check_export_folder

AWKWARD = {"blue": "<script>", "green": "=1+1", "yellow": 'a,"b', "bars": "<img src=x>$x^$"}
LIMIT = 200_000


@pytest.fixture(scope="module")
def model(train_tiny, toy_records, tmp_path_factory):
    records = [(r.path, *(AWKWARD.get(name, name) for name in r.pair)) for r in toy_records]
    # One label in nine is wrong, so that the report has mistakes to show.
    records = [(p, a, "day" if i % 9 == 4 else o) for i, (p, a, o) in enumerate(records)]
    changes = {"backbone.tune": "adapters", "backbone.tuned_blocks": 1}
    return train_tiny(tmp_path_factory.mktemp("awkward"), "i2cd", changes, data=records)


@pytest.fixture(scope="module")
def address(model):
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(server, "MAX_UPLOAD_BYTES", LIMIT)
        running = uvicorn.Server(
            uvicorn.Config(server.create_app(model.predictor()), log_level="error")
        )
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        running.should_exit = True
        thread.join()


@pytest.fixture
def client(address):
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def page():
    names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        system = next(filter(None, map(shutil.which, names)), None)
        browser = playwright.chromium.launch(executable_path=system)
        page, errors = browser.new_page(viewport={"width": 375, "height": 700}), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()


def test_report_in_a_browser(model, page, tmp_path, command):
    assert command("report", model.folder.path, "--out", tmp_path / "report.html")[0] == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    text = page.inner_text("body")
    assert all(label in text for label in AWKWARD.values())
    assert f"{model.evaluate('test', 'open').unseen_accuracy:.1f}%" in text
    assert all(
        title in text for title in ("taken for", "the model says", "Object space", "Swapping")
    )
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_page_in_a_browser(model, address, page, toy_records):
    page.goto(address)
    page.set_input_files("#file", toy_records[0].path)
    expected = model.predict(toy_records[0].path, top_k=5)[0].predictions
    expect(page.locator("li b")).to_have_text([f"{p.attribute} {p.object}" for p in expected])
    expect(page.locator("li .seen")).to_have_count(sum(p.seen for p in expected))
    assert expected[0].attribute == "<script>"
    dropped = page.evaluate_handle(
        "() => { const d = new DataTransfer(); d.items.add(new File(['x'], '<b>.jpg')); return d; }"
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#status")).to_contain_text("<b>.jpg: empty, or not an image")


def test_csv_output_keeps_labels_as_text(model, toy_records, command):
    output = command(
        "predict", model.folder.path, toy_records[0].path, "--format", "csv", "--top-k", 16
    )[1]
    found = {row["attribute"] for row in csv.DictReader(io.StringIO(output))}
    assert found == {"<script>", "'=1+1", 'a,"b', "pale red"}


def test_eight_clients_each_get_their_own_answer(model, client, toy_records):
    paths = [record.path for record in toy_records[::32]]

    def visit(path):
        photo = Path(path).read_bytes()
        refused = [
            client.post("/predict", files={"file": photo[:200]}),
            client.post("/predict", files={"file": bytes(LIMIT + 1)}),
            client.post("/predict", content=iter([bytes(LIMIT)] * 2)),
            client.post("/predict", json={"path": path}),
        ]
        answered = [
            client.post("/predict", files={"file": photo}),
            client.post("/predict", content=photo),
        ]
        return [r.status_code for r in refused], [r.json()["predictions"][0] for r in answered]

    with ThreadPoolExecutor(8) as pool:
        visits = list(pool.map(visit, paths))
    for (statuses, answers), result in zip(visits, model.predict(paths), strict=True):
        assert statuses == [400, 413, 413, 400]
        assert answers == [pytest.approx(vars(result.best), abs=1e-4)] * 2


def test_requests_past_the_limit_are_refused_while_health_answers(address, client):
    port = int(address.rpartition(":")[2])
    stalled = [socket.create_connection(("127.0.0.1", port)) for _ in range(server.MAX_REQUESTS)]
    for connection in stalled:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")

    def eventually(status):
        return any(
            client.post("/predict").status_code == status or time.sleep(0.05) for _ in range(200)
        )

    assert eventually(503)
    assert client.get("/health").json()["pairs"] == 16
    assert "/predict" in client.get("/openapi.json").json()["paths"]
    for connection in stalled:
        connection.close()
    assert eventually(400)


def test_a_port_in_use_is_a_clear_error(model, address, command):
    status, _, errors = command("serve", model.folder.path, "--port", address.rpartition(":")[2])
    assert (status, "Cannot listen on 127.0.0.1" in errors) == (2, True)


@pytest.mark.parametrize("case", ["blend", "deca", "i2cd", "fewer patches", "siglip"])
def test_onnx_equals_the_library_without_torch(
    model, trained, train_tiny, models, case, toy_records, tmp_path, command
):
    variants = {
        "fewer patches": {"backbone.patches": 9},
        "siglip": {"backbone.name": models["siglip"], "backbone.size": [24, 32]},
    }
    if case in variants:
        model = train_tiny(tmp_path / "run", "blend", variants[case])
    elif case != "i2cd":
        model = trained(case)
    assert command("export", model.folder.path, "--out", tmp_path / "onnx")[0] == 0
    check_export_folder(tmp_path / "onnx", overwrite=True)
    paths = [record.path for record in toy_records[::37]]
    script = [sys.executable, "-X", "importtime", tmp_path / "onnx/predict.py", *paths]
    process = subprocess.run(script, capture_output=True, text=True, check=True)
    assert not {"torch", "pairsight"} & {line.split()[-1] for line in process.stderr.splitlines()}
    for line, result in zip(process.stdout.splitlines(), model.predict(paths, 3), strict=True):
        expected = [pytest.approx(vars(p), abs=1e-4) for p in result.predictions]
        assert json.loads(line)["predictions"] == expected
