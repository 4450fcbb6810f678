"""Trains and scores the models of the published and public benchmarks, and fills docs/results.md.

Usage: python -m tools.results_page DATA OUTPUT [--page FILE] [--opts KEY VALUE ...]

DATA has vrd_official/, vcoco/ and spot_robot/, each with train.jsonl and test.jsonl, and the last
two with val.jsonl. vrd_official/predictions/ has the files that `STORED` names and
lu2016_detections.jsonl. No image is read. Started again, it goes on where it stopped.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tabulate import tabulate

from sgg_d2.calibration.passes import scored_images
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import restore_model, stored_config
from sgg_d2.data.catalog import load_annotations
from sgg_d2.data.datasets import translate_all
from sgg_d2.evaluation import VRDBenchmark
from sgg_d2.evaluation.bootstrap import BootstrapRecall, Interval, draw_resamples
from sgg_d2.evaluation.vrd_report import VRDReport
from sgg_d2.model_zoo import get_config_file
from sgg_d2.structures.scored_image import ScoredImage

_HEAD = "MODEL.RELATION_HEAD."
OURS, MULTI_LABEL = "LayoutNet", "LayoutNet, multi-label"
RECIPE = "custom/boxes_only"
# Each model is that recipe with these changes.
MODELS = {
    "Counting": [_HEAD + "PREDICTOR", "FREQ", _HEAD + "FREQUENCY_BIAS.OVERLAP_ONLY", "False"],
    # LayoutNet adds zero to a layout prior at first, and this one step is too small to change that.
    "Layout prior": [
        *(_HEAD + "LAYOUT_PRIOR.ENABLED", "True", "SOLVER.MAX_ITER", "1"),
        *("SOLVER.BASE_LR", "1e-12"),
    ],
    OURS: [],
    MULTI_LABEL: [_HEAD + "MULTI_LABEL", "True"],
}
OF_VRD, OF_OTHERS = ("Counting", "Layout prior", OURS), ("Counting", OURS, MULTI_LABEL)
TRAINING_SPLITS = {"vrd_official": ["train"], "vcoco": ["train", "val"], "spot_robot": ["train"]}


@dataclass(frozen=True)
class Column:
    """A figure of VRD's protocol, for a file that is cut to `k` predicates a pair."""

    title: str
    key: str
    k: int | None
    by_rows: bool = False


PREDICATE_COLUMNS = (
    Column("k = 1, by rows", "predicate-R@50", 1, by_rows=True),
    Column("k = 1, by pairs", "predicate-R@50", 1),
    Column("k = 70, R@50", "predicate-R@50", None),
    Column("k = 70, R@100", "predicate-R@100", None),
    Column("Zero-shot, k = 1, by rows", "predicate-zR@50", 1, by_rows=True),
    Column("Zero-shot, k = 70, R@50", "predicate-zR@50", None),
)
DETECTION_COLUMNS = (
    Column("Relationship R@50", "relationship-R@50", 1),
    Column("Relationship R@100", "relationship-R@100", 1),
    Column("Phrase R@50", "phrase-R@50", 1),
    Column("Phrase R@100", "phrase-R@100", 1),
    Column("Zero-shot relationship R@50", "relationship-zR@50", 1),
    Column("Relationship R@50, k = 70", "relationship-R@50", None),
)
# Other authors' figures for PREDICATE_COLUMNS. The page says where they are from.
QUOTED = {
    "VTransE 2017, quoted": [44.76, None, None, None, None, None],
    "DR-Net 2017, its best, quoted": [None, None, 80.86, 81.83, None, None],
    "Yu et al. 2017, quoted": [55.16, None, 85.64, None, None, None],
    "Jung 2018, quoted": [55.16, None, 88.88, None, 21.38, 64.50],
}
# Other authors' predictions, which are scored as listed, and the columns that they are made for.
STORED = {
    "predicate": {
        "Lu et al. 2016, their file": ("lu2016_annotated_pairs", [0, 4]),
        "DR-Net 2017, their file": ("drnet_annotated_pairs", [2, 3, 5]),
        "MF-URLN 2019, their file": ("mfurln_annotated_pairs", [0, 4]),
    },
    "detection": {"Lu et al. 2016, their file": ("lu2016_sgdet", [0, 1, 2, 3, 4])},
}
RECALLS = ("R@50", "mR@50", "ng-mR@20")
NUM_RESAMPLES = 500


