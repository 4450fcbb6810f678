"""Runs the whole pipeline on a synthetic data set whose true label frequencies are known."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from tabulate import tabulate

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import Request, list_requests
from sgg_d2.batch.output_folder import encode_drawing, result_files, results_folder
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.data.synthetic import LABEL_FREQUENCIES, write_world
from sgg_d2.debias import DLFE
from sgg_d2.engine import SceneGraphTrainer
from sgg_d2.engine.caching import remove_cache
from sgg_d2.engine.run_folder import RESULTS, is_results_file
from sgg_d2.evaluation.report import format_results
from sgg_d2.structures import Task
from sgg_d2.utils import checks
from sgg_d2.utils.files import write_json
from sgg_d2.utils.ownership import OwnedFolder, begins_like
from sgg_d2.visualization import plot_label_frequencies

logger = logging.getLogger(__name__)

WORLD_SIZES = {"train": 2000, "val": 100, "test": 200}
_SHOWN_RESULTS = ("biased", "dlfe", "auto", "counting", "bbox", "images")
_NUM_PICTURES = 8
_SHOWN = Selection(top_k=10, min_score=0.1)
_CHART = "label_frequencies.png"


def run_demo(
    folder: Path,
    task: Task = Task.SGDET,
    *,
    seed: int = 0,
    sizes: Mapping[str, int] = WORLD_SIZES,
    opts: Sequence[Any] = (),
) -> dict[str, Any]:
    """Draws a data set, trains a detector and then MOTIFS with DLFE on it, and tests the model.

    Args:
        folder: gets the data, the checkpoints, results.json, a gallery and label_frequencies.png.
        task: what the relation head is trained for.
        seed: of the data and of training.
        sizes: the number of scenes in "train", "val" and "test".
        opts: KEY VALUE pairs that change the configs of both training stages.

    Returns:
        What results.json holds: the "task", the test results of each scoring, and the
        "estimated" and "true" "label_frequencies" of the predicates.
    """
    checks.as_integer(seed, "the seed", minimum=0)
    forms = {RESULTS: is_results_file, _CHART: _is_chart}
    with results_folder(folder, (), forms).held([*result_files(), *forms], has_steps=True) as held:
        held.take_over([])  # Notes the chart as ours before training moves its results.json.
        return _run_stages(held, task, seed, sizes, opts)


def _is_chart(file: Path) -> bool:
    """Says whether a demo has finished in the file's folder, since the chart has no mark."""
    results, of_demo = file.with_name(RESULTS), begins_like(r'\{\n  "task": ')
    return results.is_file() and of_demo(results) and is_results_file(results)


def _run_stages(
    held: OwnedFolder, task: Task, seed: int, sizes: Mapping[str, int], opts: Sequence[Any]
) -> dict[str, Any]:
    folder = held.path.resolve()
    data = folder / "data"
    logger.info("1/4 Drawing %d scenes", sum(sizes.values()))
    write_world(data, sizes, seed)
    common = ["SEED", seed, "DATASETS.TRAIN", [str(data / "train.jsonl")]]
    common += ["DATASETS.VAL", [str(data / "val.jsonl")], *opts]

    logger.info("2/4 Training the detector")
    SceneGraphTrainer(_config("detector", folder / "detector", common)).train()

    logger.info("3/4 Training MOTIFS with DLFE for %s", task.value)
    common += ["MODEL.WEIGHTS", folder / "detector" / "model_final.pth"]
    common += ["MODEL.RELATION_HEAD.TASK", task.value, "DATASETS.TEST", [str(data / "test.jsonl")]]
    trainer = SceneGraphTrainer(_config("motifs", folder, common))
    trainer.train()
    remove_cache(trainer.cfg)

    logger.info("4/4 Testing and drawing")
    (results,) = trainer.test().values()
    predictor = SceneGraphPredictor.from_checkpoint(folder / "model_final.pth")
    _draw_graphs(predictor, data / "test.jsonl", folder)
    frequencies = {"estimated": _estimated_frequencies(predictor), "true": dict(LABEL_FREQUENCIES)}
    held.write(_CHART, encode_drawing(plot_label_frequencies(**frequencies)))
    summary = {"task": task.value, **results, "label_frequencies": frequencies}
    held.make_room([RESULTS])
    write_json(folder / RESULTS, summary)
    return summary


def format_demo_results(summary: Mapping[str, Any]) -> str:
    """Formats what `run_demo` returned as two tables: recalls by scoring, and by predicate."""
    results = {name: part for name, part in summary.items() if name != "task"}
    frequencies = results.pop("label_frequencies")
    rows = [
        [name, f"{frequencies['true'][name]:.2f}", f"{estimate:.2f}"]
        + [f"{results[scoring][f'R@20-{name}']:.1f}" for scoring in ("biased", "dlfe")]
        for name, estimate in frequencies["estimated"].items()
    ]
    headers = ["predicate", "label frequency", "estimated", "biased R@20", "dlfe R@20"]
    by_predicate = tabulate(
        sorted(rows, key=lambda row: row[1], reverse=True),
        headers,
        disable_numparse=True,
        colalign=["left"] + ["right"] * 4,
    )
    shown = {name: results[name] for name in _SHOWN_RESULTS if name in results}
    return f"{summary['task']} on the test scenes\n{format_results(shown)}\n\n{by_predicate}"


def _config(name: str, output: Path, opts: Sequence[Any]) -> CfgNode:
    return load_config(SHIPPED_CONFIGS / "demo" / f"{name}.yaml", [*opts, "OUTPUT_DIR", output])


def _estimated_frequencies(predictor: SceneGraphPredictor) -> dict[str, float]:
    estimates = predictor.model.roi_heads.relation.scorings.of_class(DLFE).label_frequencies
    return dict(zip(predictor.vocabulary.predicates, estimates[:-1].tolist(), strict=True))


def _draw_graphs(predictor: SceneGraphPredictor, test_file: Path, folder: Path) -> None:
    """Writes the graphs, pictures and gallery of the first test scenes."""
    requests = list_requests([], test_file)[:_NUM_PICTURES]
    if not predictor.task.boxes_given:
        requests = [Request(request.path, request.place) for request in requests]
    FolderRun(predictor, requests, folder, RunSettings(_SHOWN)).run()
