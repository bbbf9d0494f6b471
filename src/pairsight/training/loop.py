"""The training loop that every method shares."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsight.core.console import duration, progress, say
from pairsight.core.errors import InterruptedRunError
from pairsight.core.parallel import chunks
from pairsight.data.batches import BatchPlan, batch_count, plan_epoch
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import CHECKPOINT, TENSORBOARD, RunFolder
from pairsight.training.buffers import modules_with_buffers, remember_buffers
from pairsight.training.checkpoint import Checkpoint, Position, write_checkpoint
from pairsight.training.divergence import REMEDY, DivergedError
from pairsight.training.optimisation import build_optimiser, rate_factor
from pairsight.training.selection import Figures, describe_score, selection_score
from pairsight.training.signals import stop_requests
from pairsight.training.steps import BatchRunner
from pairsight.training.tensorboard import write_events

MAX_FAILURES_IN_A_ROW = 5
_SMALLEST_BATCH = 16


class Trainer:
    """Trains a network, and leaves it with its best weights or, without validation, its last."""

    def __init__(
        self,
        runner: BatchRunner,
        recipe: Recipe,
        folder: RunFolder | None,
        position: Position,
        validate: Callable[[], Figures | None] | None = None,
    ) -> None:
        """`validate` returns None if its scores are not finite.

        Without a folder the fit is a fold's, which is neither saved nor reported.
        """
        self.runner, self.network, self.workers = runner, runner.network, runner.workers
        self.seed, self.settings = recipe.seed, recipe.training
        self.folder, self.position, self.validate = folder, position, validate
        self.source = folder.path if folder else Path()
        self.optimiser = build_optimiser(self.network, self.settings)
        uses_fp16 = self.workers.precision == "fp16"
        self.scaler = torch.amp.GradScaler(self.workers.device.type, enabled=uses_fp16)
        self.best: dict[str, Tensor] = {}
        self.last: dict[str, Tensor] = {}
        """The last epoch's weights, once `fit` has put an earlier one's in their place."""
        self.diverged = False
        self._buffered = modules_with_buffers(self.network)
        images = len(runner.images)
        small = max(images // self.settings.min_batches, _SMALLEST_BATCH)
        self.batch_size = min(self.settings.batch_size, small)
        self.steps = math.ceil(batch_count(images, self.batch_size) / self.settings.accumulate)
        self._clock = self._saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint."""
        self.position, source = checkpoint.position, self.source / CHECKPOINT
        weights, self.best = (
            self.network.with_current_mix(state, self.position.mix_terms, source, finished=False)
            for state in (checkpoint.weights, checkpoint.best)
        )
        self.network.load_trained_state(weights, source)
        if self.optimiser is not None:
            groups = self.optimiser.state_dict()["param_groups"]
            self.optimiser.load_state_dict({"state": checkpoint.optimiser, "param_groups": groups})
        if self.position.scaler:
            self.scaler.load_state_dict(self.position.scaler)
        say(f"Resuming in epoch {self.position.epoch + 1}, after step {self.position.step}.")

    def _tick(self) -> None:
        now = time.monotonic()
        self.position.seconds += now - self._clock
        self._clock = now

    def save(self) -> None:
        """Write the checkpoint."""
        self._tick()
        if self.workers.is_main and self.folder is not None:
            self.position.scaler = self.scaler.state_dict()
            self.position.mix_terms = self.network.mix_terms
            state = self.optimiser.state_dict()["state"] if self.optimiser else {}
            weights = self.network.trained_state()
            write_checkpoint(self.folder, Checkpoint(self.position, weights, self.best, state))
        self._saved_at = time.monotonic()

    def _pause_point(self, stop_requested: bool) -> None:
        stops = any(self.workers.collect(stop_requested))
        if stops or time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
            self.save()
        if stops and self.folder is None:
            raise InterruptedRunError("Stopped during cross-validation.")
        if stops:
            raise InterruptedRunError(
                f"Stopped in epoch {self.position.epoch + 1}, and saved to {self.source}. "
                "Run the same command with --resume to go on."
            )

    def _step(self, plans: list[BatchPlan], optimiser: torch.optim.Optimizer) -> bool:
        """Take one step, or skip it and return False if it would spoil the weights."""
        position, settings = self.position, self.settings
        step = position.epoch * self.steps + position.step
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(
                settings, step, settings.epochs * self.steps
            )
        optimiser.zero_grad()
        figures = []
        for number, plan in enumerate(plans):
            seed = int(np.random.SeedSequence([self.seed, step, number]).generate_state(1)[0])
            losses = self.runner.losses(plan, seed)
            terms = torch.stack(list(losses.values()))
            figures.append(dict(zip(losses, terms.tolist(), strict=True)))
            if not math.isfinite(sum(figures[-1].values())):
                return False
            self.scaler.scale(terms.sum() / len(plans)).backward()
        self.runner.share_gradients()
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        # While its prompts are held, a method may have no gradient, which the scaler refuses.
        has_gradient = any(p.grad is not None for p in parameters)
        if has_gradient and settings.clip_norm is not None:
            self.scaler.unscale_(optimiser)
            norm = torch.nn.utils.clip_grad_norm_(parameters, settings.clip_norm)
        else:
            norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        # In fp16 an overflow is routine: the scaler skips that step, and lowers its scale.
        if not norm.isfinite() and not self.scaler.is_enabled():
            return False
        if has_gradient:
            self.scaler.step(optimiser)
            self.scaler.update()
        position.counted_batches += len(figures)
        if position.first_loss is None:
            position.first_loss = sum(figures[0].values())
        for name, value in (item for batch in figures for item in batch.items()):
            position.loss_sums[name] = position.loss_sums.get(name, 0.0) + value
        return True

    def _epoch(self, optimiser: torch.optim.Optimizer, stop_requested: Callable[[], bool]) -> None:
        position, settings = self.position, self.settings
        random = np.random.default_rng([self.seed, position.epoch])
        partners = settings.partners if self.network.needs.partners else None
        plans = plan_epoch(self.runner.labels, self.batch_size, partners, random)
        remaining = list(chunks(plans, settings.accumulate))[position.step :]
        if position.step == 0:
            for method in self.network.methods:
                method.begin_epoch(position.epoch)
        self.network.train()
        with progress(f"Epoch {position.epoch + 1}", len(remaining)) as advance:
            for group in remaining:
                restore_buffers = remember_buffers(self._buffered)
                if self._step(group, optimiser):
                    position.failures_in_a_row = 0
                else:
                    restore_buffers()
                    position.failures_in_a_row += 1
                    say(f"Skipped step {position.step + 1}: its loss or gradient is not finite.")
                position.step += 1
                advance(1)
                if position.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                    break
                self._pause_point(stop_requested())
        self.network.eval()

    def _close_epoch(self, epochs: int) -> bool:
        """Record the epoch, or return False if its weights no longer give finite scores."""
        position = self.position
        epoch, batches = position.epoch + 1, max(position.counted_batches, 1)
        losses = {name: total / batches for name, total in position.loss_sums.items()}
        entry: dict[str, Any] = {"epoch": epoch, "loss": sum(losses.values()), "losses": losses}
        line = f"Epoch {epoch}/{epochs}: loss {entry['loss']:.3f}"
        if self.validate is not None:
            if (metrics := self.validate()) is None:
                return False
            entry["validation"] = metrics.to_dict()
            line += f", {describe_score(metrics)}"
            selects = self.settings.keep != "last"
            if position.selection.offer(epoch, selection_score(metrics) if selects else epoch):
                self.best = self.network.trained_state()
                line += " (best)" * selects
        self._tick()
        position.history.append(entry | {"seconds": position.seconds})
        position.epoch, position.step, position.loss_sums, position.counted_batches = (
            epoch,
            0,
            {},
            0,
        )
        if self.folder is None:
            return True
        if epoch < epochs:
            line += f", up to {duration(position.seconds / epoch * (epochs - epoch))} left"
        say(line)
        if self.validate is not None and self.workers.is_main:
            self.folder.write_history(position.history)
            if self.settings.tensorboard:
                write_events(self.folder.path / TENSORBOARD, position.history[-1:])
        return True

    def _is_done(self, epochs: int) -> bool:
        epoch = self.position.epoch
        if self.validate and self.position.selection.is_exhausted(epoch, self.settings.patience):
            say(f"Stopping early: no gain on validation data for {self.settings.patience} epochs.")
            return True
        return epoch >= epochs

    def fit(self, epochs: int, log: Callable[[list[dict[str, Any]]], None] | None = None) -> None:
        """Train until `epochs` are done, which may be fewer than the schedule spans.

        `log` is given the history after each epoch.
        """
        self._clock = time.monotonic()  # Reading prompts is no guide to the epochs' time.
        with stop_requests() as stop:
            while self.optimiser is not None and not self._is_done(epochs):
                self._epoch(self.optimiser, stop.is_set)
                if self.position.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                    self._give_up(
                        f"{MAX_FAILURES_IN_A_ROW} steps in a row had a loss that was not finite"
                    )
                    break
                if not self._close_epoch(epochs):
                    self._give_up(
                        f"the scores after epoch {self.position.epoch + 1} were not finite"
                    )
                    break
                if log is not None:
                    log(self.position.history)
                self._pause_point(stop.is_set())
        if self.best:
            if not self.diverged and self.position.selection.best_epoch < self.position.epoch:
                self.last = self.network.trained_state()
            self.network.load_trained_state(self.best, self.source)

    def _give_up(self, cause: str) -> None:
        self.diverged = True
        if not self.best:
            raise DivergedError(f"Training failed with no model to keep: {cause}. {REMEDY}")
        kept = self.position.selection.best_epoch
        say(f"Training stopped because {cause}. Epoch {kept}, the best so far, is kept. {REMEDY}")
