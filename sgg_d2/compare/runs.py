"""Runs each checkpoint once over the test images, and computes its recalls under every scoring."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from sgg_d2.calibration.fitting import is_fitted_on_validation
from sgg_d2.calibration.passes import STRENGTHS, full_scores, scored_images, tempered
from sgg_d2.checkpoint import Checkpoint, Metadata
from sgg_d2.checkpoint.models import (
    refuse_untrained,
    required_metadata,
    restore_model,
    stored_config,
)
from sgg_d2.compare.names import BORROWED, ByPredicate, split_name
from sgg_d2.compare.resampling import ComparedRecall, count_predicates
from sgg_d2.compare.timing import seconds_per_image
from sgg_d2.config.validation import check_strength
from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.debias import DLFE, Auto, Scoring, Scorings, registered
from sgg_d2.debias.frequencies import pairs_standing_for
from sgg_d2.engine.caching import detector_cache
from sgg_d2.errors import InputError, abridged, located, unknown_name
from sgg_d2.evaluation.matching import rank_constrained
from sgg_d2.evaluation.protocol import order_by_frequency, zero_shot_triplets
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.structures.relation_nms import RelationNMS
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.utils import checks

_NUM_EXAMPLES = 3
_NUM_RELATIONS = 8  # In the graphs of an example.
_PAPER_NAMES = {"PENet": "PE-Net", "GBNet": "GB-Net", "GPSNet": "GPS-Net", "REACTpp": "REACT++"}


@dataclass(frozen=True)
class Entry:
    """One checkpoint of a comparison.

    Entries of one name and task count as runs of one recipe, such as seeds, and are averaged.

    Attributes:
        name: the model's name in the tables.
        source: the checkpoint's path or URL.
        cfg: its stored config, with the caller's changes.
        metadata: its vocabulary and training counts.
        is_tested_on_validation: whether its DATASETS.VAL is known to have test images. The
            scorings that were fitted on those then get no row.
    """

    name: str
    source: str
    cfg: CfgNode
    metadata: Metadata
    is_tested_on_validation: bool = False

    @property
    def task(self) -> str:
        return self.cfg.MODEL.RELATION_HEAD.TASK

    @property
    def options(self) -> tuple[str, ...]:
        """The settings that move the recalls of any predictor, and so are named in its rows."""
        test, head = self.cfg.TEST, self.cfg.MODEL.RELATION_HEAD
        nms = RelationNMS(test.RELATION_NMS_THRESH, test.RELATION_NMS_AS_PUBLISHED)
        is_on = {
            "relation NMS" if nms == RelationNMS() else f"relation NMS {nms}": test.RELATION_NMS,
            "overlapping pairs": head.OVERLAPPING_PAIRS_ONLY,
            "fast": test.FAST,
        }
        return tuple(filter(is_on.get, is_on))


def read_entries(weights: Sequence[str], opts: Sequence[Any] = ()) -> list[Entry]:
    """Reads the config and metadata of checkpoints, and names those that have no name.

    Args:
        weights: checkpoints, each as PATH or NAME=PATH.
        opts: KEY VALUE pairs that change each stored config.
    """
    entries, is_named = [], []
    for text in weights:
        name, source = split_name(text)
        checkpoint = Checkpoint.read(source)
        cfg = stored_config(checkpoint, opts)
        refuse_untrained(cfg, checkpoint)
        metadata = required_metadata(checkpoint)
        entries.append(Entry(name or default_name(cfg), source, cfg, metadata))
        is_named.append(bool(name))
    _check_same_options(compress(entries, is_named))
    # Two checkpoints that merely look alike may differ in anything, so they keep their own rows.
    alike = Counter((entry.name, entry.task) for entry in entries)
    return [
        entry
        if named or alike[entry.name, entry.task] == 1
        else replace(entry, name=f"{entry.name} ({_distinguishing_path(entry, entries)})")
        for entry, named in zip(entries, is_named, strict=True)
    ]


def _check_same_options(entries: Iterable[Entry]) -> None:
    """Refuses to average checkpoints of which only some have an option such as relation NMS."""
    first_of_row: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        first = first_of_row.setdefault((entry.name, entry.task), entry)
        if differing := sorted({*first.options} ^ {*entry.options}):
            raise InputError(
                f"{first.source} and {entry.source} differ in {' and '.join(differing)}, so they "
                f"cannot be averaged as {entry.name!r}; give them different names"
            )


def check_same_predicates(entries: Sequence[Entry]) -> None:
    """Raises an `InputError` unless all entries have the same predicates, in any order."""
    check_vocabularies({entry.source: entry.metadata.vocabulary for entry in entries})


def check_vocabularies(vocabularies: Mapping[str, Vocabulary]) -> None:
    """Does as `check_same_predicates` for vocabularies, each under the name of its owner."""
    (first, expected), *others = vocabularies.items()
    for source, vocabulary in others:
        if differing := {*vocabulary.predicates} ^ {*expected.predicates}:
            raise InputError(
                f"{source}: has other predicates than {first}, so their mean recalls cannot be "
                f"compared; only one of them has {abridged(map(repr, sorted(differing)))}"
            )


def parse_scoring(text: str) -> tuple[str, float | None]:
    """Splits NAME or NAME:STRENGTH into a registered scoring's name and a strength or None."""
    name, _, rest = text.partition(":")
    if name not in registered(Scoring):
        raise unknown_name("scoring", name, registered(Scoring))
    with located(text):
        strength = checks.as_number(rest, "the strength") if rest else None
        check_strength(strength)
    return name, strength


