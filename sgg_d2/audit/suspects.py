"""Audits a data set: joins runs, contradictions and doubts into one ranked list of suspects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sgg_d2.audit.contradictions import Contradiction, find_contradictions, find_opposites
from sgg_d2.audit.doubts import Opinion, bounded, log_odds
from sgg_d2.audit.labels import Labels, commonest
from sgg_d2.audit.layout import LEAST_EXAMPLES, LayoutModel
from sgg_d2.audit.runs import Run, find_runs
from sgg_d2.errors import abridged

MOST_PREDICATES = 100
LEAST_RELATIONS, LEAST_IMAGES = 100, 10
_LEAST_SCORE = 0.2  # Of a suspect that is neither in a run nor in a contradiction.
_WRONG_IN_A_RUN, _WRONG_IF_CONTRADICTED = 0.95, 0.5

# Takes a data set and the names of P predicates. Returns (R, P) fits, and (R, P) those in reverse.
Judge = Callable[[Labels, Sequence[str]], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, slots=True)
class Fix:
    """A change to one relation.

    Attributes:
        action: "rename", "reverse" to exchange its subject and object, or "remove".
        predicate: the new name, for "rename".
    """

    action: str
    predicate: str | None = None

    def __str__(self) -> str:
        return f"renamed to {self.predicate!r}" if self.predicate else f"{self.action}d"


@dataclass(frozen=True, slots=True)
class Suspect:
    """A relation that may be wrong.

    Attributes:
        row: the relation's row in `Labels`.
        score: from 0 to 1. It ranks, and is only roughly the chance that the label is wrong.
        kind: what speaks against it most: "run", "both ways", "opposites", "layout" or "model".
        reason: that, in words.
        fix: what would probably mend it.
    """

    row: int
    score: float
    kind: str
    reason: str
    fix: Fix


@dataclass
class Audit:
    """What `audit_labels` found.

    Attributes:
        labels: the data set.
        names: the predicates that were looked at, by whose positions `runs` name theirs.
        is_judged: whether the set is large enough to judge its labels by each other.
        suspects: the most suspect first.
        runs: the clearest first.
        contradictions: the pairs with two labels that cannot both be true.
        one_way, opposites: what was learnt about the predicates.
        notes: sentences on what could not be judged.
    """

    labels: Labels
    names: list[str]
    is_judged: bool
    suspects: list[Suspect] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    contradictions: list[Contradiction] = field(default_factory=list)
    one_way: list[str] = field(default_factory=list)
    opposites: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def ends_of(self, run: Run) -> tuple[str, str]:
        """Returns the names of a run's first and last image."""
        ranks = self.labels.orders[run.order]
        first, last = (int(np.argmax(ranks == rank)) for rank in (run.first, run.last))
        return self.labels.records[first].title, self.labels.records[last].title


def audit_labels(labels: Labels, model: Judge | None = None) -> Audit:
    """Ranks the relations that may be wrong. The same labels always give the same result.

    Example:
        audit = audit_labels(read_labels(open_dataset("my_data/")))

    Args:
        labels: the data set.
        model: a second judge, such as a `ModelJudge`. It can add doubt but takes none away, since
            it may have learnt these very labels by heart.
    """
    chosen = commonest(labels.predicates, MOST_PREDICATES)
    columns = np.full(len(labels.predicate_names), -1)
    columns[chosen] = np.arange(len(chosen))
    predicates = columns[labels.predicates]
    audit = Audit(labels, [labels.predicate_names[number] for number in chosen], _is_enough(labels))

    opinions, opposites = {}, np.zeros((len(chosen), len(chosen)), bool)
    if audit.is_judged:
        audit.runs = _runs_of(labels, predicates, len(chosen))
        predicates = _exchanged(predicates, audit.runs)
        opinion = opinions["layout"] = _layout_opinion(audit, predicates)
        opposites = find_opposites(opinion)
        audit.contradictions = find_contradictions(labels, opinion, opposites)
        audit.one_way = [audit.names[number] for number in np.flatnonzero(opinion.is_one_way)]
        audit.opposites = [
            (audit.names[a], audit.names[b]) for a, b in np.argwhere(np.triu(opposites))
        ]
        audit.notes = _gaps(audit, opinion)
    else:
        audit.notes = [
            f"The set is too small to judge its labels by each other. That takes {LEAST_RELATIONS} "
            f"relations on {LEAST_IMAGES} images, and two predicates that are each used "
            f"{LEAST_EXAMPLES} times."
        ]
    if model and len(labels):
        opinions["model"] = Opinion(predicates, *model(labels, audit.names))
        audit.notes.append(
            "A model that was trained on these labels has learnt some wrong ones by heart, so it "
            "adds suspects and clears none."
        )
    audit.suspects = _rank(audit, opinions, opposites)
    return audit


def _is_enough(labels: Labels) -> bool:
    has_two_predicates = len(commonest(labels.predicates, 2, LEAST_EXAMPLES)) == 2
    num_images = np.count_nonzero(labels.table.num_relations)
    return has_two_predicates and len(labels) >= LEAST_RELATIONS and num_images >= LEAST_IMAGES


