"""Runs one checkpoint once over the test images, and scores that in every way that is asked."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import torch

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import restore_model
from sgg_d2.compare.entries import Entry, parse_scoring
from sgg_d2.compare.examples import Example, find_example
from sgg_d2.data.annotations import Annotations
from sgg_d2.debias import DLFE, Auto, Scoring, Scorings
from sgg_d2.engine.caching import detector_cache
from sgg_d2.engine.passes import STRENGTHS, full_scores, scored_images, tempered
from sgg_d2.errors import InputError
from sgg_d2.evaluation.bootstrap import BootstrapRecall
from sgg_d2.evaluation.protocol import order_by_frequency, zero_shot_triplets
from sgg_d2.evaluation.recall import SceneGraphRecall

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
        auto=scorings.resolve(Auto.name) if Auto.name in rows else None,
    )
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
        if name in scorings.ready:
            name, strength = scorings.resolve(name, strength)
            rows[label] = scorings[name], strength
    if borrowed and DLFE.name in rows:
        lent = deepcopy(scorings.of_class(DLFE))
        lent.name = BORROWED  # type: ignore[misc]
        names = entry.metadata.vocabulary.predicates
        lent.label_frequencies[:-1] = torch.tensor([borrowed[name] for name in names])
        rows[BORROWED] = lent, 1.0
    return rows


def _add_estimates(run: Run, scorings: Mapping[str, Scoring]) -> None:
    for name, scoring in scorings.items():
        if (frequencies := getattr(scoring, "label_frequencies", None)) is not None:
            run.label_frequencies[name] = _by_name(run.entry, frequencies[:-1].tolist())
        if (sums := getattr(scoring, "example_sums", None)) is not None:
            run.num_examples[name] = _by_name(run.entry, sums[1].tolist())


def _by_name(entry: Entry, values: Sequence[float]) -> ByPredicate:
    return dict(zip(entry.metadata.vocabulary.predicates, values, strict=True))
