"""The protocol of Visual Relationship Detection (Lu et al., 2016), for a file of predictions.

A *row* is one annotated relation. An image's listed triplets, best first, each take at most one
row, and recall is the share of all images' rows that are taken. In shapes there are R triplets and
M rows, each of them a subject index, an object index and a predicate.

The first release of Lu's evaluator counted an image with one or two relations as having three. It
so divided by 7,776 rows in place of 7,638, and by 1,788 zero-shot ones in place of 1,169. We count
as its corrected release does, so the predictions behind that paper's 47.87 score 48.73 here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.errors import InputError
from sgg_d2.evaluation import matching
from sgg_d2.evaluation.file_pass import FilePass, pass_over
from sgg_d2.evaluation.ground_truth import Benchmark, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.prediction_checks import VRDChecks
from sgg_d2.evaluation.vrd_report import CUTOFFS, VRDReport, figures_at
from sgg_d2.structures import SceneGraph, Task
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

_OFFICIAL_ROWS, _OFFICIAL_ZERO_SHOT_ROWS = 7_638, 1_169


def taking_ranks(overlaps: np.ndarray) -> np.ndarray:
    """Lets each triplet in turn take the free row that it overlaps most, if by at least 0.5.

    Args:
        overlaps: (R, M) of the triplets, best first, with the rows. It is 0 where names differ.

    Returns:
        (M,) the rank, from 0, of the triplet that took each row, or infinity if none did.
    """
    ranks = np.full(overlaps.shape[1], np.inf)
    for rank in np.flatnonzero((overlaps >= matching.IOU_THRESHOLD).any(axis=1)):
        with_free_rows = np.where(np.isinf(ranks), overlaps[rank], 0)
        if with_free_rows.max() >= matching.IOU_THRESHOLD:
            ranks[with_free_rows.argmax()] = rank
    return ranks


def once_for_each_row(image: Listing, ranked: np.ndarray) -> np.ndarray:
    """Lists each distinct one of (R, 3) ranked triplets as often as its pair has rows."""
    on_annotated = image.on_annotated_objects(ranked)
    num_rows = image.count_rows(ranked)
    if not num_rows.all():
        raise InputError(
            "lists a pair of objects that is not annotated, so it cannot be scored by rows. That "
            "is for predicate detection: run `sgg-d2 predict --given-pairs` on the ground truth"
        )
    return ranked.repeat(num_rows * matching.are_first_copies(on_annotated), axis=0)


class VRDBenchmark(Benchmark):
    """Annotations to score files against by VRD's protocol. The arguments are a `Benchmark`'s.

    Example:
        benchmark = VRDBenchmark("test.jsonl", training="train.jsonl")
        benchmark.score("graphs.jsonl").estimate("relationship-R@50")
    """

    def __init__(
        self,
        ground_truth: PathLike,
        training: PathLike | Sequence[PathLike] | None = None,
        zero_shot_list: PathLike | None = None,
        names: PathLike | None = None,
        *,
        cutoffs: Iterable[int] = CUTOFFS,
    ) -> None:
        # As in SGDet, listed objects are matched by their labels and overlap alone.
        super().__init__(ground_truth, Task.SGDET, training, zero_shot_list, names, cutoffs=cutoffs)
        unseen = [] if self._zero_shot is None else self._zero_shot.tolist()
        self._unseen = set(map(tuple, unseen))

    def score(
        self,
        predictions: PathLike,
        *,
        predicates_per_pair: int | None = None,
        by_rows: bool = False,
        class_names: Mapping[int, str] | None = None,
    ) -> VRDReport:
        """Scores a file as it is listed, with any repeated pairs and triplets.

        Args:
            predictions: a file in any format, with a record for each image.
            predicates_per_pair: first drop all but a pair's best so many predicates.
            by_rows: list a pair's triplets once for each of its annotated rows, as the published
                figures of predicate detection with one predicate a pair do.
            class_names: what class numbers stand for, in predictions that have only those.
        """
        if predicates_per_pair is not None:
            predicates_per_pair = checks.as_integer(predicates_per_pair, "predicates_per_pair", 1)
        new_pass = partial(_VRDPass, self, predicates_per_pair=predicates_per_pair, by_rows=by_rows)
        return pass_over(predictions, self, new_pass, class_names).finish()

    def are_zero_shot(self, triplets: np.ndarray) -> np.ndarray:
        """Returns (M,) which of (M, 3) subject labels, predicates and object labels are unseen."""
        return np.array([tuple(row) in self._unseen for row in triplets.tolist()], bool)

    def describe(self) -> dict[str, str]:
        return {
            "name": "vrd, of Lu et al. (2016)",
            "ground_truth": (
                f"{self.source}, with {self._annotated.counts.sum():,} rows, repeated ones too; "
                f"the official test split has {_OFFICIAL_ROWS:,}"
            ),
            "ranking": "listed triplets only, by their score as it is, then in their listed order",
            "matching": (
                "one to one, with three equal names and IoU >= 0.5, of width x2 - x1 + 1: of both "
                "boxes for a relationship, and of the box around them for a phrase"
            ),
            "averaging": "rows taken over all rows, pooled; intervals by resampling the images",
            "zero_shot": self._describe_zero_shot(),
        }

    def warnings(self, figures: dict[str, float]) -> Iterator[str]:
        yield from self._zero_shot_list_warnings()
        counts = self._annotated.counts
        num_unseen = counts[self.are_zero_shot(self._annotated.triplets)].sum()
        is_official = counts.sum() == _OFFICIAL_ROWS
        if is_official and self._zero_shot is not None and num_unseen != _OFFICIAL_ZERO_SHOT_ROWS:
            yield (
                f"published zero-shot figures are on {_OFFICIAL_ZERO_SHOT_ROWS:,} rows, not "
                f"{num_unseen:,}; give all 4,000 official training images, and no others, as "
                "--training. Of VRD's own files name annotations_train.json, since the split "
                ":train leaves a tenth out"
            )
        if figures[f"phrase-R@{self.cutoffs[-1]}"] == 0:
            yield "no row is taken; are the names and the boxes' scale those of the annotations?"


class _VRDPass(FilePass):
    """Counts, for each figure and image, the rows and how many of them are taken."""

    _benchmark: VRDBenchmark
    _checks: VRDChecks

    def __init__(
        self,
        benchmark: VRDBenchmark,
        index: ImageIndex,
        predicates_per_pair: int | None,
        by_rows: bool,
    ) -> None:
        super().__init__(benchmark, index, VRDChecks(benchmark.cutoffs, predicates_per_pair))
        self._figures = figures_at(benchmark.cutoffs)
        self._predicates_per_pair, self._by_rows = predicates_per_pair, by_rows
        self._taken, self._totals = (
            {key: np.zeros(len(benchmark.records), np.int64) for key in self._figures}
            for _ in range(2)
        )
        self._most_predicates = 0  # That any pair has entered with.

    def finish(self) -> VRDReport:
        """Scores the images that have no record as missed, and returns the report."""
        self._measure_unpredicted()
        cutoffs = self._benchmark.cutoffs
        for key, figure in self._figures.items():
            if figure.detection == "predicate" and not self._checks.were_pairs_given:
                self._taken[key][:] = self._totals[key][:] = 0
        has_rows = self._totals[f"relationship-R@{cutoffs[0]}"] > 0
        figures = VRDReport.pooled(self._taken, self._totals)
        missed = [position for position in self._unpredicted if has_rows[position]]
        warnings = [*self._warnings(figures, missed), *self._check_options()]
        counts = self._counts(int(has_rows.sum()))
        return VRDReport(
            figures,
            self._describe(),
            counts,
            warnings,
            list(self._index.paths),
            self._taken,
            self._totals,
            cutoffs,
            shortest_cut_list=0 if missed else self._checks.shortest_cut_list,
        )

    def _listing(self, graph: SceneGraph, truth: Record) -> Listing:
        for position, item in enumerate(graph.objects):
            if item.label is None:
                raise InputError(f"object {position}: has no 'label', which VRD's protocol needs")
        return super()._listing(graph, truth)

    def _measure(self, image: Listing, position: int) -> None:
        if len(image.relations) == 0:
            return
        ranked, places = image.ranked, matching.places_of_predicates(image.ranked)
        if self._predicates_per_pair:
            is_kept = places < self._predicates_per_pair
            ranked, places = ranked[is_kept], places[is_kept]
        self._most_predicates = max(self._most_predicates, int(places.max(initial=-1)) + 1)
        if self._by_rows:
            ranked = once_for_each_row(image, ranked)

        best = ranked[: self._benchmark.cutoffs[-1]]
        as_relationships, as_phrases = map(taking_ranks, image.overlaps(best))
        subjects, objects, predicates = image.relations.T
        names = np.column_stack([image.gt.labels[subjects], predicates, image.gt.labels[objects]])
        # The protocol deletes the other rows before it matches zero-shot ones. That changes
        # nothing, since rows compete only with those that have the same three names.
        is_zero_shot = self._benchmark.are_zero_shot(names)
        for key, figure in self._figures.items():
            ranks = as_phrases if figure.detection == "phrase" else as_relationships
            ranks = ranks[is_zero_shot] if figure.zero_shot else ranks
            self._taken[key][position] = (ranks < figure.cutoff).sum()
            self._totals[key][position] = len(ranks)

    def _check_options(self) -> Iterator[str]:
        """Yields warnings where `by_rows` or `predicates_per_pair` does not suit the file."""
        most = self._most_predicates
        if self._by_rows and self._checks.has_repeats:
            yield "triplets are repeated, so the file may be by rows already; leave --by-rows out"
        if not self._by_rows and most == 1 and self._checks.lists_pairs_not_rows:
            yield (
                "each annotated pair is listed once, but published predicate detection at k = 1 "
                "predicts once for each row, which can score higher; --by-rows gives that figure"
            )
        allowed = min(self._predicates_per_pair or 0, len(self._benchmark.vocabulary.predicates))
        if most < allowed:
            yield (
                f"no pair is listed with more than {most} of the {allowed} predicates that it may "
                "have; `sgg-d2 predict --predicates-per-pair` lists more"
            )

    def _describe(self) -> dict[str, str]:
        origin = "after cutting the lists" if self._predicates_per_pair else "as listed"
        listing = {
            "predicates_per_pair": f"at most {self._most_predicates}, {origin}",
            "repeats": (
                "by rows: a pair's triplets enter once for each of its annotated rows"
                if self._by_rows
                else "as listed: repeated pairs and triplets all stay"
            ),
            "predicate_detection": (
                "the same as relationship detection, since only annotated pairs are listed"
                if self._checks.were_pairs_given
                else "none, since it needs a file that lists only annotated pairs"
            ),
        }
        return self._benchmark.describe() | listing | self._describe_relation_nms()
