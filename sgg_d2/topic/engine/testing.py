"""Evaluates a topic model on data sets."""

from collections.abc import Callable, Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from tabulate import tabulate
from torch import Tensor

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.datasets import Datasets
from sgg_d2.data.loading import Mapper
from sgg_d2.engine.settings import checked_for_testing
from sgg_d2.engine.testing import Tester
from sgg_d2.errors import InputError
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.topic import evaluation
from sgg_d2.topic.checkpoints import restore_topic_model
from sgg_d2.topic.engine.datasets import TopicMapper, load_groups, top_relations_for, with_classes
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.topic.retrieval import GROUP_PREFIX, NUM_SENTENCES, RetrievalEvaluator
from sgg_d2.topic.text import WordVocabulary


class TopicTester(Tester):
    """Runs a topic model on data sets, with the evaluators that fit its head.

    Args:
        cfg: the model's config.
        datasets: the data sets by name.
        is_validation: leave out the slow METEOR and SPICE, and the queries from TOPIC.GRAPHS.
        make_mapper: takes the arguments of `TopicMapper`.
    """

    def __init__(
        self,
        cfg: CfgNode,
        datasets: Datasets,
        is_validation: bool = False,
        make_mapper: Callable[..., TopicMapper] = TopicMapper,
    ) -> None:
        self._datasets, self._make_mapper = datasets, make_mapper
        self._is_validation = is_validation
        super().__init__(cfg, datasets, triplet_counts=None)

    def build_mapper(self) -> Mapper:
        graphs = top_relations_for(self.cfg, list(self._datasets.values()))
        return self._make_mapper(self.cfg, is_train=False, graphs=graphs)

    def build_evaluator(self, dataset: Annotations) -> DatasetEvaluator:
        """Returns the retrieval evaluator for SCAN, and otherwise one for each trained task."""
        topic = self.cfg.TOPIC
        if topic.HEAD == "SCAN":
            has_graphs = topic.GRAPHS and not self._is_validation
            graphs = PredictedGraphs(topic.GRAPHS, NUM_SENTENCES) if has_graphs else None
            sizes = topic.SCAN.GALLERY_SIZE, topic.SCAN.NUM_DRAWS
            return RetrievalEvaluator(dataset, self._score, graphs, *sizes)
        uses_java = topic.TEST.METEOR and not self._is_validation
        evaluators: list[DatasetEvaluator] = []
        if topic.IMAGE_WEIGHT:
            evaluators.append(evaluation.CaptionEvaluator(dataset, uses_java, spice=uses_java))
        has_pairs = topic.RELATION_WEIGHT or topic.IMPORTANCE.SUPERVISION != "none"
        if topic.HEAD == "TopicGraphHead" and has_pairs:
            options = topic.TEST.CUTOFFS, uses_java, WordVocabulary(topic.WORDS)
            evaluators.append(evaluation.RelationalCaptionEvaluator(dataset, *options))
        return DatasetEvaluators(evaluators)

    def run(self, model: Any) -> dict[str, Results]:
        self._head = model.head
        return super().run(model)

    def _score(self, texts: Sequence[str], regions: Sequence[Tensor]) -> Tensor:
        return self._head.score(texts, regions)


def evaluate_checkpoint(cfg: CfgNode) -> dict[str, Results]:
    """Evaluates MODEL.WEIGHTS on DATASETS.TEST, and writes OUTPUT_DIR/inference/results.json."""
    cfg = checked_for_testing(cfg)
    if not cfg.MODEL.WEIGHTS or not cfg.DATASETS.TEST:
        raise InputError("evaluation needs MODEL.WEIGHTS and DATASETS.TEST")
    cfg, model, vocabulary = restore_topic_model(cfg, Checkpoint.read(cfg.MODEL.WEIGHTS))
    datasets = with_classes(load_groups(cfg, ["TEST"]), vocabulary.classes)
    return TopicTester(cfg, datasets).report(model)


def format_results(results: Results) -> str:
    """Returns the results of any topic model on one data set as text tables."""
    retrieval = [
        {"Query": name.removeprefix(GROUP_PREFIX), **figures}
        for name, figures in results.items()
        if name.startswith(GROUP_PREFIX)
    ]
    if retrieval:
        return tabulate(retrieval, "keys", floatfmt=".2f")
    return evaluation.format_results(results)
