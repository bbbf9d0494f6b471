import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pooch
import pytest
from toy_data import write_benchmark

from pairsight.data import download
from pairsight.data.sources import read_data

PLACES = {
    "ut-zappos": lambda entry: f"../../photos/ut-zap50k-images/{entry['_image']}",
    "mit-states": lambda entry: (
        f"../../photos/release_dataset/images/{entry['image'].replace('_', ' ')}"
    ),
    "c-gqa": lambda entry: f"images/{entry['image']}",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        if name not in self.server.files:
            return self.send_error(404)
        body, faults = self.server.files[name], self.server.faults
        fault = faults.pop(0) if faults and name.endswith(".zip") else None
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            self.send_header("Retry-After", fault[1])
            return self.end_headers()
        if isinstance(fault, int):
            return self.send_error(fault)
        body = fault if isinstance(fault, bytes) else body
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault in ("cut", "stall") else body)
        if fault == "stall":
            threading.Event().wait(0.5)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Returns a loopback server that holds a tiny copy of a benchmark."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    server.sleeps = []
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "STALL_SECONDS", 0.3)
    monkeypatch.setattr("pooch.core.time.sleep", server.sleeps.append)

    def stock(name, faults=()):
        real, source = download.BENCHMARKS[name], tmp_path / "source"
        write_benchmark(source / "splits" / (real.split_folder or "cgqa"), PLACES[name])
        parts = [("splits", "gztar"), ("photos", "zip")] if real.images else [("splits", "zip")]
        packed = [shutil.make_archive(source / part, kind, source / part) for part, kind in parts]
        server.files = {
            a.name: Path(p).read_bytes() for a, p in zip(real.archives, packed, strict=True)
        }
        archives = [
            replace(a, sha256=a.sha256 and hashlib.sha256(server.files[a.name]).hexdigest())
            for a in real.archives
        ]
        monkeypatch.setitem(download.BENCHMARKS, name, replace(real, archives=archives))
        server.faults = list(faults)
        return server

    yield stock
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", PLACES)
def test_download_retries_and_lays_out(name, mirror, tmp_path, command):
    url = mirror(name, [503, "cut"]).url
    assert command("data", "download", name, tmp_path / "out/data", "--mirror", url)[0] == 0
    records = read_data(tmp_path / "out/data").records
    assert sum(Path(record.path).is_file() for record in records) == 14
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["data"]


@pytest.mark.parametrize("name", ["cgqa.zip", "cgqa-updated.zip"])
def test_a_mirror_may_have_either_name_of_c_gqa(name, mirror, tmp_path):
    server = mirror("c-gqa")
    server.files = {name: server.files["cgqa.zip"]}
    download.download("c-gqa", tmp_path / "data", server.url)
    assert len(read_data(tmp_path / "data").records) == 14


def tar_with(name, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, "elsewhere"
        archive.addfile(member)
    return buffer.getvalue()


def zip_with(name, mode=0o100644):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        member = zipfile.ZipInfo(name)
        member.external_attr = mode << 16
        archive.writestr(member, "content")
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [tar_with, zip_with])
def test_backslashes_and_dots_in_names_are_unpacked(pack, tmp_path):
    (tmp_path / "archive").write_bytes(pack("images\\a..b.jpg"))
    download._unpack(tmp_path / "archive", "address", tmp_path / "out")
    assert (tmp_path / "out/images/a..b.jpg").is_file()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (404, "404"),
        ("stall", "stalled"),
        ("cut", "cut off"),
        (b"PK\x03\x04 and no more", "damaged or cut off"),
        (b"<!doctype html><p>Sign in", "HTML page"),
        (tar_with("../../escaped"), "outside the folder"),
        (tar_with("link", tarfile.SYMTYPE), "is a link"),
        (zip_with("../../escaped"), "outside the folder"),
        (zip_with("link", 0o120777), "is a link"),
        (zip_with("file").replace(b"content", b"CONTENT"), "damaged or cut off"),
        ((429, "3600"), "429 Too Many Requests, and asks for a wait of 60 min"),
        ((503, "Fri, 31 Dec 2100 23:59:59 GMT"), "asks for a wait of"),
        (tar_with("other/file"), "lack its metadata or some of its images"),
    ],
    ids=lambda value: "archive" if isinstance(value, bytes) else None,
)
def test_failures_are_clear_and_leave_nothing(fault, message, mirror, tmp_path, command):
    url = mirror("ut-zappos", [fault] * 3).url
    status, _, errors = command(
        "data", "download", "ut-zappos", tmp_path / "out/data", "--mirror", url
    )
    assert (status, list((tmp_path / "out").iterdir())) == (2, [])
    assert message in errors


def test_a_wrong_checksum_is_refused(mirror, tmp_path, command):
    server = mirror("ut-zappos")
    server.files["compositional_split_natural.tar.gz"] += b"\0"
    errors = command("data", "download", "ut-zappos", tmp_path / "data", "--mirror", server.url)[2]
    assert "checksum" in errors


def test_retry_after_is_waited_for_and_logging_is_left_alone(mirror, tmp_path):
    server, logger = mirror("c-gqa", [(429, "42"), (503, "soon")]), pooch.get_logger()
    download.download("c-gqa", tmp_path / "data", server.url)
    assert [seconds for seconds in server.sleeps if seconds > 2] == [42]
    assert (logger.level, logger.filters) == (0, [])


def test_an_archive_over_the_limit_is_refused(mirror, tmp_path, command, monkeypatch):
    monkeypatch.setattr(download, "MAX_UNPACKED_BYTES", 1000)
    url = mirror("c-gqa").url
    assert (
        "unpacks to more"
        in command("data", "download", "c-gqa", tmp_path / "d", "--mirror", url)[2]
    )
