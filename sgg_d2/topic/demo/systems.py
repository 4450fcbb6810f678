"""The systems that the tables compare, each trained when it is first needed."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sgg_d2.evaluation.evaluator import Results
from sgg_d2.topic.demo import figures
from sgg_d2.topic.demo.workshop import Workshop

logger = logging.getLogger(__name__)

Row = dict[str, Any]


class Variant(NamedTuple):
    architecture: str
    image_weight: float
    relation_weight: float


# IC is image captions and RC relational ones. The number is the weight of the latter, lambda.
CAPTIONERS = {
    "TriLSTM": Variant("TriLSTM", 0, 1),
    "UD": Variant("UpDown", 1, 0),
    "UD-RC": Variant("UpDown", 0, 1),
    **{f"UD-ICRC {weight}": Variant("UpDown", 1, weight) for weight in (0.1, 0.7, 3)},
    "Transformer": Variant("Transformer", 1, 0),
    "Transformer-RC": Variant("Transformer", 0, 1),
    "Transformer-ICRC 0.7": Variant("Transformer", 1, 0.7),
}
SHARED = "UD-ICRC 0.7"  # The one under the importance heads.
ALL_PAIRS = "UD-ICRC-attn, all pairs"


class Systems:
    def __init__(self, shop: Workshop, meteor: bool) -> None:
        self.shop, self.meteor, self.test = shop, meteor, shop.dataset("test")
        self._trained: dict[str, Path] = {}
        self.relations = cache(self._relations)  # Three tables show them.

    def folder(self, name: str) -> Path:
        return self.shop.folder / "models" / name.replace(" ", "_")

    def train(self, name: str, config: str, start: Path, opts: Sequence[Any] = ()) -> Path:
        if name not in self._trained:
            logger.info("Training %s", name)
            self._trained[name] = self.shop.train(config, self.folder(name), start, opts)
        return self._trained[name]

    def captioner(self, name: str) -> Path:
        keys = "TOPIC.CAPTIONER", "TOPIC.IMAGE_WEIGHT", "TOPIC.RELATION_WEIGHT"
        opts = [part for pair in zip(keys, CAPTIONERS[name], strict=True) for part in pair]
        return self.train(name, "captioner", self.shop.detector, opts)

    def head(
        self,
        supervision: str,
        inputs: str = "SOUS",
        pooling: str = "max",
        nouns_only: bool = False,
        captioner: str = SHARED,
        all_pairs: bool = False,
    ) -> Path:
        """By default it sees only annotated pairs, as in the paper and unlike the demo's."""
        opts = [
            *("TOPIC.CAPTIONER", CAPTIONERS[captioner].architecture),
            *("TOPIC.IMPORTANCE.SUPERVISION", supervision, "TOPIC.IMPORTANCE.INPUT", inputs),
            *("TOPIC.IMPORTANCE.POOLING", pooling, "TOPIC.IMPORTANCE.ALL_PAIRS", all_pairs),
            *("TOPIC.IMPORTANCE.NOUN_TAGGER", "classes" if nouns_only else ""),
        ]
        name = f"{captioner} {supervision} {inputs} {pooling}" + " nouns" * nouns_only
        name += " all pairs" * all_pairs
        return self.train(name, "importance", self.captioner(captioner), opts)

    def captions(self, name: str) -> Row:
        opts = ["TOPIC.RANKING", "random", "TOPIC.TEST.DECODED_PAIRS", 0]
        _, outputs = self.shop.run(self.captioner(name), "test", opts)
        return as_row(figures.caption_figures(self.test, outputs, self.meteor))

    def best(self, weights: Path, ranking: str = "importance") -> Row:
        """The recalls, for which only the top pairs need sentences."""
        opts = ["TOPIC.RANKING", ranking, "TOPIC.TEST.DECODED_PAIRS", max(figures.CUTOFFS)]
        _, outputs = self.shop.run(weights, "test", opts)
        return as_row(figures.relation_figures(self.test, outputs, self.meteor))

    def _relations(self, name: str) -> Row:
        _, outputs = self.shop.run(self.captioner(name), "test")
        exact = {"exact": figures.exact_sentences(outputs)}
        return exact | as_row(figures.relation_figures(self.test, outputs, self.meteor))


def as_row(results: Results) -> Row:
    """All groups' figures together. Every recall here is one of important relations."""
    return {
        name.replace("important-", ""): value
        for group in results.values()
        for name, value in group.items()
    }
