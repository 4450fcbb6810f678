"""How usual each concept is between two kinds of things: from counts, and from rules.

There are three blocks of kinds: VG150's classes, the objects of V-COCO's verbs, and the groups of
names.yaml. An anchor is a mix of kinds in each block.
"""

import csv
from collections import Counter
from pathlib import Path

import numpy as np

from sgg_d2.data.formats.jsonl import read_graphs
from tools.open_prior.tables import Tables, items

# VG150's classes are mixed with this share of those that are used most like them.
SMOOTHING, SMOOTHING_TEMPERATURE = 0.2, 0.05
VCOCO_WEIGHT = 0.025
# What is annotated from one end is added, at this share, as it is said from the other.
REVERSED_SHARE = 0.15
LEAST_RATE = 5e-5


class Rates:
    """
    Attributes:
        anchors: the A names.
        anchor_kinds: (A, B).
        table: (B, Q, B) the rate of each concept from each kind to each.
    """

    def __init__(self, data: Path, tables: Tables) -> None:
        self._tables, self._concepts = tables, list(tables.concepts)
        self._concept_of = {
            counted: row
            for row, (name, entry) in enumerate(tables.concepts.items())
            for counted in items(entry.get("counted", name))
        }
        classes, counts = self._count_vg150(data / "vg150" / "triplet_counts.tsv")
        things, shares = self._count_vcoco(data / "vcoco")
        self.anchors = [*classes, *tables.alike]
        assert len(set(self.anchors)) == len(self.anchors), "names.yaml repeats a class of VG150"

        groups = list(tables.groups)
        self.anchor_kinds = np.hstack(
            [
                self._inherited(classes) @ _smoothing(counts),
                self._inherited(things),
                np.column_stack([self._membership(tables.groups[name]) for name in groups]),
            ]
        )
        first_group = len(classes) + len(things)
        kind_of = {name: first_group + number for number, name in enumerate(groups)}
        size = first_group + len(groups)
        self.table = np.zeros((size, len(self._concepts), size))
        self.table[: len(classes), :, : len(classes)] = self._split(_per_object(counts))
        self.table[kind_of["people"], :, len(classes) : first_group] = VCOCO_WEIGHT * shares
        for rule in tables.rules:
            subjects, objects = ([kind_of[x] for x in end] for end in (rule.subjects, rule.objects))
            self._of(rule.concept)[np.ix_(subjects, objects)] += rule.rate
        self._add_reversed()
        self.table[self.table < LEAST_RATE] = 0

    def _count_vg150(self, path: Path) -> tuple[list[str], np.ndarray]:
        """The C classes, and (C, Q, C) counts from the training column alone."""
        with open(path, newline="") as file:
            rows = [row for row in csv.DictReader(file, delimiter="\t") if int(row["train"])]
        classes = sorted({row[end] for row in rows for end in ("subject", "object")})
        index = {name: number for number, name in enumerate(classes)}
        counts = np.zeros((len(classes), len(self._concepts), len(classes)))
        for row in rows:
            concept = self._concept_of[row["predicate"]]
            counts[index[row["subject"]], concept, index[row["object"]]] += int(row["train"])
        return classes, counts

    def _count_vcoco(self, folder: Path) -> tuple[list[str], np.ndarray]:
        """The C objects, and (Q, C) how often one of each has each verb done to it."""
        seen: Counter[str] = Counter()
        done: Counter[tuple[int, str]] = Counter()
        for split in ("train", "val"):
            for _, graph in read_graphs(folder / f"{split}.jsonl"):
                seen.update(str(item.label) for item in graph.objects)
                done.update((self._concept_of[verb], str(x)) for _, verb, x in graph.triplets())
        things = sorted({thing for _, thing in done} - {"person"})
        shares = [
            [done[concept, thing] / (seen[thing] + 10) for thing in things]
            for concept in range(len(self._concepts))
        ]
        return things, np.array(shares)

    def _inherited(self, kinds: list[str]) -> np.ndarray:
        """(A, len(kinds)) each anchor is the kind of its name, or else the mean of its models."""
        own, mixes = dict(zip(kinds, np.eye(len(kinds)), strict=True)), {}
        assert set(kinds) <= set(self.anchors), set(kinds) - set(self.anchors)
        for name in self.anchors:
            models = [mixes[model] for model in self._tables.alike.get(name, ())]
            mixes[name] = own.get(name, np.mean(models or [np.zeros(len(kinds))], axis=0))
        return np.stack(list(mixes.values()))

    def _membership(self, members: list[str]) -> np.ndarray:
        return self._inherited(members).sum(axis=1)

    def _split(self, rates: np.ndarray) -> np.ndarray:
        """Tells "wheel on car" from "cup on table", and "man in shirt" from "man in car"."""
        on, inside, wearing, has, of = (
            self._of(name, rates) for name in ("on", "inside", "wearing", "has", "of")
        )
        as_part = of + has.T + wearing.T
        for whole, name, share in (
            (on, "on as a part", as_part / (as_part + 0.3 * on + 1e-12)),
            (inside, "in as clothing", wearing / (wearing + 0.3 * inside + 1e-12)),
        ):
            self._of(name, rates)[:] = share * whole
            whole *= 1 - share
        return rates

    def _add_reversed(self) -> None:
        before = {name: self._of(name).T.copy() for name in self._concepts}
        self._of("near")[:] = (self._of("near") + before["near"]) / 2
        self._of("under")[:] += REVERSED_SHARE * (before["above"] + before["over"])
        self._of("under as a support")[:] += REVERSED_SHARE * before["on"]
        self._of("above")[:] += REVERSED_SHARE * before["under"]
        self._of("behind")[:] += before["in front of"] / 2
        self._of("in front of")[:] += before["behind"] / 2
        for name in ("next to", "left of", "right of"):
            self._of(name)[:] += self._of("near")

    def _of(self, concept: str, table: np.ndarray | None = None) -> np.ndarray:
        """(B, B) a view of one concept's rates."""
        return (self.table if table is None else table)[:, self._concepts.index(concept)]


def _per_object(counts: np.ndarray) -> np.ndarray:
    """Divides by the geometric mean of how often the two classes occur, as either end."""
    occurrences = counts.sum(axis=(1, 2)) + counts.sum(axis=(0, 1))
    return counts / np.sqrt(occurrences[:, None, None] * occurrences)


def _smoothing(counts: np.ndarray) -> np.ndarray:
    """(C, C) mixes each class with those that have the same relations to the same things."""
    uses = np.sqrt(np.hstack([x.reshape(len(x), -1) for x in (counts, counts.transpose(2, 1, 0))]))
    uses /= np.linalg.norm(uses, axis=1, keepdims=True)
    weights = np.exp(uses @ uses.T / SMOOTHING_TEMPERATURE)
    np.fill_diagonal(weights, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return (1 - SMOOTHING) * np.eye(len(counts)) + SMOOTHING * weights