def default_name(cfg: CfgNode) -> str:
    """Returns the predictor and its training methods, such as "MOTIFS + reweight"."""
    head = cfg.MODEL.RELATION_HEAD
    name = _PAPER_NAMES.get(head.PREDICTOR, head.PREDICTOR)
    if name == "Causal":
        name = f"Causal {head.CAUSAL_CONTEXT}"
    elif name == "FREQ" and head.FREQUENCY_BIAS.OVERLAP_ONLY:
        name = "FREQ+Overlap"
    if head.PREDICTOR in ("Causal", "VTransE") and head.CAUSAL_FUSION != "sum":
        name = f"{name} {head.CAUSAL_FUSION}"
    return " + ".join([name, *cfg.MODEL.DEBIAS.TRAINING])


def _distinguishing_path(entry: Entry, entries: Sequence[Entry]) -> str:
    """Returns an entry's path without the folders that all entries share."""
    shared = os.path.commonprefix([other.source for other in entries]).rpartition("/")[0]
    return entry.source.removeprefix(f"{shared}/").removesuffix("/model_final.pth")


@dataclass(frozen=True)
class Example:
    """An image on which debiasing changes the best predicate of an annotated pair.

    Attributes:
        graphs: the biased and the debiased graph of the image.
        pair: the labels of that pair's subject and object.
        annotated: the pair's predicates in the ground truth.
        distributions: each predicate's share of the pair's scores, with background left out;
            first the biased, then the debiased.
    """

    graphs: list[SceneGraph]
    pair: tuple[str, str]
    annotated: list[str]
    distributions: list[dict[str, float]]


def find_example(
    record: Record, image: ScoredImage, debiased: np.ndarray, vocabulary: Vocabulary
) -> Example | None:
    """Looks for an annotated pair whose best predicate changes, for better or for worse.

    Args:
        record: the image's annotations.
        image: the model's output for it, with the "biased" scores.
        debiased: (P, K + 1) scores of its P pairs, with background last.
        vocabulary: the names of the model's classes and predicates.

    Returns:
        An example of the first such pair, or None if there is none.
    """
    both = [image.predicate_scores["biased"][:, :-1], debiased[:, :-1]]
    stands_for = pairs_standing_for(image, image.gt_relations)
    changes = stands_for.any(axis=1) & (both[0].argmax(axis=1) != both[1].argmax(axis=1))
    if not changes.any():
        return None
    row, names = int(changes.argmax()), vocabulary.predicates
    num_known = both[0].shape[1]  # The test data may have predicates that the model lacks.
    subject, object_ = (vocabulary.classes[label] for label in image.labels[image.pairs[row]])
    return Example(
        [_example_graph(record, image, scores, vocabulary) for scores in both],
        (subject, object_),
        [names[x] for x in np.unique(image.gt_relations[stands_for[row], 2]) if x < num_known],
        [dict(zip(names, (x[row] / x[row].sum()).tolist(), strict=False)) for x in both],
    )


