"""The demo: both training stages on the drawn world, and how well each ranking finds its topic."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import list_requests
from sgg_d2.batch.run import RunSettings
from sgg_d2.topic.api import TopicFolderRun, TopicPredictor
from sgg_d2.topic.demo.workshop import (
    CUTOFFS,
    WORLD_SIZES,
    Workshop,
    caption_figures,
    chance,
    exact_sentences,
    relation_figures,
)
from sgg_d2.topic.evaluation import format_results
from sgg_d2.topic.modeling.ranking import RANKINGS
from sgg_d2.utils.files import write_json

logger = logging.getLogger(__name__)

_NUM_PICTURES = 8


def run_demo(
    folder: Path,
    *,
    seed: int = 0,
    sizes: Mapping[str, int] = WORLD_SIZES,
    opts: Sequence[Any] = (),
    meteor: bool = True,
) -> dict[str, Any]:
    """Returns what it writes to results.json. `opts` change the configs of all stages."""
    shop = Workshop(folder, seed, opts)
    logger.info("1/4 Drawing %d scenes, and training the detector", sum(sizes.values()))
    shop.lay_foundations(sizes)
    logger.info("2/4 Training the captioner")
    captioner = shop.train("captioner", shop.folder / "captioner", shop.detector)
    logger.info("3/4 Training the importance head from the captioner's attention")
    weights = shop.train("importance", shop.folder, captioner)

    logger.info("4/4 Testing and drawing")
    test, (_, outputs) = shop.dataset("test"), shop.run(weights, "test")
    summary: dict[str, Any] = {
        **caption_figures(test, outputs, meteor),
        **relation_figures(test, outputs, meteor),
        "exact_sentences": exact_sentences(outputs),
        "rankings": {name: _recalls(shop, weights, name) for name in RANKINGS},
    }
    summary["rankings"]["chance"] = {f"R-ns@{k}": chance(test, k) for k in CUTOFFS}
    requests = list_requests([], Path(shop.path("test")))[:_NUM_PICTURES]
    settings = RunSettings(Selection(top_k=max(CUTOFFS)))
    # Importance alone also ranks two unrelated objects high, if both are in a spotlight.
    predictor = TopicPredictor.from_checkpoint(weights, ranking="product")
    TopicFolderRun(predictor, requests, shop.folder, settings).run()
    write_json(shop.folder / "results.json", summary)
    return summary


def format_demo_results(summary: Mapping[str, Any]) -> str:
    rows = [{"ranking": name, **recalls} for name, recalls in summary["rankings"].items()]
    return (
        f"{format_results(summary)}\n\n"
        "Important pairs of the test scenes that are among the top K, in percent\n"
        f"{tabulate(rows, 'keys', floatfmt='.1f')}\n\n"
        f"{summary['exact_sentences']:.1f}% of the annotated pairs get exactly the right sentence."
    )


def _recalls(shop: Workshop, weights: Path, ranking: str) -> dict[str, float]:
    opts = ["TOPIC.RANKING", ranking, "TOPIC.TEST.DECODED_PAIRS", 0]
    results = relation_figures(shop.dataset("test"), shop.run(weights, "test", opts)[1])
    return {f"R-ns@{k}": results["important_relations"][f"important-R-ns@{k}"] for k in CUTOFFS}
