"""Checks all of a run's given boxes against its model, before the first image is predicted."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.selection import Selection
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.settings import Predictor
from sgg_d2.data.survey import describe_single_boxes
from sgg_d2.errors import MAX_RECORD_CHARACTERS, InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_CHARACTERS_OF_A_RELATION = 85  # In JSON, at most, without its predicate.
_CHARACTERS_AROUND_A_SENTENCE = 32  # Its key, and the relation's importance.


class CheckedRequests:
    """Checks every request on construction, and later gives any one's objects again.

    The objects are not kept, so memory does not grow with the number of boxes.

    Args:
        predictor: the model that they must suit.
        requests: the images and videos of the run.
        selection: which relations its graphs list.

    Attributes:
        labels: the sorted labels of all given boxes.
        needs_detection: whether any request has no boxes.
    """

    def __init__(
        self, predictor: Predictor, requests: Sequence[Request], selection: Selection
    ) -> None:
        self._predictor, self._selection = predictor, selection
        records = (request.given for request in requests if request.given is not None)
        self.labels = sorted({x.label for record in records for x in record.objects if x.label})
        predictor.given.labels.report_unknown(self.labels)
        self._boxes, self._names, self._scores, self._pairs = (_ListFingerprint() for _ in range(4))
        self.needs_detection = has_given_pair = False
        for request in progress(requests, "Checking", unit="file", leave=False):
            given = self.objects_of(request)
            self.needs_detection |= given is None
            if given is not None:
                self._boxes.append(given)
                self._names.append(given.names or None)
                self._scores.append(given.scores if given.scores_rank else None)
                self._pairs.append(given.pairs)
                has_given_pair |= bool(given.pairs)
        if self._pairs.length and not has_given_pair:
            logger.warning(
                "No record's relations name a pair, so no graph will have a relation. Without "
                "--given-pairs, all pairs are scored."
            )
        elif not has_given_pair:
            _check_pairs(requests)

    @property
    def fingerprints(self) -> dict[str, str | None]:
        """What a resumed run must share with this one, of boxes, labels, scores and pairs."""
        return {
            "boxes": self._boxes.value,
            "labels": self._names.value if self._names.length else None,
            "box scores": self._scores.value if self._scores.length else None,
            "given pairs": self._pairs.value if self._pairs.length else None,
        }

    def objects_of(self, request: Request) -> GivenObjects | None:
        """Returns a request's objects as the model takes them, or None if it is to find them."""
        with located(request.place):
            if (record := request.given) is None:
                return self._predictor.check_given(None, None)
            labels, scores = [x.label for x in record.objects], [x.score for x in record.objects]
            try:
                given = self._predictor.check_given([x.box for x in record.objects], labels)
            except InputError as error:
                raise InputError(f"{error}{self._all_unknown_labels()}") from None
            if given is None:
                return None
            given = self._predictor.given.with_pairs(given, labels, request.pairs)
            if self._selection.min_score is None:
                self.check_length(self._most_relations(given))
            if record.height and record.width:
                given = replace(given, image_size=(record.height, record.width))
            return self._predictor.given.with_scores(given, labels, scores)

    def check_graph(self, graph: SceneGraph) -> None:
        """Does `check_length` for a finished graph, whose relations may have sentences."""
        sentences = (json.dumps(x.sentence) for x in graph.relations if x.sentence)
        added = sum(len(sentence) + _CHARACTERS_AROUND_A_SENTENCE for sentence in sentences)
        self.check_length(len(graph.relations), added // max(len(graph.relations), 1))

    def check_length(self, num_relations: int, sentence_length: int = 0) -> None:
        """Refuses a graph whose line of graphs.jsonl could not be read again.

        Args:
            sentence_length: how many characters a sentence adds to a relation, on average.
        """
        limit = int(0.9 * MAX_RECORD_CHARACTERS) // (self._relation_length + sentence_length)
        if num_relations > limit:
            raise InputError(
                f"its graph would list {num_relations:,} relations, and a record that can be read "
                f"again holds {limit:,}; keep fewer with --top-k"
            )

    def _most_relations(self, given: GivenObjects) -> int:
        top_k, predicates = self._selection.top_k, self._predictor.vocabulary.predicates
        per_pair = 1 if self._selection.graph_constraint else len(predicates)
        per_pair = min(per_pair, self._selection.predicates_per_pair or per_pair)
        count = len(given.boxes)
        possible = per_pair * (count * (count - 1) if given.pairs is None else len(given.pairs))
        return possible if top_k is None else min(possible, top_k)

    @cached_property
    def _relation_length(self) -> int:
        longest = max(map(len, map(json.dumps, self._predictor.vocabulary.predicates)), default=0)
        return _CHARACTERS_OF_A_RELATION + longest

    def _all_unknown_labels(self) -> str:
        """Ends a message with every unknown label of the run, so that one map can mend all."""
        matcher = self._predictor.given.labels
        unknown = [label for label in matcher.unknown(self.labels) if not matcher.drops(label)]
        if not unknown or matcher.takes_any_label:
            return ""
        can_drop = isinstance(self._predictor, SceneGraphPredictor)
        advice = "--drop-unknown-labels leaves such boxes out, and " * can_drop
        return f". {advice}--label-map can rename or drop: {', '.join(map(repr, unknown))}"


def _check_pairs(requests: Sequence[Request]) -> None:
    """Refuses a record for each box, and warns if no record has two boxes for another reason."""
    pictures = set()
    for request in requests:
        if request.given is None or len(request.given.objects) > 1:
            return
        pictures.add((request.path, request.frame))
    if num_repeats := len(requests) - len(pictures):
        raise InputError(f"{requests[0].place}: {describe_single_boxes(num_repeats)}")
    if requests:
        logger.warning("No record has two boxes, so no graph will have a relation.")


def fingerprint(value: object) -> str:
    """Returns a short hash of a value's `repr`, which run.json stores in its place."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class _ListFingerprint:
    """Computes the `fingerprint` of a list without holding the list."""

    def __init__(self) -> None:
        self._hash, self.length = hashlib.sha256(b"["), 0

    def append(self, item: object) -> None:
        """Adds an item, unless it is None."""
        if item is not None:
            self._hash.update(f"{', ' * bool(self.length)}{item!r}".encode())
            self.length += 1

    @property
    def value(self) -> str:
        whole = self._hash.copy()
        whole.update(b"]")
        return whole.hexdigest()[:16]
