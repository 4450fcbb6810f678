"""Measures the built-in model through its public interface, with each data set's own names.

Usage: python -m tools.open_prior.measure DATA val|test [--only NAME ...] [--weights FILE] [--fast]

"val" is the data that choices are made on. Run "test" only once they are all made.

DATA holds these files. With --only, it needs just those that `SOURCES` lists under that name.

    vrd1k/                            VRD-1k in VRD's format, with its images for "pixels"
    vcoco/{val,test}.jsonl            V-COCO, with predicates such as "sit instr"
    spot_robot/{train,val,test}.jsonl The robot's annotations
    vg150/test_sample.jsonl           Annotations of 1,000 test images of VG150
    vg150/names.json                  Its lists of classes and of predicates, in this order
"""

import argparse
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml
from tabulate import tabulate
from torchvision.ops import box_iou

from sgg_d2 import SceneGraphPredictor
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.data.annotations import Annotations, record_arrays
from sgg_d2.data.catalog import concatenate, joint_vocabulary, load_dataset
from sgg_d2.data.images import read_image
from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.modeling.lexicon import plain, singular_forms
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils.files import read_json
from sgg_d2.utils.progress import progress
from tools.open_prior.tables import FOLDER, items

SOURCES = {
    "val": {
        "vrd": ["vrd1k:train", "vrd1k:val"],
        "vcoco": ["vcoco/val.jsonl"],
        "robot": ["spot_robot/train.jsonl", "spot_robot/val.jsonl"],
        "pixels": ["vrd1k:val"],
    },
    "test": {
        "vrd": ["vrd1k:test"],
        "vg150": ["vg150/test_sample.jsonl"],
        "vcoco": ["vcoco/test.jsonl"],
        "robot": ["spot_robot/test.jsonl"],
        "pixels": ["vrd1k:test"],
    },
}
SCORE_BANDS = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1)


@dataclass
class Figures:
    """`scores` are those of each image's best 50 triplets, and `hits` which were annotated."""

    recalls: Mapping[str, float]
    scores: np.ndarray
    hits: np.ndarray

    def row(self) -> list[float | None]:
        bands = np.digitize(self.scores, SCORE_BANDS[1:-1])
        in_band = (self.hits[bands == band] for band in range(len(SCORE_BANDS) - 1))
        shares = [100 * hits.mean() if len(hits) >= 20 else None for hits in in_band]
        return [*(self.recalls[key] for key in ("R@20", "R@50", "mR@50")), *shares]


def load(data: Path, sources: list[str]) -> Annotations:
    parts = [load_dataset(f"{data}/{source}", require_images=False) for source in sources]
    names = joint_vocabulary(parts)
    if sources[0].startswith("vg150"):  # Mean recall counts the predicates that the sample lacks.
        names = Vocabulary(*map(tuple, read_json(data / "vg150" / "names.json").values()))
    return concatenate([part.translate(names) for part in parts])


def plain_verb(predicate: str) -> str:
    """V-COCO's "sit instr" is "sit". A verb that has both roles is "cut" and "cut with"."""
    verb, _, role = predicate.rpartition(" ")
    return f"{verb} with" if role == "instr" and verb in ("cut", "eat", "hit") else verb


