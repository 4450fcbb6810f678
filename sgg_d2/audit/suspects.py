"""Audits a data set: joins runs, contradictions and doubts into one ranked list of suspects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sgg_d2.audit.contradictions import Contradiction, find_contradictions, find_opposites
from sgg_d2.audit.doubts import Opinion, bounded, log_odds
from sgg_d2.audit.labels import Labels, commonest
from sgg_d2.audit.layout import LEAST_EXAMPLES, LayoutModel
from sgg_d2.audit.runs import Run, find_floods, find_runs
from sgg_d2.errors import abridged

MOST_PREDICATES = 100
LEAST_RELATIONS, LEAST_IMAGES = 100, 10
_LEAST_SCORE = 0.2  # Of a suspect that is neither in a run nor in a contradiction.
_WRONG_IN_A_RUN, _WRONG_IF_CONTRADICTED = 0.95, 0.5
_OPENINGS = {
    "layout": "Elsewhere in the set, a pair like this is",
    "model": "To the model, this pair is",
}
_CLASHES = {
    "both ways": "The pair is labelled {!r} both ways, which the set otherwise uses one way.",
    "opposites": "The pair is also labelled {!r}, which the set uses for the opposite.",
}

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
        runs, is_doubted = _runs_of(labels, predicates, len(chosen))
        opinion = _layout_opinion(
            labels, _exchanged(predicates, runs), len(chosen), runs, is_doubted
        )
        audit.runs = [run for run in runs if _is_borne_out(run, opinion)]
        predicates = _exchanged(predicates, audit.runs)
        opinion = opinions["layout"] = replace(opinion, predicates=predicates)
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
    num_images = int(np.count_nonzero(labels.table.num_relations))
    return has_two_predicates and len(labels) >= LEAST_RELATIONS and num_images >= LEAST_IMAGES


def _runs_of(
    labels: Labels, predicates: np.ndarray, num_predicates: int
) -> tuple[list[Run], np.ndarray]:
    """Looks for runs and, if there are any, once more with what the other relations teach.

    Classes are left out, since they tell more about a stretch's scenes than about its labelling.

    Returns:
        The runs, and (R,) which relations lie in other floods of their predicates. Those may be
        exchanged too, and are not to be learnt from.
    """
    ranks = {name: order[labels.images] for name, order in labels.orders.items()}

    def search(trusted: np.ndarray) -> list[Run]:
        fits = {
            name: LayoutModel(labels, trusted, num_predicates, order, reads_classes=False).fits()
            for name, order in labels.orders.items()
        }
        return find_runs(predicates, ranks, fits, trusted >= 0)

    runs = search(predicates)
    if (is_flood := find_floods(predicates, ranks)).any():
        runs += search(np.where(is_flood, -1, predicates))
    is_flood &= np.isin(predicates, [run.predicates for run in runs])
    if runs:
        is_in_run = _exchanged(predicates, runs) != predicates
        runs = search(np.where(is_flood | is_in_run, -1, predicates))
    return runs, is_flood & (_exchanged(predicates, runs) == predicates)


def _exchanged(predicates: np.ndarray, runs: list[Run]) -> np.ndarray:
    """Returns the (R,) predicates with the two of each run exchanged in it."""
    exchanged = predicates.copy()
    for run in runs:
        exchanged[run.rows] = sum(run.predicates) - predicates[run.rows]
    return exchanged


def _layout_opinion(
    labels: Labels,
    predicates: np.ndarray,
    num_predicates: int,
    runs: list[Run],
    is_doubted: np.ndarray,
) -> Opinion:
    """Learns from boxes and classes, and then again without the labels that seemed wrong."""
    order = labels.orders[runs[0].order if runs else "path"]

    def learn(trusted: np.ndarray) -> Opinion:
        model = LayoutModel(labels, trusted, num_predicates, order, reads_classes=True)
        return Opinion(predicates, model.fits(), model.fits(reverse=True))

    trusted = np.where(is_doubted, -1, predicates)
    return learn(np.where(learn(trusted).outliers(), -1, trusted))


def _is_borne_out(run: Run, opinion: Opinion) -> bool:
    """Says whether both predicates of a run mostly fit once exchanged, as they are in `opinion`.

    The search saw no classes, and asked only which of the two fits better. Neither may fit at all.
    """
    fit, exchanged = opinion.fit[run.rows], opinion.predicates[run.rows]
    return all(np.mean(fit[exchanged == predicate] > 0) > 1 / 2 for predicate in run.predicates)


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
    """Lists each suspect once. A run counts before a contradiction, and that before a doubt."""
    doubts = np.logaddexp.reduce([opinion.doubts for opinion in opinions.values()])
    rows = np.flatnonzero(doubts > log_odds(_LEAST_SCORE)).tolist()
    found = [_doubted(audit, opinions, row, doubts[row], opposites) for row in rows]
    found += [_contradicted(audit, opinions["layout"], clash) for clash in audit.contradictions]
    for run in audit.runs:
        found += _in_run(audit, opinions["layout"], run)
    by_row = {suspect.row: suspect for suspect in found}
    return sorted(by_row.values(), key=lambda suspect: (-suspect.score, suspect.row))


def _doubted(
    audit: Audit, opinions: dict[str, Opinion], row: int, doubt: float, opposites: np.ndarray
) -> Suspect:
    """Explains a relation by the judge that doubts it most."""
    kind = max(opinions, key=lambda name: opinions[name].doubts[row])
    opinion, says = opinions[kind], _OPENINGS[kind]
    own, likeliest = opinion.predicates[row], int(opinion.likeliest(opinion.fits[row]))
    name, other = audit.names[own], audit.names[likeliest]
    looks_reversed = opinion.reversal_doubts[row] >= opinion.misfit_doubts[row]
    if looks_reversed and not opposites[own, likeliest]:
        reason, fix = f"{says} {name!r} only the other way round.", Fix("reverse")
    elif likeliest == own:
        reason, fix = f"{says} seldom {name!r}.", Fix("remove")
    else:
        reason, fix = f"{says} {other!r}, and seldom {name!r}.", Fix("rename", other)
    if sum(x.doubts[row] > log_odds(_LEAST_SCORE) for x in opinions.values()) > 1:
        reason += " The layouts and the model both doubt it."
    return Suspect(row, _chance(doubt), kind, reason, fix)


def _contradicted(audit: Audit, opinion: Opinion, clash: Contradiction) -> Suspect:
    other = audit.labels.predicate_names[audit.labels.predicates[clash.better]]
    doubt = log_odds(_WRONG_IF_CONTRADICTED) + bounded(-opinion.direction[clash.worse])
    reason = f"{_CLASHES[clash.kind].format(other)} Of the two labels, this one fits less."
    return Suspect(clash.worse, _chance(doubt), clash.kind, reason, Fix("remove"))


def _in_run(audit: Audit, opinion: Opinion, run: Run) -> Iterator[Suspect]:
    (first, last), (a, b) = audit.ends_of(run), (audit.names[x] for x in run.predicates)
    where = f"From {first} to {last}, {a!r} and {b!r} look exchanged."
    as_labelled = sum(run.predicates) - opinion.predicates[run.rows]
    gains = bounded(opinion.fit[run.rows] - opinion.fits[run.rows, as_labelled])
    for row, gain in zip(run.rows.tolist(), gains, strict=True):
        name = audit.names[opinion.predicates[row]]
        verdict = f"is laid out like {name!r}" if gain > 0 else "alone would pass"
        score = _chance(log_odds(_WRONG_IN_A_RUN) + gain)
        yield Suspect(row, score, "run", f"{where} This pair {verdict}.", Fix("rename", name))


def _chance(doubt: np.ndarray | float) -> float:
    return float(1 / (1 + np.exp(-doubt)))
