"""The detectron2 evaluators for models whose output has a `SceneGraph` under "graph"."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from sgg_d2.data.annotations import Annotations, record_arrays
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.topic.data import load_topic_dataset, prepare
from sgg_d2.topic.evaluation.captions import score_captions
from sgg_d2.topic.evaluation.java import Meteor, shared_meteor
from sgg_d2.topic.evaluation.relational import CUTOFFS, Figures, RelationalCaptionMetrics
from sgg_d2.topic.text import WordVocabulary

_TEXT_KEYS = {"captions", "sentences", "importance"}


class _TopicEvaluator(DatasetEvaluator):
    """Keeps results by their image's place in the data set, so that ranks change no figure."""

    def __init__(self, dataset: str | Annotations, meteor: bool) -> None:
        if not isinstance(dataset, Annotations):
            dataset = load_topic_dataset(dataset)
        elif any(_TEXT_KEYS - record.keys() for record in dataset.records):
            dataset = prepare(dataset)
        self.dataset = dataset
        self.uses_meteor = meteor
        self._positions = {record["image_id"]: at for at, record in enumerate(dataset.records)}
        if len(self._positions) < len(dataset.records):
            raise InputError("two records of the data set to evaluate have the same 'image_id'")
        self.reset()

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            with located(f"image {given['image_id']}"):
                if given["image_id"] not in self._positions:
                    raise InputError("is not in the data set to evaluate")
                self._process_image(self._positions[given["image_id"]], output)

    def _process_image(self, position: int, output: dict[str, Any]) -> None:
        raise NotImplementedError

    def _meteor(self) -> Meteor | None:
        return shared_meteor() if self.uses_meteor else None


class CaptionEvaluator(_TopicEvaluator):
    """Scores the first caption of each graph, and reports `score_captions` under "captions".

    Args:
        dataset: the ground truth, or its name. Images without captions are skipped.
        meteor, spice: whether to compute these two, which need Java.
    """

    def __init__(self, dataset: str | Annotations, meteor: bool = True, spice: bool = True) -> None:
        self.uses_spice = spice
        super().__init__(dataset, meteor)

    def reset(self) -> None:
        self._written: dict[int, str] = {}

    def evaluate(self) -> dict[str, Figures]:
        """Returns the figures over all ranks on the first rank, and nothing on the others."""
        written = _gathered(self._written)
        if not comm.is_main_process():
            return {}
        figures = score_captions(
            list(written.values()),
            [self.dataset.records[position]["captions"] for position in written],
            meteor=self._meteor() if written else None,
            spice=self.uses_spice,
        )
        return OrderedDict(captions=figures)

    def _process_image(self, position: int, output: dict[str, Any]) -> None:
        if self.dataset.records[position]["captions"]:
            self._written[position] = next(iter(output["graph"].captions), "")


class RelationalCaptionEvaluator(_TopicEvaluator):
    """Scores each graph's ranked relations, and reports `RelationalCaptionMetrics.compute`.

    The plain mAP needs outputs that also have "log_likelihoods".

    Args:
        dataset: the ground truth, or its name.
        cutoffs: the K of the recalls.
        meteor: whether to start Java for the figures that rest on METEOR.
        words: the model's vocabulary. Other words then become <UNK> in the annotations too.
        triplets: whether to add the recall of important triplets.
    """

    def __init__(
        self,
        dataset: str | Annotations,
        cutoffs: Sequence[int] = CUTOFFS,
        meteor: bool = True,
        words: WordVocabulary | None = None,
        triplets: bool = False,
    ) -> None:
        self.cutoffs = cutoffs
        self.words = words
        self.triplets = triplets
        super().__init__(dataset, meteor)

    def reset(self) -> None:
        self._metrics = RelationalCaptionMetrics(self.cutoffs)

    def evaluate(self) -> dict[str, Figures]:
        """Returns the figures over all ranks on the first rank, and nothing on the others."""
        total = RelationalCaptionMetrics(self.cutoffs)
        total.images = _gathered(self._metrics.images)
        return OrderedDict(total.compute(self.triplets)) if comm.is_main_process() else {}

    def _process_image(self, position: int, output: dict[str, Any]) -> None:
        truth = self._truth(position)
        if truth.relations:  # Java does not start for a data set that has only captions.
            self._metrics.meteor = self._meteor()
        self._metrics.update(truth, output["graph"], output.get("log_likelihoods"), position)

    def _truth(self, position: int) -> SceneGraph:
        record, names = self.dataset.records[position], self.dataset.vocabulary
        boxes, labels, rows = (array.tolist() for array in record_arrays(record))
        sentences = record["sentences"]
        if self.words is not None:
            sentences = [self.words.decode(self.words.encode(text)) for text in sentences]
        objects = [
            GraphObject(tuple(box), names.classes[label])
            for box, label in zip(boxes, labels, strict=True)
        ]
        relations = [
            GraphRelation(subject, names.predicates[predicate], object_, None, sentence, importance)
            for (subject, object_, predicate), sentence, importance in zip(
                rows, sentences, record["importance"], strict=True
            )
        ]
        return SceneGraph(objects, relations)


def _gathered(by_position: dict[int, Any]) -> dict[int, Any]:
    """Gathers the results of all ranks, in the order of the data set. Every rank must call it."""
    joined = {key: value for part in comm.gather(by_position) for key, value in part.items()}
    return dict(sorted(joined.items()))
