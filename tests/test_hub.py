"""Finding weights, against a hub on this computer."""

import hashlib
import json
import logging
import os
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants, hf_hub_download, utils
from safetensors.torch import load_file

from pairsight import InputError
from pairsight.backbones import weights
from pairsight.backbones.image_encoders import load_image_encoder
from pairsight.backbones.text_encoders import load_text_encoder
from pairsight.backbones.weights import UnreachableModelError, find_weights

NAME, COMMIT = "some/model", "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.split("?")[0]
        hub.requests.append(path)
        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
        if refusal := hub.refuse(path):
            status, headers = refusal
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": "0"}
                for name, content in hub.files.items()
            ]
            body = json.dumps(tree).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
        elif (name := path.rsplit("/", 1)[1]) in hub.files:
            body = hub.files[name]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        else:
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.refuse = {}, [], lambda path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, folder, already_cached=()):
        self.files |= {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        for name in already_cached:
            hf_hub_download(NAME, name)
        self.requests.clear()

    def fetched(self):
        return {path.rsplit("/", 1)[1] for path in self.requests if "/resolve/" in path}

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.stop()


MODEL = ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("model", "cached", "load"),
    [
        ("dinov2", [], load_image_encoder),
        ("dinov2", MODEL, load_image_encoder),
        ("timm-resnet", ["config.json"], load_image_encoder),
        ("bert", MODEL, load_text_encoder),
        ("bert", [*MODEL, "tokenizer.json"], load_text_encoder),
        ("clip", [*MODEL, "preprocessor_config.json"], load_text_encoder),
    ],
)
def test_only_missing_files_are_fetched_and_only_once(hub, models, model, cached, load):
    hub.publish(models[model], cached)
    found = find_weights(NAME)
    assert hub.fetched() == set(hub.files) - set(cached)
    load(found)
    hub.requests.clear()
    assert find_weights(NAME) == find_weights(NAME, COMMIT) == found
    assert not hub.requests


def test_a_missing_shard_is_fetched(hub, models, tmp_path):
    folder = Path(shutil.copytree(models["dinov2"], tmp_path / "sharded"))
    (folder / "model.safetensors").unlink()
    model = transformers.AutoModel.from_pretrained(models["dinov2"])
    model.save_pretrained(folder, max_shard_size="60KB")
    last = max(folder.glob("*.safetensors")).name
    hub.publish(folder, [path.name for path in folder.iterdir() if path.name != last])
    assert find_weights(NAME).fingerprint == find_weights(str(folder)).fingerprint
    assert hub.fetched() == {last}


def test_cached_weights_are_kept_in_their_own_format(hub, models, tmp_path):
    folder = Path(shutil.copytree(models["dinov2"], tmp_path / "both"))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors.index.json").write_text("{}")
    hub.publish(folder, ["config.json", "pytorch_model.bin"])
    find_weights(NAME)
    assert hub.fetched() == {"preprocessor_config.json"}


def test_a_file_that_the_hub_lacks_too_is_asked_for_once(hub, models):
    hub.publish(models["bert"])
    del hub.files["tokenizer_config.json"]
    find_weights(NAME)
    hub.requests.clear()
    find_weights(NAME)
    assert not hub.requests


def test_the_size_of_a_download_is_announced(hub, models, capsys):
    hub.publish(models["dinov2"])
    hub.files |= {"model.safetensors": bytes(2_300_000), "pytorch_model.bin": bytes(900_000)}
    find_weights(NAME)
    assert f"Downloading {NAME} (2.3 MB)" in capsys.readouterr().err


@pytest.mark.parametrize("cached", [[], MODEL])
@pytest.mark.parametrize(
    ("where", "status", "headers", "advice"),
    [
        ("/resolve/", 401, {"X-Error-Code": "GatedRepo"}, "gated.*Accept its terms"),
        ("/api/", 429, {"Retry-After": "77"}, "Try again in 77 s"),
        ("/api/", 401, {"X-Error-Code": "RepoNotFound"}, "Check the name .such as"),
        ("/api/", 404, {"X-Error-Code": "RevisionNotFound"}, "no longer has the revision"),
        ("/api/", 403, {}, "refused access"),
        ("/api/", 503, {}, "cannot be reached"),
    ],
)
def test_each_refusal_has_its_own_advice(hub, models, cached, where, status, headers, advice):
    hub.publish(models["dinov2"], cached)
    hub.refuse = lambda path: where in path and (status, headers)
    with pytest.raises(InputError, match=advice) as caught:
        find_weights(NAME)
    assert isinstance(caught.value, UnreachableModelError) == (status == 503)


@pytest.mark.parametrize(("cached", "state"), [([], "not on disk"), (MODEL, "image processor")])
def test_no_connection_and_offline_mode(hub, models, monkeypatch, cached, state):
    hub.publish(models["dinov2"], cached)
    hub.stop()
    with pytest.raises(UnreachableModelError, match=f"{state}.*Check the connection"):
        find_weights(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UnreachableModelError, match=f"{state}.*Unset HF_HUB_OFFLINE"):
        find_weights(NAME)


def test_a_name_that_cannot_be_on_the_hub_is_not_blamed_on_the_connection(hub):
    with pytest.raises(InputError, match="neither a folder nor a model"):
        find_weights("models/of/mine")


def test_a_dual_encoder_without_its_tokenizer_still_reads_images_offline(hub, models, capsys):
    hub.publish(models["clip"], [*MODEL, "preprocessor_config.json"])
    hub.stop()
    load_image_encoder(find_weights(NAME))
    assert "lacks its tokenizer" in capsys.readouterr().err


def test_unchanged_weights_are_hashed_once(tmp_path, monkeypatch):
    hashed, digest = [], weights.file_digest
    monkeypatch.setattr(weights, "file_digest", lambda path: hashed.append(path) or digest(path))
    (file := tmp_path / "model.safetensors").write_bytes(b"old")
    before, stat = find_weights(str(tmp_path)), file.stat()
    assert (find_weights(str(tmp_path)), hashed) == (before, [file])
    time.sleep(0.02)  # File times advance in ticks.
    file.write_bytes(b"new")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert find_weights(str(tmp_path)).fingerprint != before.fingerprint


def test_loading_is_quiet_and_leaves_the_hosts_settings(models, capsys, caplog, monkeypatch):
    found, logger = find_weights(models["dinov2"]), transformers.logging.get_logger()
    monkeypatch.setattr(logger, "propagate", True)
    capsys.readouterr()
    with caplog.at_level(logging.INFO, logger.name):
        load_image_encoder(found)
        assert (capsys.readouterr().err, caplog.text) == ("", "")
        assert logger.level == logging.INFO
    assert not utils.are_progress_bars_disabled()
    list(transformers.logging.tqdm(range(2), desc="the host's bar"))
    assert "the host's bar" in capsys.readouterr().err