def _example_graph(
    record: Record, image: ScoredImage, scores: np.ndarray, vocabulary: Vocabulary
) -> SceneGraph:
    objects = [
        GraphObject(tuple(box), vocabulary.classes[label])
        for box, label in zip(image.boxes.tolist(), image.labels.tolist(), strict=True)
    ]
    ranked = rank_constrained(image.pairs, scores, image.scores, image.rivalry)
    best = ranked[:_NUM_RELATIONS].tolist()
    relations = [GraphRelation(s, vocabulary.predicates[predicate], o) for s, o, predicate in best]
    return SceneGraph(objects, relations, record["file_name"], exif=record.get("exif", True))


@dataclass(eq=False)
class Run:
    """The results of one checkpoint on the test images.

    Attributes:
        entry: the checkpoint.
        predicates: their names, commonest first where that is known.
        recalls: the metric of each scoring that gets a row in the tables.
        curves: for each method among those scorings, its metric at each of STRENGTHS.
        debiased: the scoring that figures set beside the biased one, if there is any.
        auto: the method and strength that "auto" stands for, if that has a row.
        label_frequencies: the estimates of each estimator that the checkpoint has.
        num_examples: how many examples of each predicate those estimators measured.
        examples: a few images on which `debiased` changes a prediction.
        seconds: the model's time for an image, if that was measured.
        withheld: the scorings that have no row only because they were fitted on test images.
        num_relations: how often the test set has each predicate, in the order of the metrics.
    """

    entry: Entry
    predicates: list[str]
    recalls: dict[str, ComparedRecall]
    curves: dict[str, list[SceneGraphRecall]] = field(default_factory=dict)
    debiased: str | None = None
    auto: tuple[str, float] | None = None
    label_frequencies: dict[str, ByPredicate] = field(default_factory=dict)
    num_examples: dict[str, ByPredicate] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    seconds: float | None = None
    withheld: list[str] = field(default_factory=list)
    num_relations: dict[str, int] = field(default_factory=dict)

    def recall_by_predicate(self, scoring: str, metric: str) -> ByPredicate:
        """Returns each predicate's recall in percent, for a `metric` such as "ng-R@50"."""
        recalls = self.recalls[scoring].per_predicate()[metric].tolist()
        return _by_name(self.entry, recalls[: len(self.predicates)])


def run_entry(
    entry: Entry,
    dataset: Annotations,
    wanted: Sequence[str] = (),
    borrowed: ByPredicate | None = None,
    for_figures: bool = False,
    num_timed_images: int = 0,
    cutoffs: Sequence[int] = CUTOFFS,
) -> Run:
    """Runs a checkpoint once over a data set, and accumulates the recalls of its scorings.

    Args:
        entry: the checkpoint.
        dataset: test annotations, translated to the entry's vocabulary.
        wanted: scorings as NAME or NAME:STRENGTH. Those that the entry lacks are skipped.
        borrowed: another model's label frequencies, which get a row beside DLFE's.
        for_figures: whether to collect the curves and examples that figures need too.
        num_timed_images: on how many images the model's time is measured too.
        cutoffs: the values of K.
    """
    cfg, vocabulary, counts = entry.cfg, dataset.vocabulary, entry.metadata.triplet_counts
    model = restore_model(cfg, Checkpoint.read(entry.source))
    scorings = deepcopy(model.roi_heads.relation.scorings).cpu()
    rows = _choose_rows(entry, scorings, wanted, borrowed)
    withheld = [x for x in rows if entry.is_tested_on_validation and _has_seen_validation(x)]
    rows = {label: row for label, row in rows.items() if label not in withheld}
    order = order_by_frequency(vocabulary, counts)
    zero_shot = zero_shot_triplets(dataset, counts, cfg.TEST.ZERO_SHOT_TRIPLETS)
    num_known = len(entry.metadata.vocabulary.predicates)  # The data's others come after them.
    settings = len(vocabulary.predicates), entry.task, zero_shot, order, num_known
    run = Run(
        entry,
        [vocabulary.predicates[i] for i in order or range(num_known) if i < num_known],
        {label: ComparedRecall(*settings, cutoffs=cutoffs) for label in rows},
        withheld=withheld,
        num_relations=count_predicates(dataset.records, vocabulary),
    )
    if Auto.name in rows:
        method, strength = rows[Auto.name]
        run.auto = method.name, strength
    methods = {method.name: method for method, _ in rows.values()}
    _add_estimates(run, {name: scorings[name] for name in scorings.ready} | methods)
    corrected = [label for label, (method, s) in rows.items() if s and method.name != "biased"]
    if for_figures and corrected:
        stored = cfg.MODEL.RELATION_HEAD.SCORING
        run.debiased = stored if stored in corrected else corrected[0]
        new_metric = partial(SceneGraphRecall, *settings, cutoffs=cutoffs)
        run.curves = {x: [new_metric() for _ in STRENGTHS] for x in methods if x != "biased"}

    with detector_cache(cfg, model):
        for record, image in scored_images(cfg, model, dataset, f"Testing {entry.name}"):
            full = {name: full_scores(method, image) for name, method in methods.items()}
            for label, (method, strength) in rows.items():
                scores = tempered(method, image, full[method.name], strength)
                run.recalls[label].update(**image.as_metric_input(scores))
                if label == run.debiased and len(run.examples) < _NUM_EXAMPLES:
                    run.examples += filter(None, [find_example(record, image, scores, vocabulary)])
            for name, metrics in run.curves.items():
                for strength, metric in zip(STRENGTHS, metrics, strict=True):
                    scores = tempered(methods[name], image, full[name], strength)
                    metric.update(**image.as_metric_input(scores))
    if num_timed_images:
        run.seconds = seconds_per_image(cfg, model, dataset, num_timed_images)
    return run