def measure(
    weights: str,
    dataset: Annotations,
    rename: Callable[[str], str] | None = str,
    reword: Callable[[str], str] = str,
    fast: bool = False,
) -> Figures:
    """Gives the model each label as `rename` spells it or, if that is None, only the image."""
    classes, predicates = (
        dataset.vocabulary.classes,
        list(map(reword, dataset.vocabulary.predicates)),
    )
    predictor = SceneGraphPredictor.from_checkpoint(
        weights, classes=classes, predicates=predicates, fast=fast
    )
    metric = SceneGraphRecall(len(predicates), "predcls" if rename else "sgdet")
    scores: list[float | None] = []
    hits: list[bool] = []
    for record in progress(dataset.records, "Measuring", unit="image", leave=False):
        boxes, labels, relations = record_arrays(record)
        if not len(relations):
            continue
        if rename:
            graph = predictor(None, boxes, [rename(classes[x]) for x in labels], top_k=50)
            found, matches = {}, np.eye(len(boxes), dtype=bool)
        else:
            rgb = read_image(record["file_name"], record.get("exif", True))
            graph = predictor(rgb[:, :, ::-1], top_k=50)
            found, matches = _detections(graph, dataset.vocabulary, boxes, labels)
        rows = [(x.subject, x.object, predicates.index(x.predicate)) for x in graph.relations]
        listed = np.array(rows, int).reshape(-1, 3)
        by_predicate = np.zeros((len(listed), len(predicates)))
        by_predicate[np.arange(len(listed)), listed[:, 2]] = [x.score for x in graph.relations]
        truth = {"gt_boxes": boxes, "gt_labels": labels, "gt_relations": relations}
        metric.update(
            **truth, **found, pred_pairs=listed[:, :2], pred_predicate_scores=by_predicate
        )
        scores += [each.score for each in graph.relations]
        hits += [
            any(matches[s, a] and matches[o, b] and k == c for a, b, c in relations)
            for s, o, k in rows
        ]
    return Figures(metric.compute(), np.array(scores), np.array(hits))


def _detections(
    graph: SceneGraph, names: Vocabulary, gt_boxes: np.ndarray, gt_labels: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The metric's arguments for N found objects, and (N, G) which annotated ones they match."""
    boxes = np.array([item.box for item in graph.objects]).reshape(-1, 4)
    labels = np.array(names.class_indices(str(item.label) for item in graph.objects), int)
    overlaps = box_iou(torch.tensor(boxes), torch.tensor(gt_boxes).double()).numpy() >= 0.5
    # The triplets' scores hold the boxes' scores already.
    found = {"pred_boxes": boxes, "pred_labels": labels, "pred_scores": np.ones(len(boxes))}
    return found, overlaps & (labels[:, None] == gt_labels)


def _rows(
    weights: str, data: Path, split: str, name: str, fast: bool
) -> Iterator[tuple[str, Figures]]:
    dataset = load(data, SOURCES[split][name])
    rename = None if name == "pixels" else str
    yield name, measure(weights, dataset, rename, plain_verb if name == "vcoco" else str, fast)
    if name != "vrd":
        return
    listed = yaml.safe_load((FOLDER / "other_names.yaml").read_text())[split]
    others = {label: items(text) for label, text in listed.items()}
    relater = SceneGraphPredictor.from_checkpoint(weights).model.roi_heads.relation.predictor
    anchors = set(relater.knowledge.lexicon.anchors)

    def rare_name(number: int, label: str) -> str:
        """The label's rare name of this number or, if the tables have that one, its next."""
        names = (2 * others[label][1:])[number:]
        return next((x for x in names if not anchors & {*singular_forms(plain(x))}), names[0])

    renamings = {
        "capitals": str.upper,
        "plurals": lambda x: (
            x if x[-1] == "s" else x + ("es" if x.endswith(("x", "ch", "sh")) else "s")
        ),
        "common synonyms": lambda x: others[x][0],
        **{f"rare names {n + 1}": partial(rare_name, n) for n in range(3)},
        "nonsense": lambda x: "zxqv",
    }
    for title, renaming in renamings.items():
        yield f"  {title}", measure(weights, dataset, renaming)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("split", choices=list(SOURCES))
    parser.add_argument("--only", nargs="+", choices=list(SOURCES["test"]))
    parser.add_argument("--weights", default=BUILT_IN_WEIGHTS)
    parser.add_argument("--fast", action="store_true", help="as in `sgg-d2 predict`")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Of names that it does not know, which is being measured.
    table = [
        [title, *figures.row()]
        for name in SOURCES[args.split]
        if name in (args.only or [name])
        for title, figures in _rows(args.weights, args.data, args.split, name, args.fast)
    ]
    print("The last columns are the percentage annotated, of the triplets from each score upwards.")
    headers = ["", "R@20", "R@50", "mR@50", *map(str, SCORE_BANDS[:-1])]
    print(tabulate(table, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