def _runs_of(labels: Labels, predicates: np.ndarray, num_predicates: int) -> list[Run]:
    """Looks for runs and, if there are any, once more with what the other relations teach.

    Classes are left out, since they tell more about a stretch's scenes than about its labelling.
    """
    ranks = {name: order[labels.images] for name, order in labels.orders.items()}

    def search(trusted: np.ndarray) -> list[Run]:
        fits = {
            name: LayoutModel(labels, trusted, num_predicates, order, reads_classes=False).fits()
            for name, order in labels.orders.items()
        }
        return find_runs(predicates, ranks, fits)

    runs = search(predicates)
    return runs and search(np.where(_exchanged(predicates, runs) == predicates, predicates, -1))


def _exchanged(predicates: np.ndarray, runs: list[Run]) -> np.ndarray:
    """Returns the (R,) predicates with the two of each run exchanged in it."""
    exchanged = predicates.copy()
    for run in runs:
        exchanged[run.rows] = sum(run.predicates) - predicates[run.rows]
    return exchanged


def _layout_opinion(audit: Audit, predicates: np.ndarray) -> Opinion:
    """Learns from boxes and classes, and then again without the labels that seemed wrong."""
    labels = audit.labels
    order = labels.orders[audit.runs[0].order if audit.runs else "path"]

    def learn(trusted: np.ndarray) -> Opinion:
        model = LayoutModel(labels, trusted, len(audit.names), order, reads_classes=True)
        return Opinion(predicates, model.fits(), model.fits(reverse=True))

    return learn(np.where(learn(predicates).outliers(), -1, predicates))


def _gaps(audit: Audit, opinion: Opinion) -> list[str]:
    """Names the predicates whose relations the layouts cannot judge."""
    is_judged = (opinion.is_telling | opinion.is_one_way) & [len(x) > 0 for x in opinion.groups]
    judged = {audit.names[number] for number in np.flatnonzero(is_judged)}
    if not (others := [name for name in audit.labels.predicate_names if name not in judged]):
        return []
    return [
        f"The layouts cannot judge {abridged(map(repr, others))}: too rare, used in one part of "
        "the set alone, or not to be told from boxes and classes."
    ]


def _rank(audit: Audit, opinions: dict[str, Opinion], opposites: np.ndarray) -> list[Suspect]:
    """Lists each suspect once, with the gravest of its reasons."""
    # For each row its doubt, kind, reason and fix.
    found: dict[int, tuple[float, str, str, Fix]] = {}
    doubts = np.logaddexp.reduce([opinion.doubts for opinion in opinions.values()])
    for row in np.flatnonzero(doubts > log_odds(_LEAST_SCORE)).tolist():
        kind = max(opinions, key=lambda name: opinions[name].doubts[row])
        found[row] = doubts[row], kind, *_explain(audit, opinions, kind, row, opposites)

    for clash in audit.contradictions:
        layout, row = opinions["layout"], clash.worse
        other = audit.labels.predicate_names[audit.labels.predicates[clash.better]]
        if clash.kind == "both ways":
            reason = (
                f"The pair is labelled {other!r} both ways, which the set otherwise uses one way."
            )
        else:
            reason = f"The pair is also labelled {other!r}, which the set uses for the opposite."
        doubt = log_odds(_WRONG_IF_CONTRADICTED) + bounded(-layout.direction[row])
        found[row] = float(doubt), clash.kind, f"{reason} This label fits less.", Fix("remove")

    for run in audit.runs:
        layout, (a, b) = opinions["layout"], run.predicates
        first, last = audit.ends_of(run)
        where = f"From {first} to {last}, {audit.names[a]!r} and {audit.names[b]!r} look exchanged."
        for row in run.rows.tolist():
            right = layout.predicates[row]
            gain = layout.fits[row, right] - layout.fits[row, a + b - right]
            name = audit.names[right]
            reason = (
                f"This pair is laid out like {name!r}."
                if gain > 0
                else "This pair alone would pass."
            )
            doubt = log_odds(_WRONG_IN_A_RUN) + bounded(gain)
            found[row] = float(doubt), "run", f"{where} {reason}", Fix("rename", name)

    ranked = sorted(found.items(), key=lambda item: (-item[1][0], item[0]))
    return [Suspect(row, float(1 / (1 + np.exp(-doubt))), *rest) for row, (doubt, *rest) in ranked]


def _explain(
    audit: Audit, opinions: dict[str, Opinion], kind: str, row: int, opposites: np.ndarray
) -> tuple[str, Fix]:
    """Returns why the judge of this `kind` doubts a relation, and what it would change."""
    opinion = opinions[kind]
    own, likeliest = opinion.predicates[row], int(opinion.likeliest(opinion.fits[row]))
    name, other = audit.names[own], audit.names[likeliest]
    says = (
        "Elsewhere in the set, a pair like this is"
        if kind == "layout"
        else "To the model, this pair is"
    )
    looks_reversed = opinion.reversal_doubts[row] >= opinion.misfit_doubts[row]
    if looks_reversed and not opposites[own, likeliest]:
        reason, fix = (
            f"{says} {name!r} with subject and object the other way round.",
            Fix("reverse"),
        )
    elif likeliest == own:
        reason, fix = f"{says} seldom {name!r}.", Fix("remove")
    else:
        reason, fix = f"{says} {other!r}, and seldom {name!r}.", Fix("rename", other)
    if sum(x.doubts[row] > log_odds(_LEAST_SCORE) for x in opinions.values()) > 1:
        reason += " The layouts and the model both doubt it."
    return reason, fix
