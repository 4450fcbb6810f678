"""Runs both training stages on the drawn world, and measures how well each ranking does."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import list_requests
from sgg_d2.batch.output_folder import result_files, results_folder
from sgg_d2.batch.run import RunSettings
from sgg_d2.engine.run_folder import RESULTS, is_results_file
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
    """Draws the world, trains a detector, a captioner and an importance head, and tests them.

    Args:
        folder: gets the data, the models, results.json and the pictures.
        seed: that of the world and of training.
        sizes: the number of scenes in each split.
        opts: KEY VALUE pairs that change the configs of all stages.
        meteor: whether to start Java for METEOR.

    Returns:
        The contents of results.json.
    """
    workshop = Workshop(folder, seed, opts)
    output = results_folder(folder, (), {RESULTS: is_results_file})
    with output.held([*result_files(), RESULTS], has_steps=True):
        summary = _run_stages(workshop, sizes, meteor)
        output.make_room([RESULTS])
        write_json(workshop.folder / RESULTS, summary)
    return summary


def _run_stages(workshop: Workshop, sizes: Mapping[str, int], meteor: bool) -> dict[str, Any]:
    logger.info("1/4 Drawing %d scenes, and training the detector", sum(sizes.values()))
    workshop.lay_foundations(sizes)
    logger.info("2/4 Training the captioner")
    captioner = workshop.train("captioner", workshop.folder / "captioner", workshop.detector)
    logger.info("3/4 Training the importance head from the captioner's attention")
    weights = workshop.train("importance", workshop.folder, captioner)

    logger.info("4/4 Testing and drawing")
    test, (_, outputs) = workshop.dataset("test"), workshop.run(weights, "test")
    summary: dict[str, Any] = {
        **caption_figures(test, outputs, meteor),
        **relation_figures(test, outputs, meteor),
        "exact_sentences": exact_sentences(outputs),
        "rankings": {name: _recalls(workshop, weights, name) for name in RANKINGS},
    }
    summary["rankings"]["chance"] = {f"R-ns@{k}": chance(test, k) for k in CUTOFFS}
    requests = list_requests([], Path(workshop.path("test")))[:_NUM_PICTURES]
    settings = RunSettings(Selection(top_k=max(CUTOFFS)))
    # Importance alone also ranks two unrelated objects high, if both are in a spotlight.
    predictor = TopicPredictor.from_checkpoint(weights, ranking="product")
    TopicFolderRun(predictor, requests, workshop.folder, settings).run()
    return summary


def format_demo_results(summary: Mapping[str, Any]) -> str:
    """Returns the result of `run_demo` as text tables."""
    rows = [{"ranking": name, **recalls} for name, recalls in summary["rankings"].items()]
    return (
        f"{format_results(summary)}\n\n"
        "Important pairs of the test scenes that are among the top K, in percent\n"
        f"{tabulate(rows, 'keys', floatfmt='.1f')}\n\n"
        f"{summary['exact_sentences']:.1f}% of the annotated pairs get exactly the right sentence."
    )


def _recalls(workshop: Workshop, weights: Path, ranking: str) -> dict[str, float]:
    opts = ["TOPIC.RANKING", ranking, "TOPIC.TEST.DECODED_PAIRS", 0]
    results = relation_figures(workshop.dataset("test"), workshop.run(weights, "test", opts)[1])
    return {f"R-ns@{k}": results["important_relations"][f"important-R-ns@{k}"] for k in CUTOFFS}
