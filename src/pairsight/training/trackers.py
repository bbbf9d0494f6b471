"""Logging a run to Weights & Biases or MLflow, through accelerate's trackers."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from pairsight.core.console import say
from pairsight.core.errors import InputError, InterruptedRunError, first_line, import_extra
from pairsight.recipes.resolving import flattened
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import RunFolder
from pairsight.runs.manifest import Manifest
from pairsight.training.tensorboard import epoch_figures

_PROJECT = "pairsight"
_NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
_REMEDIES = {
    "wandb": "Run `wandb login`, or set WANDB_MODE=offline",
    "mlflow": "Check MLFLOW_TRACKING_URI",
}
# MLflow refuses other characters in a name, and a user's method names its own losses.
_ODD_CHARACTER = re.compile(r"[^\w./ -]")


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """Asking for a log is not asking to report to the library's makers. A user's choice holds."""
    unset = {name: value for name, value in _NO_TELEMETRY.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def require_tracker(name: str) -> None:
    """Refuse a tracker whose library is not installed."""
    if name != "none":
        with _without_telemetry():
            import_extra(name, name)


class Tracker:
    """One start of a training, as one run of the tracker. Until `started`, it does nothing."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._name = recipe, recipe.training.tracker
        self._tracker: Any = None
        self._epochs_sent, self._has_failed = 0, False

    def _start(self, run_name: str) -> None:
        from accelerate import PartialState
        from accelerate.tracking import MLflowTracker, WandBTracker

        PartialState()  # The trackers' logger raises without it.
        settings = flattened(self._recipe.to_tables())
        # Neither takes over a run that the calling program has open.
        if self._name == "wandb":
            tracker = WandBTracker(
                os.environ.get("WANDB_PROJECT", _PROJECT),
                name=os.environ.get("WANDB_NAME", run_name),
                config=settings,
                reinit="create_new",
                settings={"console": "off"},  # Our messages name the user's photos.
            )
        else:
            tracker = MLflowTracker(_PROJECT, run_name=run_name, nested_run=True)
        tracker.start()
        self._tracker = tracker
        if self._name == "mlflow":
            tracker.store_init_configuration(settings)

    def _finish(self, status: str) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker is None:
            return
        # MLflow prints its links to standard output, which is for results.
        with self._survived(), redirect_stdout(sys.stderr):
            if status == "FINISHED":
                tracker.finish()
            elif self._name == "wandb":  # accelerate's `finish` can only report success.
                tracker.tracker.finish(exit_code=1)
            else:
                import_extra("mlflow", "mlflow").end_run(status)

    @contextmanager
    def _survived(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever went wrong, the training is worth more than its log.
            if not self._has_failed:
                say(
                    f"Logging to {self._name} failed, and has stopped ({first_line(error)}). "
                    "The run is unharmed, and history.jsonl has every epoch."
                )
            self._has_failed = True

    @contextmanager
    def started(self, out: Path, is_main: bool) -> Iterator[None]:
        """Log, in the main process alone, under a name taken from the run's folder."""
        if self._name == "none" or not is_main:
            yield
            return
        status = "FAILED"
        with _without_telemetry():
            try:
                self._start("/".join(out.absolute().parts[1:][-2:]))
            except Exception as error:
                self._finish(status)
                raise InputError(
                    f"Logging to {self._name} cannot start ({first_line(error)}). "
                    f"{_REMEDIES[self._name]}, or pass --set training.tracker=none."
                ) from error
            say(f"Logging to {self._name}.")
            try:
                yield
                status = "FINISHED"
            except (InterruptedRunError, KeyboardInterrupt):
                status = "KILLED"
                raise
            finally:
                self._finish(status)

    def _log(self, figures: dict[str, float], step: int) -> None:
        if self._tracker is not None and not self._has_failed:
            with self._survived():
                self._tracker.log({_ODD_CHARACTER.sub("_", k): v for k, v in figures.items()}, step)

    def log_epochs(self, history: list[dict[str, Any]]) -> None:
        """Log the epochs that this run of the tracker lacks: after a resume, the earlier too."""
        for entry in history[self._epochs_sent :]:
            totals = {"total_loss": entry["loss"], "seconds": entry["seconds"]}
            self._log(epoch_figures(entry) | totals, entry["epoch"])
        self._epochs_sent = len(history)

    def log_result(self, folder: RunFolder, manifest: Manifest) -> None:
        """Log the kept model's validation figures, which the last epoch's need not be."""
        if self._tracker is None:
            return
        with self._survived():
            self.log_epochs(history := folder.read_history(manifest))
            kept = (e["validation"] for e in history if e["epoch"] == manifest.best_epoch)
            validation = manifest.mixed_validation or next(kept, {})
            figures = {f"kept/{k}": v for k, v in validation.items() if isinstance(v, float)}
            self._log(figures | {"kept/epoch": manifest.best_epoch}, len(history))
