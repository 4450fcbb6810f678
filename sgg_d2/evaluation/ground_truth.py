"""The annotations that predictions are scored against, and how images and names are matched."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from sgg_d2.data.counting import count_related_images, count_triplets
from sgg_d2.data.formats import read_annotations
from sgg_d2.data.formats.names import read_names
from sgg_d2.data.path_endings import Fit, PathEndings
from sgg_d2.data.records import pack
from sgg_d2.errors import InputError
from sgg_d2.evaluation import protocol
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.structures import Task
from sgg_d2.structures.vocabulary import Vocabulary, fold
from sgg_d2.utils.files import PathLike


class Numbering:
    """Numbers the known names from 0, and any others after them as they are met."""

    def __init__(self, known: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {}
        self.number_all(known)
        self.known = tuple(self._numbers)

    def number_all(self, names: Iterable[str]) -> list[int]:
        return [self._numbers.setdefault(fold(name), len(self._numbers)) for name in names]

    def knows(self, name: str) -> bool:
        return self._numbers.get(fold(name), len(self.known)) < len(self.known)

    def unknown(self) -> list[str]:
        return list(self._numbers)[len(self.known) :]


class GrowingVocabulary(Vocabulary):
    """The union of vocabularies. It refuses no name: an unknown one gets an index past the end."""

    def __init__(self, *parts: Vocabulary) -> None:
        self.class_numbers = Numbering(name for part in parts for name in part.classes)
        self.predicate_numbers = Numbering(name for part in parts for name in part.predicates)
        super().__init__(self.class_numbers.known, self.predicate_numbers.known)

    def class_indices(self, names: Iterable[str]) -> list[int]:
        return self.class_numbers.number_all(names)

    def predicate_indices(self, names: Iterable[str]) -> list[int]:
        return self.predicate_numbers.number_all(names)

    def knows_triplet(self, triplet: tuple[str, ...]) -> bool:
        subject, predicate, object_ = triplet
        knows_classes = all(map(self.class_numbers.knows, (subject, object_)))
        return knows_classes and self.predicate_numbers.knows(predicate)


class ImageIndex(PathEndings):
    """Gives each image to the one record whose path ends most like its own.

    Attributes:
        was_misled: whether an image went to a record before one that fits it better was met.
    """

    def __init__(self, file_names: Iterable[str]) -> None:
        super().__init__(file_names)
        if self.repeated:
            raise InputError(f"has two records of {self.repeated[0]}")
        self.was_misled = False
        # For each image, the number of the record that fits it best, and the length of the fit.
        self._owners, self._lengths = (array("i", [0]) * len(self.paths) for _ in range(2))
        self._rivals: dict[int, int] = {}  # The first record that fits as well as the owner.

    def claim(self, record: int, fit: Fit) -> bool:
        """Whether the record with this number gets its image: no other so far fits it better."""
        image = fit.position
        if image is None or fit.length < self._lengths[image]:
            return False
        if fit.length > self._lengths[image]:
            self.was_misled |= self._lengths[image] > 0
            self._owners[image], self._lengths[image] = record, fit.length
            self._rivals.pop(image, None)
        elif record != self._owners[image]:
            self._rivals.setdefault(image, record)
        return record == self._owners[image]

    def first_tie(self) -> tuple[str, int, int] | None:
        """An image that two records fit equally well, and their numbers."""
        ties = ((self.paths[at], self._owners[at], rival) for at, rival in self._rivals.items())
        return next(ties, None)


_VG150_TEST_IMAGES = 26_446
_VG150_SUSPICIOUS_RECALL = 75  # Published constrained R@100 is 63 to 67 even in PredCls.


class Benchmark:
    """Reads annotations in any supported format. Their images need not exist.

    Args:
        training: annotations that decide the groups of predicates, and which triplets are new.
        zero_shot_list: a JSON list of name triplets, which takes the place of the new ones.
        names: a file of all class and predicate names, for annotations that use only some.
    """

    def __init__(
        self,
        ground_truth: PathLike,
        task: Task | str,
        training: PathLike | None = None,
        zero_shot_list: PathLike | None = None,
        names: PathLike | None = None,
    ) -> None:
        self.source, self.task = ground_truth, Task(task)
        self._training, self._zero_shot_list = training, zero_shot_list
        truth = read_annotations(ground_truth, require_images=False)
        seen = read_annotations(training, require_images=False) if training else None
        # The order is that of a training run, whose figures these must equal.
        parts = [read_names(names)] if names else []
        parts += [each.vocabulary for each in (seen, truth) if each is not None]
        self.vocabulary = GrowingVocabulary(*parts)
        self.records = pack(truth.translate(self.vocabulary).records)
        self._annotated = count_triplets(self.records)
        if len(self._annotated.counts) == 0:
            raise InputError(f"{ground_truth}: has no relations to score against")

        trained = count_triplets(seen.translate(self.vocabulary).records) if seen else None
        self._by_frequency = protocol.order_by_frequency(self.vocabulary, trained)
        self._zero_shot = trained.unseen(self._annotated.triplets) if trained else None
        self._num_unusable_triplets = 0
        if zero_shot_list:
            self._zero_shot = self._read_zero_shot_list(zero_shot_list)

    def new_recall(self) -> SceneGraphRecall:
        num_predicates = len(self.vocabulary.predicates)
        return SceneGraphRecall(num_predicates, self.task, self._zero_shot, self._by_frequency)

    def describe(self) -> dict[str, str]:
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
        counts = self._annotated.per_predicate(len(self.vocabulary.predicates))
        if not counts.all():
            yield (
                f"the ground truth lacks {(counts == 0).sum()} of the {len(counts)} predicates; "
                f"they count as zero, so mR@K cannot pass {100 * (counts > 0).mean():.1f}"
            )
        if self._num_unusable_triplets:
            yield (
                f"{self._zero_shot_list}: triplets with a name that the annotations lack are "
                f"left out ({self._num_unusable_triplets})"
            )
        if protocol.has_vg150_predicates(self.vocabulary):
            yield from self._vg150_warnings(figures)

    def _vg150_warnings(self, figures: dict[str, float]) -> Iterator[str]:
        if figures["R@100"] > _VG150_SUSPICIOUS_RECALL:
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
