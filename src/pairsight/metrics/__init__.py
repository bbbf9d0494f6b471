"""The CZSL evaluation protocol, for scores from any code."""

from pairsight.metrics.curves import Curve, Metrics
from pairsight.metrics.evaluator import StreamingEvaluator, evaluate_scores
from pairsight.metrics.ranking import mean_average_precision

__all__ = ["Curve", "Metrics", "StreamingEvaluator", "evaluate_scores", "mean_average_precision"]
