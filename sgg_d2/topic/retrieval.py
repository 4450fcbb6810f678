"""Measures whether an image's captions or best relations find that image again in a gallery."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from torch import Tensor

from sgg_d2.data.annotations import Annotations
from sgg_d2.topic.graphs import PredictedGraphs, relations_in_words
from sgg_d2.utils.progress import progress

CUTOFFS = (1, 5, 10)
GROUP_PREFIX = "retrieval-"
NUM_SENTENCES = 5

# From texts, and the regions of each image, to (texts, images) similarities.
Scorer = Callable[[Sequence[str], Sequence[Tensor]], Tensor]
Query = Sequence[str]  # An image's similarity to a query is the mean over these texts.
Strategy = Callable[[Sequence[str]], list[Query]]

# The queries that are made of an image's sentences, which are best first.
STRATEGIES: dict[str, Strategy] = {
    "top-1": lambda sentences: [sentences[:1]],
    "top-5": lambda sentences: [[sentence] for sentence in sentences],
    "top-5-joined": lambda sentences: [[" ".join(sentences)]],
    "top-5-mean": lambda sentences: [sentences],
}


def rank_of_source(scores: np.ndarray, source: int) -> int:
    """Returns the rank, from 1, of image `source` by the (images,) scores. Ties go by position."""
    wanted = scores[source]
    return int((scores > wanted).sum() + (scores[:source] == wanted).sum()) + 1


def rank_figures(ranks: Sequence[int], cutoffs: Sequence[int] = CUTOFFS) -> dict[str, float]:
    """Returns the recall at each cutoff in percent, and the median rank. Without ranks, NaN."""
    if not ranks:
        return dict.fromkeys([*(f"R@{k}" for k in cutoffs), "median-rank"], np.nan)
    recalls = {f"R@{k}": 100 * fmean(rank <= k for rank in ranks) for k in cutoffs}
    return recalls | {"median-rank": float(np.floor(np.median(ranks)))}


class RetrievalEvaluator(DatasetEvaluator):
    """Searches galleries of a data set's images, with each image's captions as the queries.

    The model's output for an image must have its "regions". The results have a group of
    `rank_figures` for each kind of query, whose name begins with `GROUP_PREFIX`.

    Args:
        dataset: the images, with their captions.
        score: compares texts with the regions of images, as `SCAN.score` does.
        graphs: adds the queries that `STRATEGIES` make of each image's best relations.
        gallery_size: how many images are searched at once.
        num_draws: the figures are means over so many random galleries.
        cutoffs: the K of the recalls.
    """

    def __init__(
        self,
        dataset: Annotations,
        score: Scorer,
        graphs: PredictedGraphs | None = None,
        gallery_size: int = 1000,
        num_draws: int = 3,
        cutoffs: Sequence[int] = CUTOFFS,
    ) -> None:
        records, self._cutoffs = dataset.records, cutoffs
        self._score, self._image_ids = score, [record["image_id"] for record in records]
        self._queries: dict[str, list[list[Query]]] = {
            "captions": [[[caption] for caption in record["captions"]] for record in records]
        }
        if graphs is not None:
            best = [relations_in_words(graphs[record])[:NUM_SENTENCES] for record in records]
            for name, strategy in STRATEGIES.items():
                self._queries[name] = [strategy(texts) if texts else [] for texts in best]
        # The same for every system. A data set that fits into one gallery needs only one.
        self._galleries = [
            sorted(np.random.default_rng(draw).permutation(len(records))[:gallery_size].tolist())
            for draw in range(num_draws if len(records) > gallery_size else 1)
        ]
        self.reset()

    def reset(self) -> None:
        self._regions: dict[Any, Tensor] = {}

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            self._regions[given["image_id"]] = output["regions"].cpu()

    def evaluate(self) -> dict[str, dict[str, float]]:
        """Returns the figures over all ranks on the first rank, and nothing on the others."""
        regions = {key: value for part in comm.gather(self._regions) for key, value in part.items()}
        if not comm.is_main_process():
            return {}
        results = {}
        for name, queries in progress(self._queries.items(), "Searching", leave=False):
            draws = [self._search(gallery, queries, regions) for gallery in self._galleries]
            results[GROUP_PREFIX + name] = {k: fmean(x[k] for x in draws) for k in draws[0]}
        return results

    def _search(
        self, gallery: list[int], queries: list[list[Query]], regions: Mapping[Any, Tensor]
    ) -> dict[str, float]:
        asked = [(place, query) for place, image in enumerate(gallery) for query in queries[image]]
        texts = list(dict.fromkeys(text for _, query in asked for text in query))
        scores = self._score(texts, [regions[self._image_ids[image]] for image in gallery])
        of_text = dict(zip(texts, scores.numpy(), strict=True))
        means = (np.mean([of_text[text] for text in query], axis=0) for _, query in asked)
        ranks = map(rank_of_source, means, (place for place, _ in asked))
        return rank_figures(list(ranks), self._cutoffs)
