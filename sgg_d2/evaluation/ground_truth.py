"""Reads the annotations that a file of predictions is scored against.

Images are matched to predictions by the endings of their paths, and labels by their names.
"""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from sgg_d2.data.annotations import warn_of_respellings
from sgg_d2.data.counting import count_related_images, count_triplets
from sgg_d2.data.findings import converting
from sgg_d2.data.formats import read_annotations
from sgg_d2.data.formats.names import read_names
from sgg_d2.data.overlap import warn_of_overlap
from sgg_d2.data.path_endings import Fit, PathEndings
from sgg_d2.data.records import PackedRecords, pack
from sgg_d2.errors import InputError, abridged
from sgg_d2.evaluation import protocol
from sgg_d2.evaluation.arrays import as_cutoffs
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.structures import Task
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.structures.vocabulary import NameIndex, Vocabulary
from sgg_d2.utils.files import PathLike

_VG150_TEST_IMAGES = 26_446
_VG150_SUSPICIOUS_RECALL = 75  # Published constrained R@100 is 63 to 67 even in PredCls.


class Numbering:
    """Numbers the known names from 0, and any others after them as they are met.

    Names are looked up as in a `Vocabulary`.

    Attributes:
        known: the distinct names that it was built with, in the order of their numbers.
        respelt: the names that were met in another spelling than they have here.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self.known = tuple(dict.fromkeys(known))
        self.respelt: dict[str, str] = {}
        self._index = NameIndex(self.known)

    @property
    def names(self) -> list[str]:
        """The name of each number so far."""
        return self._index.names

    def number_all(self, names: Iterable[str]) -> list[int]:
        """Returns the number of each name, giving the next free one to a name that is new."""
        return list(map(self._number, names))

    def knows(self, name: str) -> bool:
        """Returns whether `name` is among those that the numbering was built with."""
        number = self._index.get(name)
        return number is not None and number < len(self.known)

    def unknown(self) -> list[str]:
        """Returns the names that have been numbered since it was built."""
        return self._index.names[len(self.known) :]

    def _number(self, name: str) -> int:
        number = self._index.get(name)
        if number is None:
            return self._index.append(name)
        if self._index.names[number] != name:
            self.respelt[name] = self._index.names[number]
        return number


class GrowingVocabulary(Vocabulary):
    """The union of vocabularies. It refuses no name: an unknown one gets an index past the end.

    Attributes:
        class_numbers, predicate_numbers: the numberings, which remember the unknown names.
    """

    def __init__(self, *parts: Vocabulary) -> None:
        joint = reduce(Vocabulary.union, parts, Vocabulary((), ()))
        self.class_numbers = Numbering(joint.classes)
        self.predicate_numbers = Numbering(joint.predicates)
        super().__init__(self.class_numbers.known, self.predicate_numbers.known)

    def class_indices(self, names: Iterable[str]) -> list[int]:
        return self.class_numbers.number_all(names)

    def predicate_indices(self, names: Iterable[str]) -> list[int]:
        return self.predicate_numbers.number_all(names)

    def knows_triplet(self, triplet: tuple[str, ...]) -> bool:
        """Returns whether the subject, predicate and object names are all in the union."""
        subject, predicate, object_ = triplet
        knows_classes = all(map(self.class_numbers.knows, (subject, object_)))
        return knows_classes and self.predicate_numbers.knows(predicate)


class ImageIndex(PathEndings):
    """Assigns each annotated image to the predicted record whose path ends most like its own.

    Args:
        file_names: the paths of the annotated images, which must be distinct.

    Attributes:
        was_misled: whether an image went to a record before one that fits it better was met. The
            predictions must then be scored again.
    """

    def __init__(self, file_names: Iterable[str]) -> None:
        super().__init__(file_names)
        if self.repeated:
            remedy = f"{converting('--merge-records')} joins them"
            raise InputError(f"has two records of {self.repeated[0]}. {remedy}")
        self.was_misled = False
        # For each image, the number of the record that fits it best, and the length of the fit.
        self._best, self._lengths = (array("i", [0]) * len(self.paths) for _ in range(2))
        self._tied: dict[int, int] = {}  # The first other record that fits equally well.

    def claim(self, record: int, fit: Fit) -> bool:
        """Offers an image to a record, and returns whether it is the best record so far.

        Args:
            record: the record's number in the file of predictions.
            fit: what `find` returned for the record's path.
        """
        image = fit.position
        if image is None or fit.length < self._lengths[image]:
            return False
        if fit.length > self._lengths[image]:
            self.was_misled |= self._lengths[image] > 0
            self._best[image], self._lengths[image] = record, fit.length
            self._tied.pop(image, None)
        elif record != self._best[image]:
            self._tied.setdefault(image, record)
        return record == self._best[image]

    def first_tie(self) -> tuple[str, int, int] | None:
        """Returns the path of an image that two records fit equally and their numbers, or None."""
        ties = ((self.paths[i], self._best[i], other) for i, other in self._tied.items())
        return next(ties, None)


class Benchmark:
    """The ground truth and the protocol that a file of predictions is scored by.

    Annotations may be in any supported format, and their images need not exist.

    Args:
        ground_truth: the annotations to score against.
        task: "predcls", "sgcls" or "sgdet".
        training: annotations that decide the head, middle and tail predicates, and which
            triplets are zero-shot. A list of them is joined.
        zero_shot_list: a JSON list of name triplets, which are the zero-shot ones instead.
        names: all class and predicate names, or their file, for annotations that use only some.
        cutoffs: the values of K.

    Attributes:
        source: the path `ground_truth`.
        cutoffs: the values of K, each once and smallest first.
        vocabulary: the names of all these files.
        records: the ground truth, numbered by `vocabulary`.
    """

    def __init__(
        self,
        ground_truth: PathLike,
        task: Task | str,
        training: PathLike | Sequence[PathLike] | None = None,
        zero_shot_list: PathLike | None = None,
        names: PathLike | Vocabulary | None = None,
        *,
        cutoffs: Iterable[int] = CUTOFFS,
    ) -> None:
        self.source, self.task, self.cutoffs = ground_truth, Task(task), as_cutoffs(cutoffs)
        sources = [training] if isinstance(training, str | os.PathLike) else list(training or ())
        self._training, self._zero_shot_list = " and ".join(map(str, sources)), zero_shot_list
        truth = read_annotations(ground_truth, require_images=False, strict=True)
        train_sets = [read_annotations(source, require_images=False) for source in sources]
        warn_of_overlap(train_sets, {str(ground_truth): truth})
        # The order is that of a training run, whose figures these must equal.
        parts = [names if isinstance(names, Vocabulary) else read_names(names)] if names else []
        parts += [split.vocabulary for split in (*train_sets, truth)]
        self.vocabulary = GrowingVocabulary(*parts)
        warn_of_respellings(parts, Vocabulary(self.vocabulary.classes, self.vocabulary.predicates))
        self.records = pack(truth.translate(self.vocabulary).records)
        self._annotated = count_triplets(self.records)
        if len(self._annotated.counts) == 0:
            raise InputError(f"{ground_truth}: has no relations to score against")

        trained_on = [pack(split.translate(self.vocabulary).records) for split in train_sets]
        counts = count_triplets(PackedRecords.concatenate(trained_on)) if trained_on else None
        self._by_frequency = protocol.order_by_frequency(self.vocabulary, counts)
        self._zero_shot = counts.unseen(self._annotated.triplets) if counts else None
        self._untrained = self._predicates_lacking_in(counts) if counts else []
        self._num_unusable_triplets = 0
        if zero_shot_list:
            self._zero_shot = self._read_zero_shot_list(zero_shot_list)

    def new_recall(self, kind: type[SceneGraphRecall] = SceneGraphRecall) -> SceneGraphRecall:
        """Returns an empty metric of the class `kind`, with all of this benchmark's settings."""
        settings = self.task, self._zero_shot, self._by_frequency
        return kind(len(self.vocabulary.predicates), *settings, cutoffs=self.cutoffs)

    def describe(self) -> dict[str, str]:
        """Returns each rule of the protocol in words, for the report."""
        return {
            "task": self.task.value,
            "ground_truth": f"{self.source}, with every relation counted, repeated ones too",
            "ranking": "listed triplets only, by their score as it is, then in their listed order",
            "graph_constraint": "the best predicate of each pair; ng- figures take all",
            "matching": "three equal names, and IoU >= 0.5 for both boxes, of width x2 - x1 + 1",
            "averaging": "over images that have a relation; one without predictions scores zero",
            "mean_recall": f"over {len(self.vocabulary.predicates)} predicates",
            "zero_shot": self._describe_zero_shot(),
            "groups": self._describe_groups(),
        }

    def warnings(self, figures: dict[str, float]) -> Iterator[str]:
        """Yields reasons why `figures`, the computed metrics, may not compare with others."""
        counts = self._annotated.per_predicate(len(self.vocabulary.predicates))
        if not counts.all():
            yield (
                f"the ground truth lacks {(counts == 0).sum()} of the {len(counts)} predicates; "
                f"they count as zero, so mR@K cannot pass {100 * (counts > 0).mean():.1f}"
            )
        if self._untrained:
            yield (
                f"predicates that {self._training} lacks are scored too, and count as missed "
                f"unless the model knows them: {abridged(map(repr, self._untrained))}"
            )
        yield from self._zero_shot_list_warnings()
        if protocol.has_vg150_predicates(self.vocabulary):
            yield from self._vg150_warnings(figures)

    def _predicates_lacking_in(self, training: TripletCounts) -> list[str]:
        lacking = np.setdiff1d(self._annotated.triplets[:, 1], training.triplets[:, 1])
        return [self.vocabulary.predicates[predicate] for predicate in lacking]

    def _zero_shot_list_warnings(self) -> Iterator[str]:
        if self._num_unusable_triplets:
            yield (
                f"{self._zero_shot_list}: triplets with a name that the annotations lack are "
                f"left out ({self._num_unusable_triplets})"
            )

    def _vg150_warnings(self, figures: dict[str, float]) -> Iterator[str]:
        if figures.get("R@100", 0) > _VG150_SUSPICIOUS_RECALL:
            yield (
                f"R@100 is {figures['R@100']:.1f}, which is suspiciously high for VG150 under the "
                "graph constraint; check for duplicate boxes and for annotations that leaked"
            )
        num_images = count_related_images(self.records)
        if num_images != _VG150_TEST_IMAGES:
            yield f"published VG150 figures are on {_VG150_TEST_IMAGES} images, not {num_images}"
        if self._training and not self._zero_shot_list:
            yield "published zR@K on VG150 uses a fixed list, which differs from this derived set"

    def _read_zero_shot_list(self, path: PathLike) -> np.ndarray:
        listed = protocol.read_named_triplets(path)
        usable = list(filter(self.vocabulary.knows_triplet, listed))
        self._num_unusable_triplets = len(listed) - len(usable)
        return np.unique(protocol.index_triplets(usable, self.vocabulary), axis=0)

    def _describe_zero_shot(self) -> str:
        if self._zero_shot is None:
            return "none, for want of training data or a list"
        if self._zero_shot_list:
            return f"the triplets listed in {self._zero_shot_list} ({len(self._zero_shot)})"
        return f"the triplets that {self._training} lacks ({len(self._zero_shot)})"

    def _describe_groups(self) -> str:
        if self._by_frequency is None:
            return "none, for want of training data"
        if protocol.has_vg150_predicates(self.vocabulary):
            return "15, 20 and 15 predicates, as in the DLFE paper"
        return f"30%, 40% and 30% of the predicates, by their frequency in {self._training}"
