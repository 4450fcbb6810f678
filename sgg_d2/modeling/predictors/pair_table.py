"""A table with a row for each ordered pair of labels, which stays small with thousands of classes.

In shapes there are C classes, P pairs of objects and S pairs of labels that have a row. A pair of
labels is numbered subject * (C + 1) + object.

A table of more than 20 million entries has rows only for the pairs that have a relation in the
training data. With 50 predicates that is from 626 classes on, and with 400 from 223. A stored or
imported table keeps its form at any size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.predictors.base import DataPrior
from sgg_d2.structures.statistics import LabelPairCounts, is_too_large_for_dense

_ROWS_AT_ONCE = 2**13
_PAIRS_KEY, _UNFILLED_KEY = "seen_pairs", "unseen_row"


class PairTableModule(nn.Module):
    """A module that has one table by pair of labels, in one of two forms.

    A *dense* table is (C + 1, C + 1, ...). One that would pass `MAX_DENSE_ENTRIES` is *sparse*:
    (S, ...), with a row for each of `seen_pairs`. Its last row is that of two backgrounds, which
    never have a relation. That row stands for all pairs without one, and gets no gradient.

    How many rows there are is known only once `fill` has run or a checkpoint is loaded, which may
    be of either form. The table is then resized in place, so an optimiser may be built before.

    Args:
        name: the table's attribute, and its key in checkpoints.
        shape: that of the dense form.
        value: what all entries are at first.
        is_learnt: whether the table is a parameter, and not a buffer.

    Attributes:
        seen_pairs: (S,) ascending numbers of pairs of labels, or None if the table is dense.
        may_resize: whether it was built sparse, and so may no longer have the shape it had then.
    """

    seen_pairs: Tensor | None

    def __init__(
        self, name: str, shape: tuple[int, ...], value: float = 0.0, is_learnt: bool = True
    ) -> None:
        super().__init__()
        self.num_labels = shape[0]
        self._name, self._dense_shape, self._last_pair = name, shape, shape[0] ** 2 - 1
        self.may_resize = is_sparse = is_too_large_for_dense(shape)
        table = torch.full((1, *shape[2:]) if is_sparse else shape, value)
        if is_learnt:
            self.register_parameter(name, nn.Parameter(table))
        else:
            self.register_buffer(name, table)
        self.register_buffer(_PAIRS_KEY, torch.tensor([self._last_pair]) if is_sparse else None)

    @property
    def _table(self) -> Tensor:
        return getattr(self, self._name)

    @property
    def _is_unfilled(self) -> bool:
        return self.seen_pairs is not None and len(self.seen_pairs) == 1

    def pairs_to_hold(self, counts: LabelPairCounts) -> np.ndarray:
        """Returns the (S,) ascending numbers of the pairs that need a row, with the last one.

        All other pairs are only ever background, so their frequencies are those of the last.
        """
        if isinstance(counts, np.ndarray):
            is_related = counts[..., :-1].any(axis=2)
            # In smoothed counts even the last pair has predicates, and can stand for no other.
            related = np.flatnonzero(is_related | is_related[-1, -1])
        else:
            related = counts.related_pairs()
        return np.union1d(related, self._last_pair)

    @torch.no_grad()
    def fill(self, pairs: np.ndarray, rows_of: Callable[[np.ndarray], np.ndarray]) -> None:
        """Sets the whole table.

        Args:
            pairs: (S,) from `pairs_to_hold`. All other pairs get the row of the last.
            rows_of: computes the (M, ...) rows of any (M,) of them.
        """
        table, places = self._table, torch.from_numpy(pairs).to(self._table.device)
        if self.seen_pairs is None:
            table = table.copy_(torch.from_numpy(rows_of(pairs[-1:]))).flatten(0, 1)
        else:
            self._resize(places)
            places = torch.arange(len(pairs), device=table.device)
        for start in range(0, len(pairs), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            table[places[part]] = torch.from_numpy(rows_of(pairs[part])).to(table)

    @torch.no_grad()
    def make_room(self, prior: DataPrior) -> None:
        """Lets a sparse table learn the related pairs of the data. No logit changes by that."""
        if self.seen_pairs is None or not self._table.requires_grad:
            return
        held, rows = self.seen_pairs, self._table.detach()
        wanted = torch.from_numpy(self.pairs_to_hold(prior.label_pair_counts())).to(held)
        pairs = torch.cat([held, wanted]).unique()
        if len(pairs) > len(held):
            self._resize(pairs)
            self._table.copy_(rows[-1])[torch.searchsorted(pairs, held)] = rows

    def make_dense(self) -> None:
        """Gives the table the dense form at any size, with values that have yet to be loaded."""
        self._resize(None)

    def look_up(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """Returns (P, width) rows for (P,) and (P,) labels, from a fixed table of either form."""
        if self.seen_pairs is not None:
            return self.sparse_rows(subject_labels, object_labels)
        return self._table[subject_labels, object_labels]

    def sparse_rows(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """Looks up (P, width) rows of a sparse (S, width) table for (P,) and (P,) labels."""
        assert self.seen_pairs is not None
        wanted, last = subject_labels * self.num_labels + object_labels, len(self.seen_pairs) - 1
        # A binary search, spelt out because ONNX has no `searchsorted`.
        rows = torch.zeros_like(wanted)
        for bit in reversed(range(last.bit_length())):
            further = (rows + 2**bit).clamp(max=last)
            rows = torch.where(self.seen_pairs[further] <= wanted, further, rows)
        rows = rows.masked_fill(self.seen_pairs[rows] != wanted, last)
        return F.embedding(rows, self._table, padding_idx=last)

    def seen_labels(self) -> tuple[Tensor, Tensor]:
        """Returns the (S - 1,) subject and object labels of a sparse table's rows but the last."""
        assert self.seen_pairs is not None
        pairs = self.seen_pairs[:-1]
        return pairs // self.num_labels, pairs % self.num_labels

    def _resize(self, seen_pairs: Tensor | None) -> None:
        table, shape = self._table, self._dense_shape
        if seen_pairs is not None:
            shape, seen_pairs = (
                (len(seen_pairs), *shape[2:]),
                seen_pairs.to(table.device, copy=True),
            )
        if table.shape != shape:
            table.data, table.grad = table.new_empty(shape), None
        self.seen_pairs = seen_pairs

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        # detectron2's checkpointer drops a stored tensor if the model has one of the same key and
        # another shape. So a table that does not know its size yet goes by another key.
        if self._is_unfilled:
            del state[prefix + _PAIRS_KEY]
            state[prefix + _UNFILLED_KEY] = state.pop(prefix + self._name)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        table_key, pairs_key = prefix + self._name, prefix + _PAIRS_KEY
        if self.seen_pairs is not None and prefix + _UNFILLED_KEY in state:
            state[table_key] = state.pop(prefix + _UNFILLED_KEY)
            state[pairs_key] = torch.tensor([self._last_pair])
        table, pairs = state.get(table_key), state.get(pairs_key)
        if table is not None and self._fits(table, pairs):
            self._resize(pairs)
        elif self.seen_pairs is not None:  # Another model's table is reported as missing.
            state.pop(table_key, None)
            state.pop(pairs_key, None)
        super()._load_from_state_dict(state, prefix, *args)

    def _fits(self, table: Tensor, pairs: Tensor | None) -> bool:
        """Says whether a stored table, of either form, is one for this many labels."""
        if pairs is None:
            return table.shape == self._dense_shape
        return bool(
            (pairs.dtype, pairs.ndim) == (torch.int64, 1)
            and table.shape == (len(pairs), *self._dense_shape[2:])
            and pairs[-1:].tolist() == [self._last_pair]
            and pairs[0] >= 0
            and (pairs.diff() > 0).all()
        )


def counts_of(counts: LabelPairCounts, pairs: np.ndarray) -> np.ndarray:
    """Returns the (M, K + 1) counts of (M,) numbered pairs."""
    return counts[np.divmod(pairs, counts.shape[0])]
