"""The CZSL evaluation protocol, for scores from any code."""

from pairsight.metrics.curves import Curve, Metrics
from pairsight.metrics.evaluator import StreamingEvaluator, evaluate_scores

__all__ = ["Curve", "Metrics", "StreamingEvaluator", "evaluate_scores"]
