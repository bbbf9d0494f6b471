"""The report's charts. They hold no user text, which the page sets itself."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def seen_unseen_curve(result: Evaluation) -> str | None:
    """Plot the trade-off, with the point at which predictions are made."""
    if result.exact_curve is None:
        return None
    axes = _canvas("Unseen pairs right (%)", "Seen pairs right (%)")
    axes.plot(result.exact_curve.unseen, result.exact_curve.seen, color=SEEN)
    axes.fill_between(result.exact_curve.unseen, result.exact_curve.seen, color=SEEN, alpha=0.1)
    point = [result.unseen_accuracy or 0], [result.seen_accuracy or 0]
    axes.plot(*point, "o", color=UNSEEN, label="operating point")
    axes.set(xlim=(0, 103), ylim=(0, 103))
    return _address(axes)


def training_curves(history: list[dict[str, Any]], best_epoch: int) -> dict[str, str]:
    """Plot the losses and the validation figures by epoch."""
    if not history:
        return {}
    epochs = [entry["epoch"] for entry in history]
    losses, figures = _canvas("Epoch", "Loss"), _canvas("Epoch", "Percent")
    for name in history[0]["losses"]:
        losses.plot(epochs, [entry["losses"].get(name) for entry in history], ".-", label=name)
    shown, world = {"best_seen": "best seen", "best_unseen": "best unseen", "auc": "AUC"}, "closed"
    if "fields" in history[0]["validation"]:
        shown, world = {"fields": "mean of the fields"}, "open"
    for name, label in shown.items():
        figures.plot(epochs, [entry["validation"][name] for entry in history], ".-", label=label)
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
                points[side, 0], points[side, 1], s=12, c=chosen, marker=marker, linewidths=0.9
            )
    axes.set_axis_off()
    return _address(axes)
