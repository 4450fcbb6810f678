"""Asks a trained model how well each predicate fits the labelled pairs of a data set."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.selection import names_of
from sgg_d2.audit.labels import Labels
from sgg_d2.audit.layout import LEAST_EXAMPLES
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures.vocabulary import NameIndex
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


class ModelJudge:
    """Gives the fits that `layout.py` defines, from the probabilities of a checkpoint's model."""

    def __init__(self, weights: PathLike) -> None:
        self._weights = weights
        # A fit corrects for how common a predicate is, so no other scoring is to do that too.
        self._predictor = SceneGraphPredictor.from_checkpoint(weights, scoring="biased")

    def __call__(self, labels: Labels, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns (R, P) the fits of the P predicates in `names`, and (R, P) those in reverse.

        They are NaN where the model lacks a name or an image that it needs.
        """
        chances = np.full((2, len(labels), len(names)), np.nan, np.float32)
        matcher = self._predictor.given.labels
        unknown = [] if matcher.takes_any_label else matcher.unknown(labels.class_names)
        is_known = np.array([bool(name) and name not in unknown for name in labels.class_names])
        is_asked = is_known[labels.table.labels[labels.pairs]].all(axis=1)
        is_asked &= labels.pairs[:, 0] != labels.pairs[:, 1]
        absent = []
        for image in progress(np.unique(labels.images[is_asked]), "Asking the model", unit="image"):
            objects, relations = labels.table.rows_of(image)
            kept = np.flatnonzero(is_known[labels.table.labels[objects]]) + objects.start
            rows = np.flatnonzero(is_asked[relations]) + relations.start
            with located(labels.records[image].place):
                answer = self._ask(labels, kept, rows, names)
            if answer is None:
                absent.append(labels.records[image].path)
            else:
                chances[:, rows] = answer

        own = NameIndex(self._predictor.vocabulary.predicates)
        unknown += [name for name in names if own.get(name) is None]
        gaps = [f"it does not know {abridged(map(repr, unknown))}"] if unknown else []
        if absent:
            gaps.append(f"it needs images that are absent: {abridged(absent, 1)}")
        if len(labels) and np.isnan(chances).all():
            raise InputError(f"{self._weights}: can judge no relation; {', and '.join(gaps)}")
        if gaps:
            logger.warning("The model passes over some relations, since %s.", ", and ".join(gaps))
        # A small set says little of how common a predicate is, so it starts from equal shares.
        sums = np.nansum(chances[0], axis=0) + LEAST_EXAMPLES / len(own.names)
        shares = sums / (np.isfinite(chances[0]).sum(axis=0) + LEAST_EXAMPLES)
        fits, reverse_fits = np.log(chances.clip(min=1e-9) / shares.astype(np.float32))
        return fits, reverse_fits

    def _ask(
        self, labels: Labels, kept: np.ndarray, rows: np.ndarray, names: Sequence[str]
    ) -> np.ndarray | None:
        """Returns (2, M, P) the probabilities for M relations of one image, and for their reverse.

        Args:
            labels: the data set.
            kept: the rows of the image's objects that the model is shown.
            rows: the M relations.
            names: the P predicates.

        Returns None if the model needs the image, and that is absent.
        """
        predictor, table, record = (
            self._predictor,
            labels.table,
            labels.records[labels.images[rows[0]]],
        )
        classes = [labels.class_names[number] for number in table.labels[kept]]
        given = predictor.check_given(table.boxes[kept].tolist(), classes)
        assert given is not None
        if predictor.needs_image(given) and not os.path.isfile(record.path):
            return None
        forward = [(s, o) for s, o in np.searchsorted(kept, labels.pairs[rows]).tolist()]
        asked = forward + [(o, s) for s, o in forward]
        size = record.size and record.size[::-1]
        given = replace(given, pairs=sorted(set(asked)), image_size=size)
        output = predictor.run(record.pixels() if predictor.needs_image(given) else None, given)

        row_of = {tuple(pair): row for row, pair in enumerate(output.relations.pairs.tolist())}
        scores = output.relations.predicate_scores["biased"].numpy()[[row_of[x] for x in asked]]
        scores[:, -1] = np.nan  # The background's column stands for the names that the model lacks.
        own = NameIndex(names_of(output, predictor.vocabulary).predicates)
        columns = [-1 if (column := own.get(name)) is None else column for name in names]
        return scores[:, columns].reshape(2, len(rows), len(names))