@dataclass(frozen=True)
class Run:
    """One of `MODELS` on one of the data sets in `data`."""

    data: Path
    output: Path
    dataset: str
    model: str

    @property
    def folder(self) -> Path:
        return self.output / self.dataset / re.sub(r"\W+", "_", self.model.lower())

    @property
    def weights(self) -> Path:
        return self.folder / "model_final.pth"

    def split(self, name: str) -> Path:
        return self.data / self.dataset / f"{name}.jsonl"

    def make(self, opts: Sequence[str]) -> None:
        """Trains the model and, on VRD, has it predict for given pairs and for Lu's boxes."""
        training = [str(self.split(name)) for name in TRAINING_SPLITS[self.dataset]]
        settings = [*opts, *MODELS[self.model], "DATASETS.TRAIN", training, "OUTPUT_DIR"]
        self._do("train", "train", "--resume", "--config-file", RECIPE, *settings)
        if self.dataset != "vrd_official":
            return
        detections = self.data / self.dataset / "predictions" / "lu2016_detections.jsonl"
        predict = "predict", "--weights", self.weights, "--scoring", "biased", "--no-pictures"
        best = "--top-k", 100
        for name, options in {
            "predicate": ("--boxes", self.split("test"), "--given-pairs", "--no-graph-constraint"),
            "detection_1": ("--boxes", detections, *best),
            "detection": ("--boxes", detections, *best, "--no-graph-constraint"),
        }.items():
            self._do(name, *predict, *options, "--output")

    def predictions(self, table: str, k: int | None) -> Path:
        """Names the file for a column. A list of the best 100 cannot be cut to k afterwards."""
        name = f"{table}_{k}" if table == "detection" and k else table
        return self.folder / name / "graphs.jsonl"

    def _do(self, step: str, *arguments: object) -> None:
        """Runs `sgg-d2` with the step's folder as its last argument, unless that has been done."""
        folder = self.folder if step == "train" else self.folder / step
        done = self.folder / f"{step}.done"
        recipe = f"{list(map(str, arguments))}\n{Path(get_config_file(RECIPE)).read_text('utf-8')}"
        if done.exists():
            if done.read_text("utf-8") != recipe:
                sys.exit(f"{self.folder}: was made with other settings; choose another OUTPUT")
            return
        print(f"{self.dataset}, {self.model}: {step}", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "sgg_d2", *map(str, arguments), str(folder)]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        result = subprocess.run(command, env=one_thread, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{folder}: {result.stderr.strip().splitlines()[-1]}")
        done.write_text(recipe, "utf-8")


def vrd_table(table: str, columns: Sequence[Column], runs: Sequence[Run]) -> str:
    """Returns the "predicate" or the "detection" table, with `OURS` against each other file."""
    benchmark = VRDBenchmark(runs[0].split("test"), training=runs[0].split("train"))
    reports: dict[str, list[VRDReport | None]] = {}
    for name, (file, filled) in STORED[table].items():
        report = benchmark.score(runs[0].split("test").parent / "predictions" / f"{file}.jsonl")
        reports[name] = [report if at in filled else None for at in range(len(columns))]
    for run in runs:
        by_setting = {
            (k, by_rows): benchmark.score(
                run.predictions(table, k), predicates_per_pair=k, by_rows=by_rows
            )
            for k, by_rows in dict.fromkeys((column.k, column.by_rows) for column in columns)
        }
        reports[run.model] = [by_setting[column.k, column.by_rows] for column in columns]

    quoted = QUOTED.items() if table == "predicate" else ()
    rows = [[name, *(x and f"{x:.2f}" for x in figures)] for name, figures in quoted]
    keys = [column.key for column in columns]
    for name, row in reports.items():
        cells = (x and _cell(x.estimate(key)) for x, key in zip(row, keys, strict=True))
        rows.append([f"**{name}**" if name == OURS else name, *cells])
    for name in (*STORED[table], "Layout prior"):
        cells = (
            theirs and _cell(ours.difference(theirs, key), sign="+")
            for ours, theirs, key in zip(reports[OURS], reports[name], keys, strict=True)
        )
        rows.append([f"{OURS} less {name.removesuffix(', their file')}", *cells])
    return _markdown(rows, ["", *(column.title for column in columns)])


def predcls_table(runs: Sequence[Run]) -> str:
    """Returns the table of one data set under our own PredCls protocol."""
    figures = {run.model: resampled_figures(run) for run in runs}
    rows = [[name, *(_cell(Interval.of(x)) for x in row.values())] for name, row in figures.items()]
    gains = (figures[MULTI_LABEL][key] - softmax for key, softmax in figures[OURS].items())
    rows.append(["Multi-label's gain", *(_cell(Interval.of(gain), sign="+") for gain in gains)])
    return _markdown(rows, ["", *figures[OURS]])


def resampled_figures(run: Run) -> dict[str, np.ndarray]:
    """Tests a model, and gives each figure on the data as it is and then on resamples of it."""
    checkpoint = Checkpoint.read(run.weights)
    cfg, names = stored_config(checkpoint), checkpoint.metadata.vocabulary
    # Both test sets have a name that their training data lacks. It counts as missed.
    (test,) = translate_all({"test": load_annotations(run.split("test"))}, names, ["test"]).values()
    images = [x for _, x in scored_images(cfg, restore_model(cfg, checkpoint), test, run.model)]
    num_known, num_predicates = len(names.predicates), len(test.vocabulary.predicates)
    metric = BootstrapRecall(num_predicates, "predcls")
    unknown = np.full(num_predicates - num_known, num_known)
    for image in images:
        scores = image.predicate_scores
        scores["biased"] = np.insert(scores["biased"], unknown, 0, axis=1)
        metric.update(**image.as_metric_input(scores["biased"]))
    weights = draw_resamples(len(images), NUM_RESAMPLES)
    recalls = metric.resampled(weights)
    return {key: recalls[key] for key in RECALLS} | triplet_precision(images, weights)


def triplet_precision(images: Sequence[ScoredImage], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Judges the probabilities themselves, across images, as no recall does.

    Args:
        weights: (B, I) how often each of the images counts.

    Returns:
        (B,) percentages: "mAP", the mean over predicates of the average precision of all pairs
        ranked by that predicate, and "F1" of all triplets that are likelier than not.
    """
    scores = np.concatenate([x.predicate_scores["biased"][:, :-1] for x in images])
    owners = np.repeat(np.arange(len(images)), [len(image.pairs) for image in images])
    annotated = np.zeros((len(images), scores.shape[1]))
    truths = []
    for position, image in enumerate(images):
        table = np.zeros((len(image.gt_labels), len(image.gt_labels), scores.shape[1]), bool)
        table[tuple(image.gt_relations.T)] = True
        annotated[position] = table.sum(axis=(0, 1))
        truths.append(table[tuple(image.pairs.T)])
    is_true, totals = np.concatenate(truths), weights @ annotated

    precisions = np.zeros_like(totals)
    for predicate, column in enumerate(scores.T):
        order = np.argsort(-column, kind="stable")
        counts, hits = weights[:, owners[order]], is_true[order, predicate]
        precision = counts[:, hits].cumsum(axis=1) / counts.cumsum(axis=1)[:, hits].clip(min=1)
        precisions[:, predicate] = (precision * counts[:, hits]).sum(axis=1)
    mean_precision = (precisions / totals.clip(min=1)).sum(axis=1) / (totals > 0).sum(axis=1)
    listed, right = (
        weights @ np.bincount(owners, mask.sum(axis=1), len(images))
        for mask in (scores > 0.5, (scores > 0.5) & is_true)
    )
    return {"mAP": 100 * mean_precision, "F1": 200 * right / (listed + totals.sum(axis=1))}


def fill(page: str, tables: Mapping[str, str]) -> str:
    """Puts each table between the page's lines <!-- NAME --> and <!-- end -->."""
    for name, table in tables.items():
        place = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if place is None:
            sys.exit(f"the page has no lines <!-- {name} --> and <!-- end --> for this:\n{table}")
        page = f"{page[: place.start(1)]}\n{table}\n\n{page[place.end(1) :]}"
    return page


def _cell(interval: Interval, sign: str = "") -> str:
    value, low, high = interval
    return f"{value:{sign}.1f} [{low:.1f}, {high:.1f}]".replace("-", "\N{MINUS SIGN}")


def _markdown(rows: Sequence[Sequence[str | None]], headers: Sequence[str]) -> str:
    table = tabulate(rows, headers, tablefmt="github", disable_numparse=True)
    return re.sub("-{4,}", "---", re.sub(" {2,}", " ", table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/results.md")
    parser.add_argument("--opts", nargs="*", default=[], help="KEY VALUE pairs for every training")
    args = parser.parse_args()

    runs = {
        dataset: [
            Run(args.data, args.output, dataset, model)
            for model in (OF_VRD if dataset == "vrd_official" else OF_OTHERS)
        ]
        for dataset in TRAINING_SPLITS
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda run: run.make(args.opts), [x for part in runs.values() for x in part]))
    vrd = runs.pop("vrd_official")
    tables = {
        "predicate": vrd_table("predicate", PREDICATE_COLUMNS, vrd),
        "detection": vrd_table("detection", DETECTION_COLUMNS, vrd),
        **{dataset: predcls_table(of_dataset) for dataset, of_dataset in runs.items()},
    }
    args.page.write_text(fill(args.page.read_text("utf-8"), tables), "utf-8")
    print(f"The tables are in {args.page}")


if __name__ == "__main__":
    main()
