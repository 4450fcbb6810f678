"""Figures from a model's outputs on the drawn world."""

from collections.abc import Sequence
from statistics import fmean

from detectron2.evaluation import DatasetEvaluator

from sgg_d2.data.annotations import Annotations
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.topic.demo.workshop import Output
from sgg_d2.topic.evaluation import CaptionEvaluator, RelationalCaptionEvaluator

CUTOFFS = (1, 3, 5)


def evaluate(evaluator: DatasetEvaluator, outputs: Sequence[Output]) -> Results:
    evaluator.process(*zip(*outputs, strict=True))
    return dict(evaluator.evaluate())


def caption_figures(dataset: Annotations, outputs: Sequence[Output], meteor: bool) -> Results:
    return evaluate(CaptionEvaluator(dataset, meteor, spice=False), outputs)


def relation_figures(
    dataset: Annotations, outputs: Sequence[Output], meteor: bool = False, triplets: bool = False
) -> Results:
    return evaluate(RelationalCaptionEvaluator(dataset, CUTOFFS, meteor, None, triplets), outputs)


def exact_sentences(outputs: Sequence[Output]) -> float:
    """The percentage of annotated pairs whose sentence is the annotated one, word for word."""
    hits = []
    for record, output in outputs:
        written = {(x.subject, x.object): x.sentence for x in output["graph"].relations}
        annotated = zip(record["relations"], record["sentences"], strict=True)
        hits += [written[subject, object_] == true for (subject, object_, _), true in annotated]
    return 100 * fmean(hits)


def chance(dataset: Annotations, k: int) -> float:
    """The expected percentage of important pairs among k drawn from each image's ordered pairs."""
    return 100 * fmean(
        min(k / (len(record["annotations"]) * (len(record["annotations"]) - 1)), 1)
        for record in dataset.records
        for count in record["importance"]
        if count
    )
