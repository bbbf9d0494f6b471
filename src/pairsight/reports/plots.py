"""The report's charts. They hold no user text, which the page sets itself.

Each is dark ink on nothing, so that the page can turn it over for dark mode.
"""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pairsight.metrics import Metrics
from pairsight.metrics.curves import Curve
from pairsight.model.assessment import Answers, Evaluation

SEEN, UNSEEN = "#1f6fb2", "#d9690b"
PALETTE = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #6a3d9a #b8b000 #000000".split()  # noqa: SIM905
OTHER = "#c4c8cc"


def _canvas(across: str = "", up: str = "") -> Axes:
    axes = Figure(figsize=(4.4, 3.2), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _address(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=9)
    figure: Any = axes.figure
    metadata = {"Date": None, "Creator": None}
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=metadata, transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def outline(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Return the curve's unseen and seen accuracies, carried to both axes to enclose its area."""
    return np.r_[0, curve.unseen, curve.unseen[-1]], np.r_[curve.seen[0], curve.seen, 0]


def seen_unseen_curve(result: Evaluation, closed: Metrics | None = None) -> str | None:
    """Plot the trade-off, each world's under its own area, and the operating point."""
    if (curve := result.exact_curve) is None:
        return None
    axes = _canvas("Unseen pairs right (%)", "Seen pairs right (%)")
    axes.plot(*outline(curve), color=SEEN, label=f"{result.world} world, area {curve.area:.1f}")
    axes.fill_between(*outline(curve), color=SEEN, alpha=0.1, linewidth=0)
    if closed is not None and (other := closed.exact_curve) is not None:
        label = f"closed world, area {other.area:.1f}"
        axes.plot(*outline(other), "--", color="#59636d", linewidth=1, label=label)
    point = [result.unseen_accuracy or 0], [result.seen_accuracy or 0]
    axes.plot(*point, "o", color=UNSEEN, label=f"operating point, {result.world} world")
    axes.set(xlim=(0, 103), ylim=(0, 103))
    return _address(axes)


def training_curves(
    history: list[dict[str, Any]], best_epoch: int, world: str = "closed"
) -> dict[str, str]:
    """Plot the losses and the validation figures by epoch. `world` is the recipe's `select_on`."""
    if not history:
        return {}
    epochs = [entry["epoch"] for entry in history]
    losses, figures = _canvas("Epoch", "Loss"), _canvas("Epoch", "Percent")
    for name in history[0]["losses"]:
        losses.plot(epochs, [entry["losses"].get(name) for entry in history], ".-", label=name)
    shown = {"best_seen": "best seen", "best_unseen": "best unseen", "auc": "AUC"}
    if "fields" in history[0]["validation"]:
        shown, world = {"fields": "mean of the fields"}, "open"
    for name, label in shown.items():
        values = [entry["validation"][name] for entry in history]
        if any(value is not None for value in values):
            figures.plot(epochs, values, ".-", label=label)
    figures.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
    for axes in (losses, figures):
        axes.locator_params(axis="x", integer=True)
    return {"Training losses": _address(losses), f"Validation, {world} world": _address(figures)}


def accuracy_against_coverage(answers: Answers, is_seen: np.ndarray) -> str:
    """Plot how accuracy rises as the least confident photos go unanswered."""
    axes = _canvas("Photos answered (%)", "Answers right (%)")
    for side, label, colour in ((is_seen, "seen pairs", SEEN), (~is_seen, "unseen pairs", UNSEEN)):
        if side.any():
            ranked = answers.correct[side][np.argsort(-answers.confidence[side], kind="stable")]
            answered = np.arange(1, len(ranked) + 1)
            accuracy = 100 * ranked.cumsum() / answered
            axes.plot(100 * answered / len(ranked), accuracy, color=colour, label=label)
    axes.set(xlim=(0, 103), ylim=(0, 103))
    return _address(axes)


def scatter(points: np.ndarray, colours: list[str], is_seen: np.ndarray) -> str:
    """Plot a map of images: dots for seen pairs, crosses for unseen ones."""
    axes = _canvas()
    for side, marker in ((is_seen, "o"), (~is_seen, "x")):
        chosen = [colour for colour, inside in zip(colours, side, strict=True) if inside]
        if chosen:
            axes.scatter(
                points[side, 0], points[side, 1], s=18, c=chosen, marker=marker, linewidths=1.2
            )
    axes.set_axis_off()
    return _address(axes)
