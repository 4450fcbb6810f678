"""Scores image captions and relational captions. Only the evaluators need detectron2."""

from typing import TYPE_CHECKING

from sgg_d2.topic.evaluation.captions import score_captions
from sgg_d2.topic.evaluation.java import Meteor, shared_meteor
from sgg_d2.topic.evaluation.relational import RelationalCaptionMetrics
from sgg_d2.topic.evaluation.report import format_results
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.topic.evaluation.evaluators import CaptionEvaluator, RelationalCaptionEvaluator

__getattr__, _ = lazy_exports(
    __name__, CaptionEvaluator="evaluators", RelationalCaptionEvaluator="evaluators"
)
__all__ = [
    "CaptionEvaluator",
    "Meteor",
    "RelationalCaptionEvaluator",
    "RelationalCaptionMetrics",
    "format_results",
    "score_captions",
    "shared_meteor",
]
