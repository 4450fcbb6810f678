"""GB-Net's graph of what is known: typed edges among the C classes and the K predicates."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.predictors.base import DataPrior
from sgg_d2.modeling.predictors.labelling import copy_word_vectors
from sgg_d2.structures.statistics import Cooccurrences, EdgeType

logger = logging.getLogger(__name__)

KINDS = ("class", "predicate")
# Sender and receiver, in the order of MODEL.RELATION_HEAD.GBNET.EDGE_TYPES.
DIRECTIONS = tuple(product(KINDS, KINDS))
# How many types of each direction `counted_edges` and `likeness_edges` give.
OWN_TYPES = (4, 2, 2, 2)
MAX_EDGE_ENTRIES = 250_000_000
_SENDERS_KEPT = 5


class KnowledgeGraph(nn.Module):
    """Holds fixed word vectors for classes and predicates, and the edges among them.

    Background comes last, with a vector of zeros and no edges. A name without a word vector keeps
    a random one. The buffers "class_to_predicate" and so on are (types, senders, receivers).

    Args:
        num_classes, num_predicates: C and K.
        embedding_dim: the width of a word vector.
        num_types: for how many types of edge each of the `DIRECTIONS` has room.
    """

    def __init__(
        self, num_classes: int, num_predicates: int, embedding_dim: int, num_types: Sequence[int]
    ) -> None:
        super().__init__()
        sizes = {"class": num_classes + 1, "predicate": num_predicates + 1}
        shapes = {
            f"{sender}_to_{receiver}": (count, sizes[sender], sizes[receiver])
            for (sender, receiver), count in zip(DIRECTIONS, num_types, strict=True)
        }
        if (total := sum(map(math.prod, shapes.values()))) > MAX_EDGE_ENTRIES:
            raise InputError(
                f"GB-Net's edges among {num_classes:,} classes and {num_predicates:,} predicates "
                f"would have {total:,} entries, and the limit is {MAX_EDGE_ENTRIES:,}. Lower "
                "MODEL.RELATION_HEAD.GBNET.EDGE_TYPES, or choose another predictor"
            )
        self.vectors = nn.ModuleDict(
            {kind: nn.Embedding(sizes[kind], embedding_dim, padding_idx=-1) for kind in KINDS}
        ).requires_grad_(False)
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def edges(self, sender: str, receiver: str) -> Tensor:
        """Returns the (types, senders, receivers) weights from one kind of node to another."""
        return self.get_buffer(f"{sender}_to_{receiver}")

    def num_slots(self, receiver: str) -> int:
        """Returns the number of types of edge that lead to one kind of node."""
        return sum(len(self.edges(sender, receiver)) for sender in KINDS)

    def forward(self, sent: Mapping[str, Tensor], receiver: str) -> Tensor:
        """Returns (receivers, `num_slots` * D), given the (senders, D) messages of both kinds."""
        slots = [pool(self.edges(sender, receiver), sent[sender]) for sender in KINDS]
        return torch.cat(slots).transpose(0, 1).flatten(1)

    def start_from(self, prior: DataPrior) -> None:
        """Sets the word vectors, and the edges: counted ones, likeness, and outside knowledge."""
        types = list(counted_edges(prior.cooccurrences()))
        for kind, names, vectors in (
            ("class", prior.vocabulary.classes, prior.word_vectors),
            ("predicate", prior.vocabulary.predicates, prior.read_predicate_vectors()),
        ):
            embedding = self.vectors[kind]
            assert isinstance(embedding, nn.Embedding)
            copy_word_vectors(embedding, names, vectors)
            types.append(likeness_edges(kind, names, vectors))
        self._fill([*types, *prior.read_knowledge()])

    def _fill(self, types: Sequence[EdgeType]) -> None:
        groups = [[x for x in types if (x.senders, x.receivers) == way] for way in DIRECTIONS]
        needed, room = list(map(len, groups)), [len(self.edges(*way)) for way in DIRECTIONS]
        if any(np.greater(needed, room)):
            raise InputError(
                f"MODEL.RELATION_HEAD.GBNET.EDGE_TYPES must be at least {needed} for the training "
                f"data and GBNET.KNOWLEDGE, not {room}"
            )
        for way, group in zip(DIRECTIONS, groups, strict=True):
            logger.info("Edges from %s to %s: %s.", *way, ", ".join(x.name for x in group))
            for index, edge_type in enumerate(group):
                self.edges(*way)[index, :-1, :-1] = torch.from_numpy(edge_type.weights)


def pool(weights: Tensor, sent: Tensor) -> Tensor:
    """Adds (S, D) messages along (..., S, R) edges as (..., R, D), or averages them past 1."""
    # Divided first, since the sum could pass the range of float16.
    return (weights / weights.sum(dim=-2, keepdim=True).clamp(min=1)).mT @ sent


def counted_edges(counts: Cooccurrences) -> Iterator[EdgeType]:
    """Yields eight types of edge that the training data gives, with a receiver's 5 best senders."""
    num_classes, num_predicates = len(counts.classes), len(counts.predicates)
    subjects, predicates, objects = counts.triplets.triplets.T

    def table(rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
        totals = np.zeros((num_classes, width))
        np.add.at(totals, (rows, columns), counts.triplets.counts)
        return totals

    def edges(
        name: str, way: tuple[str, str], totals: np.ndarray, divisors: np.ndarray
    ) -> EdgeType:
        return EdgeType(name, *way, _strongest(totals / np.maximum(divisors, 1)))

    among_classes, to_predicates, to_classes, among_predicates = DIRECTIONS
    related = table(subjects, objects, num_classes)
    yield edges("its objects", among_classes, related.T, related.sum(axis=1))
    yield edges("its subjects", among_classes, related, related.sum(axis=0))
    yield edges("co-occurrence", among_classes, counts.classes, counts.classes.max(initial=0))
    for role, ends in (("subject", subjects), ("object", objects)):
        uses = table(ends, predicates, num_predicates)
        yield edges(f"its {role}s", to_predicates, uses, uses.sum(axis=0))
        yield edges(f"its predicates as {role}", to_classes, uses.T, counts.objects_per_class)
    together = counts.predicates
    yield edges("co-occurrence", among_predicates, together, together.max(initial=0))


def likeness_edges(kind: str, names: Sequence[str], vectors: Mapping[str, np.ndarray]) -> EdgeType:
    """Joins each name, both ways, to the 5 whose word vectors are nearest by their cosine."""
    weights = np.zeros((len(names), len(names)), np.float32)
    if known := [row for row, name in enumerate(names) if name in vectors]:
        rows = np.stack([vectors[names[row]] for row in known])
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        cosines = rows @ rows.T
        np.fill_diagonal(cosines, 0)
        is_near = _strongest(cosines) > 0
        weights[np.ix_(known, known)] = is_near | is_near.T
    return EdgeType("likeness", kind, kind, weights)


def _strongest(weights: np.ndarray) -> np.ndarray:
    """Zeroes all but the 5 largest entries of each column. Of equal ones, the first stay."""
    ranks = (-weights).argsort(axis=0, kind="stable").argsort(axis=0)
    return np.where(ranks < _SENDERS_KEPT, weights, 0).astype(np.float32)
