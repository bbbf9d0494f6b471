"""Logging to Weights & Biases and MLflow, with both writing to a temporary folder only."""

import json
import os
import signal
import struct
import sys

import pytest
from accelerate import tracking

from pairsight import InputError
from pairsight.core.errors import InterruptedRunError
from pairsight.recipes.resolving import load_recipe
from pairsight.training.loop import Trainer
from pairsight.training.trackers import Tracker

TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trackers")
    settings = TELEMETRY | {"WANDB_MODE": "offline"}
    settings |= {f"WANDB_{kind}DIR": str(folder) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    settings["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.chdir(folder)
        yield folder
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()


@pytest.fixture
def train(train_tiny, tmp_path):
    def run(tracker, out="run", **arguments):
        return train_tiny(tmp_path / out, "linear", {"tracker": tracker}, epochs=3, **arguments)

    return run


def mlflow_runs(tmp_path):
    """Return the client, and the runs of one test, oldest first."""
    import mlflow

    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name("pairsight").experiment_id
    named = f"run_name = '{tmp_path.name}/run'"
    return client, client.search_runs([experiment], named, order_by=["start_time ASC"])


def curve(client, run, name):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name))


def wandb_records(path):
    """Read an offline run: a LevelDB log of 32 KiB blocks, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (left := -place % 32768) < 7:
            place += left
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_recipe_and_every_epoch(train, store, tmp_path):
    model = train("wandb")
    (path,) = store.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.display_name) == ("pairsight", f"{tmp_path.name}/run")
    assert values(run.config.update)["training.epochs"] == 3
    logged = [values(record.history.item) for record in records if record.HasField("history")]
    aucs = [entry["validation"]["auc"] for entry in model.folder.read_history()]
    assert [(row["_step"], row["validation/auc"]) for row in logged] == list(enumerate(aucs, 1))
    assert logged[-1]["kept/auc"] == max(aucs)
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]
    assert model.manifest.checksums == train("none", "plain").manifest.checksums


def test_a_resumed_run_may_start_logging_and_has_its_whole_curve(train, tmp_path, monkeypatch):
    close = Trainer._close_epoch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "_close_epoch", lambda *a: signal.raise_signal(signal.SIGINT) or close(*a)
        )
        for tracker in ("none", "mlflow"):
            with pytest.raises(InterruptedRunError):
                train(tracker, resume=True)
    model = train("mlflow", resume=True)
    client, (stopped, whole) = mlflow_runs(tmp_path)
    losses = [(entry["epoch"], entry["loss"]) for entry in model.folder.read_history()]
    assert (stopped.info.status, curve(client, stopped, "total_loss")) == ("KILLED", losses[:2])
    assert (whole.info.status, curve(client, whole, "total_loss")) == ("FINISHED", losses)
    assert whole.data.params["method.name"] == "linear"
    assert whole.data.metrics["kept/epoch"] == model.manifest.best_epoch


def test_a_failing_tracker_does_not_lose_the_run(train, tmp_path, monkeypatch, capsys):
    log, finish, steps = tracking.MLflowTracker.log, tracking.MLflowTracker.finish, []

    def log_once(self, figures, step):
        steps.append(step)
        if step > 1:
            raise ConnectionError("the server went away")
        log(self, figures, step)

    monkeypatch.setattr(tracking.MLflowTracker, "log", log_once)
    monkeypatch.setattr(tracking.MLflowTracker, "finish", lambda self: finish(self) or 1 / 0)
    model = train("mlflow")
    assert (model.manifest.status, len(model.folder.read_history())) == ("finished", 3)
    assert steps == [1, 2]
    assert capsys.readouterr().err.count("failed, and has stopped (the server went away)") == 1


def test_a_tracker_that_cannot_start_leaves_no_run(train, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense:store")
    with pytest.raises(InputError, match=r"cannot start.*MLFLOW_TRACKING_URI"):
        train("mlflow")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_library_is_named_before_the_data_is_read(name, train, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=rf"pip install 'pairsight\[{name}\]'"):
        train(name, data="missing.csv")


@pytest.mark.parametrize(
    ("changes", "is_main", "starts"),
    [({}, True, 0), ({"tracker": "wandb"}, False, 0), ({"tracker": "wandb"}, True, 1)],
)
def test_only_the_main_process_logs_when_asked_and_without_telemetry(
    changes, is_main, starts, tmp_path, monkeypatch
):
    def telemetry():
        return {name: os.environ[name] for name in TELEMETRY if name in os.environ}

    met = []
    monkeypatch.setattr(Tracker, "_start", lambda *_: met.append(telemetry()))
    for name in TELEMETRY:
        monkeypatch.delenv(name)
    with Tracker(load_recipe("linear", changes)).started(tmp_path, is_main):
        pass
    assert (met, telemetry()) == ([TELEMETRY] * starts, {})


def test_a_programs_own_mlflow_run_stays_open(tmp_path):
    import mlflow

    tracker = Tracker(load_recipe("linear", {"tracker": "mlflow"}))
    entry = {"epoch": 1, "loss": 2.0, "losses": {"L(a+b)": 2.0}, "validation": {}, "seconds": 1.0}
    with mlflow.start_run() as own:
        with tracker.started(tmp_path / "run", is_main=True):
            tracker.log_epochs([entry])
        assert mlflow.active_run().info.run_id == own.info.run_id
    _, (run,) = mlflow_runs(tmp_path)
    assert run.data.metrics["loss/L_a_b_"] == 2.0
