"""Runs a model once over annotated images, and works any scoring out from the result."""

from collections.abc import Iterator

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from sgg_d2.config.parts import needs_pixels_with_labels, tests_on_pixels
from sgg_d2.data.annotations import Annotations, Record, record_arrays
from sgg_d2.data.datasets import split_by_image
from sgg_d2.data.loading import EvaluationLoader, Mapper
from sgg_d2.data.mapper import SceneGraphMapper, build_mapper
from sgg_d2.data.records import PackedRecords, pack
from sgg_d2.debias import PairPredictions, Scoring
from sgg_d2.errors import working_on
from sgg_d2.evaluation.evaluator import to_scored_image
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.structures import Task
from sgg_d2.structures.instances import CallOptions
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.utils.progress import progress

STRENGTHS = tuple(tenths / 10 for tenths in range(13))


def scored_images(
    cfg: CfgNode, model: SceneGraphRCNN, dataset: Annotations, description: str
) -> Iterator[tuple[dict, ScoredImage]]:
    """Yields this rank's share of the records that have relations, with the model's output.

    Only those scores are kept that `full_scores` cannot work out again. A model that names its
    objects from pixels is given the labels of a record without an image, if that is all it needs.
    Otherwise such a record is passed over.

    Args:
        description: the label of the progress bar.
    """
    records = pack(dataset.records)
    records = records.take(np.flatnonzero(records.table.num_relations))
    mapper = build_mapper(cfg, is_train=False)
    if not (cfg.DATASETS.IMAGES_OPTIONAL and tests_on_pixels(cfg)):
        yield from _run(cfg, model, records, mapper, description)
        return
    with_images, without_images = split_by_image(records)
    yield from _run(cfg, model, with_images, mapper, description)
    if not needs_pixels_with_labels(cfg):
        mapper = SceneGraphMapper(cfg, is_train=False, task=Task.PREDCLS, reads_pixels=False)
        yield from _run(cfg, model, without_images, mapper, description)


def _run(
    cfg: CfgNode, model: SceneGraphRCNN, records: PackedRecords, mapper: Mapper, description: str
) -> Iterator[tuple[Record, ScoredImage]]:
    loader = EvaluationLoader(records, mapper, cfg.DATALOADER.NUM_WORKERS)
    head, quiet = model.roi_heads.relation, not comm.is_main_process()
    effects = [name for name in head.scorings.ready if head.scorings[name].needs_branches]
    options = CallOptions(scoring="biased", other_scorings=effects)
    batches = progress(loader, description, unit="image", leave=False, disable=quiet)
    with inference_context(model):
        for (inputs,), record in zip(batches, loader.records, strict=True):
            with working_on(record["file_name"]), torch.no_grad():
                instances = model([inputs | {"options": options}])[0]["instances"].to("cpu")
            yield record, to_scored_image(record_arrays(record), inputs, instances)


def full_scores(scoring: Scoring, image: ScoredImage) -> torch.Tensor:
    """Returns an image's (P, K + 1) scores at strength 1. `scoring` must be on the CPU."""
    if scoring.name in image.predicate_scores:
        return torch.from_numpy(image.predicate_scores[scoring.name])
    biased = torch.from_numpy(image.predicate_scores["biased"])
    return scoring(PairPredictions.from_probabilities(biased))


def tempered(
    scoring: Scoring, image: ScoredImage, full: torch.Tensor, strength: float
) -> np.ndarray:
    """Returns an image's (P, K + 1) scores at `strength`, given those of `full_scores`."""
    biased = torch.from_numpy(image.predicate_scores["biased"])
    return scoring.temper(biased, full, strength).numpy()