def dlfe_frequencies(entry: Entry) -> ByPredicate:
    """Returns the label frequencies that DLFE estimated while a checkpoint was trained."""
    model = restore_model(entry.cfg, Checkpoint.read(entry.source))
    dlfe = model.roi_heads.relation.scorings.of_class(DLFE)
    if not dlfe.is_ready:
        raise InputError(f"{entry.source}: has no label frequencies to lend")
    return _by_name(entry, dlfe.label_frequencies[:-1].tolist())


def default_scorings(cfg: CfgNode, ready: Sequence[str]) -> Sequence[str]:
    """Returns those of a model's `ready` scorings that get rows if none is asked for."""
    head = cfg.MODEL.RELATION_HEAD
    # A model that was debiased in training is not debiased again unless it says so.
    is_method_itself = cfg.MODEL.DEBIAS.TRAINING or head.PREDICTOR == "FREQ"
    return [head.SCORING] if is_method_itself else ready


def _has_seen_validation(label: str) -> bool:
    if label == BORROWED:
        return False
    return is_fitted_on_validation(registered(Scoring)[parse_scoring(label)[0]])


def _choose_rows(
    entry: Entry, scorings: Scorings, wanted: Sequence[str], borrowed: ByPredicate | None
) -> dict[str, tuple[Scoring, float]]:
    """Returns the method and strength of each row, by its label. "biased" always has a row."""
    head = entry.cfg.MODEL.RELATION_HEAD
    rows = {}
    for label in ["biased", *(wanted or default_scorings(entry.cfg, scorings.ready))]:
        name, strength = parse_scoring(label)
        if strength is None and name == head.SCORING:
            strength = head.STRENGTH  # A stored strength belongs to the stored scoring alone.
        if name in scorings.ready:
            name, strength = scorings.resolve(name, strength)
            rows[label] = scorings[name], strength
    if borrowed and DLFE.name in rows:
        lent = deepcopy(scorings.of_class(DLFE))
        lent.name = BORROWED  # type: ignore[misc]
        names = entry.metadata.vocabulary.predicates
        lent.label_frequencies[:-1] = torch.tensor([borrowed[name] for name in names])
        rows[BORROWED] = lent, rows[DLFE.name][1]
    return rows


def _add_estimates(run: Run, scorings: Mapping[str, Scoring]) -> None:
    """Copies into `run` the label frequencies and example counts of the scorings that have any."""
    for name, scoring in scorings.items():
        if (frequencies := getattr(scoring, "label_frequencies", None)) is not None:
            run.label_frequencies[name] = _by_name(run.entry, frequencies[:-1].tolist())
        if (sums := getattr(scoring, "example_sums", None)) is not None:
            run.num_examples[name] = _by_name(run.entry, sums[1].tolist())


def _by_name(entry: Entry, values: Sequence[float]) -> ByPredicate:
    return dict(zip(entry.metadata.vocabulary.predicates, values, strict=True))
