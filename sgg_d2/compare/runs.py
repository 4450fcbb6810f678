"""Runs each checkpoint once over the test images, and scores the result in every way."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from sgg_d2.calibration.passes import STRENGTHS, full_scores, scored_images, tempered
from sgg_d2.checkpoint import Checkpoint, Metadata
from sgg_d2.checkpoint.models import (
    refuse_untrained,
    required_metadata,
    restore_model,
    stored_config,
)
from sgg_d2.config.validation import check_strength
from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.debias import DLFE, Auto, Scoring, Scorings, registered
from sgg_d2.debias.frequencies import pairs_standing_for
from sgg_d2.engine.caching import detector_cache
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation.bootstrap import BootstrapRecall
from sgg_d2.evaluation.matching import rank_constrained
from sgg_d2.evaluation.protocol import order_by_frequency, zero_shot_triplets
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.utils import checks


@dataclass(frozen=True)
class Entry:
    """Entries of one name and task are runs of one recipe, and are averaged."""

    name: str
    source: str
    cfg: CfgNode
    metadata: Metadata

    @property
    def task(self) -> str:
        return self.cfg.MODEL.RELATION_HEAD.TASK


def read_entries(weights: Sequence[str], opts: Sequence[Any] = ()) -> list[Entry]:
    """Each of `weights` is a checkpoint, or NAME=checkpoint."""
    entries, is_named = [], []
    for text in weights:
        name, source = _split(text)
        checkpoint = Checkpoint.read(source)
        cfg = stored_config(checkpoint, opts)
        refuse_untrained(cfg, checkpoint)
        entries.append(Entry(name or _describe(cfg), source, cfg, required_metadata(checkpoint)))
        is_named.append(bool(name))
    # Two checkpoints that merely look alike may differ in anything, so they keep their own rows.
    alike = Counter((entry.name, entry.task) for entry in entries)
    return [
        entry
        if named or alike[entry.name, entry.task] == 1
        else replace(entry, name=f"{entry.name} ({_distinction(entry, entries)})")
        for entry, named in zip(entries, is_named, strict=True)
    ]


def check_same_predicates(entries: Sequence[Entry]) -> None:
    first, *others = entries
    for entry in others:
        if set(entry.metadata.vocabulary.predicates) != set(first.metadata.vocabulary.predicates):
            raise InputError(
                f"{entry.source}: has other predicates than {first.source}, "
                "so their mean recalls cannot be compared"
            )


def parse_scoring(text: str) -> tuple[str, float | None]:
    """NAME or NAME:STRENGTH."""
    name, _, rest = text.partition(":")
    if name not in registered(Scoring):
        raise unknown_name("scoring", name, registered(Scoring))
    with located(text):
        strength = checks.as_number(rest, "the strength") if rest else None
        check_strength(strength)
    return name, strength


def _split(text: str) -> tuple[str, str]:
    name, equals, source = text.partition("=")
    is_plain = not equals or Path(text).exists() or "://" in name
    return ("", text) if is_plain else (name.strip(), source)


def _describe(cfg: CfgNode) -> str:
    head = cfg.MODEL.RELATION_HEAD
    name = head.PREDICTOR
    if name == "Causal":
        name = f"Causal {head.CAUSAL_CONTEXT}"
    elif name == "FREQ" and head.FREQUENCY_BIAS.OVERLAP_ONLY:
        name = "FREQ+Overlap"
    return " + ".join([name, *cfg.MODEL.DEBIAS.TRAINING])


def _distinction(entry: Entry, entries: Sequence[Entry]) -> str:
    """Its path, less the folders that all have."""
    shared = os.path.commonprefix([each.source for each in entries]).rpartition("/")[0]
    return entry.source.removeprefix(f"{shared}/").removesuffix("/model_final.pth")


_NUM_RELATIONS = 8


@dataclass(frozen=True)
class Example:
    """Two graphs of one image, and one of its pairs. Both lists hold biased, then debiased.

    Attributes:
        pair: the labels of subject and object.
        annotated: that pair's predicates in the ground truth.
        distributions: each predicate's share of that pair's scores, background left out.
    """

    graphs: list[SceneGraph]
    pair: tuple[str, str]
    annotated: list[str]
    distributions: list[dict[str, float]]


def find_example(
    record: Record, image: ScoredImage, debiased: np.ndarray, vocabulary: Vocabulary
) -> Example | None:
    """None unless an annotated pair changes its best predicate, for better or for worse."""
    both = [image.predicate_scores["biased"][:, :-1], debiased[:, :-1]]
    stands_for = pairs_standing_for(image, image.gt_relations)
    changes = stands_for.any(axis=1) & (both[0].argmax(axis=1) != both[1].argmax(axis=1))
    if not changes.any():
        return None
    row, names = int(changes.argmax()), vocabulary.predicates
    subject, object_ = (vocabulary.classes[label] for label in image.labels[image.pairs[row]])
    return Example(
        [_graph(record, image, scores, vocabulary) for scores in both],
        (subject, object_),
        [names[predicate] for predicate in np.unique(image.gt_relations[stands_for[row], 2])],
        [dict(zip(names, (x[row] / x[row].sum()).tolist(), strict=True)) for x in both],
    )


def _graph(
    record: Record, image: ScoredImage, scores: np.ndarray, vocabulary: Vocabulary
) -> SceneGraph:
    objects = [
        GraphObject(tuple(box), vocabulary.classes[label])
        for box, label in zip(image.boxes.tolist(), image.labels.tolist(), strict=True)
    ]
    best = rank_constrained(image.pairs, scores, image.scores)[:_NUM_RELATIONS].tolist()
    relations = [GraphRelation(s, vocabulary.predicates[predicate], o) for s, o, predicate in best]
    return SceneGraph(objects, relations, record["file_name"], exif=record.get("exif", True))


BORROWED = "dlfe-borrowed"
_NUM_EXAMPLES = 3

ByPredicate = dict[str, float]


@dataclass(eq=False)
class Run:
    """
    Attributes:
        predicates: their names, commonest first where that is known.
        recalls: under each scoring that gets a row.
        curves: for each method among those, the recalls at each of STRENGTHS.
        debiased: the scoring that figures set beside the biased one, if there is any.
        auto: the method and strength behind "auto", if that has a row.
        label_frequencies, num_examples: of each estimator that the checkpoint has.
    """

    entry: Entry
    predicates: list[str]
    recalls: dict[str, BootstrapRecall]
    curves: dict[str, list[SceneGraphRecall]] = field(default_factory=dict)
    debiased: str | None = None
    auto: tuple[str, float] | None = None
    label_frequencies: dict[str, ByPredicate] = field(default_factory=dict)
    num_examples: dict[str, ByPredicate] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)

    def recall_by_predicate(self, scoring: str, metric: str) -> ByPredicate:
        return _by_name(self.entry, self.recalls[scoring].per_predicate()[metric].tolist())


def run_entry(
    entry: Entry,
    dataset: Annotations,
    wanted: Sequence[str] = (),
    borrowed: ByPredicate | None = None,
    for_figures: bool = False,
) -> Run:
    """
    Args:
        dataset: under the entry's own vocabulary.
        wanted: NAME or NAME:STRENGTH of the scorings, of which the entry may lack some.
        borrowed: another model's label frequencies, which get a row beside DLFE's.
    """
    cfg, vocabulary, counts = entry.cfg, dataset.vocabulary, entry.metadata.triplet_counts
    model = restore_model(cfg, Checkpoint.read(entry.source))
    scorings = deepcopy(model.roi_heads.relation.scorings).cpu()
    rows = _choose_rows(entry, scorings, wanted, borrowed)
    order = order_by_frequency(vocabulary, counts)
    zero_shot = zero_shot_triplets(dataset, counts, cfg.TEST.ZERO_SHOT_TRIPLETS)
    settings = len(vocabulary.predicates), entry.task, zero_shot, order
    run = Run(
        entry,
        [vocabulary.predicates[i] for i in order or range(len(vocabulary.predicates))],
        {label: BootstrapRecall(*settings) for label in rows},
    )
    if Auto.name in rows:
        method, strength = rows[Auto.name]
        run.auto = method.name, strength
    methods = {method.name: method for method, _ in rows.values()}
    _add_estimates(run, {name: scorings[name] for name in scorings.ready} | methods)
    corrected = [label for label, (method, s) in rows.items() if s and method.name != "biased"]
    if for_figures and corrected:
        own = cfg.MODEL.RELATION_HEAD.SCORING
        run.debiased = own if own in corrected else corrected[0]
        new_metric = partial(SceneGraphRecall, *settings)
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
    return run


def dlfe_frequencies(entry: Entry) -> ByPredicate:
    model = restore_model(entry.cfg, Checkpoint.read(entry.source))
    dlfe = model.roi_heads.relation.scorings.of_class(DLFE)
    if not dlfe.is_ready:
        raise InputError(f"{entry.source}: has no label frequencies to lend")
    return _by_name(entry, dlfe.label_frequencies[:-1].tolist())


def _choose_rows(
    entry: Entry, scorings: Scorings, wanted: Sequence[str], borrowed: ByPredicate | None
) -> dict[str, tuple[Scoring, float]]:
    """The method and strength of each row. The biased model always has one."""
    head = entry.cfg.MODEL.RELATION_HEAD
    if not wanted:
        # A model that was debiased in training is not debiased again unless it says so.
        is_method_itself = entry.cfg.MODEL.DEBIAS.TRAINING or head.PREDICTOR == "FREQ"
        wanted = [head.SCORING] if is_method_itself else scorings.ready
    rows = {}
    for label in ["biased", *wanted]:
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
    for name, scoring in scorings.items():
        if (frequencies := getattr(scoring, "label_frequencies", None)) is not None:
            run.label_frequencies[name] = _by_name(run.entry, frequencies[:-1].tolist())
        if (sums := getattr(scoring, "example_sums", None)) is not None:
            run.num_examples[name] = _by_name(run.entry, sums[1].tolist())


def _by_name(entry: Entry, values: Sequence[float]) -> ByPredicate:
    return dict(zip(entry.metadata.vocabulary.predicates, values, strict=True))
