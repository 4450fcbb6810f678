"""Evaluates a model on data sets."""

import logging
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.modeling import build_model
from detectron2.utils import comm
from torch import nn

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import check_detector_settings, refuse_changes, restore_model
from sgg_d2.config import predicts_relations
from sgg_d2.config.parts import has_relation_predictor
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import joint_vocabulary
from sgg_d2.data.counting import count_related_images
from sgg_d2.data.datasets import (
    Datasets,
    check_box_limit,
    load_for_model,
    sized_for,
    translate_all,
    warn_if_trained_on,
)
from sgg_d2.data.loading import EvaluationLoader, Mapper
from sgg_d2.data.mapper import build_mapper
from sgg_d2.engine.preparation import adopt_table_sizes, load_renamed, takes_vocabulary
from sgg_d2.engine.run_folder import held_for_results
from sgg_d2.engine.settings import checked_for_testing
from sgg_d2.errors import InputError, working_on
from sgg_d2.evaluation.evaluator import DetectionEvaluator, Results, SceneGraphEvaluator
from sgg_d2.structures import Vocabulary
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils.files import write_json
from sgg_d2.utils.progress import progress
from sgg_d2.utils.ranks import share_first_ranks_buffers

logger = logging.getLogger(__name__)


class Tester:
    """Holds a loader and an evaluator for each data set, to be run as often as needed.

    Args:
        triplet_counts: those of the training data, for zero-shot recall and frequency groups.
        training: the training data, for TEST.COUNTING_BASELINE.
    """

    def __init__(
        self,
        cfg: CfgNode,
        datasets: Datasets,
        triplet_counts: TripletCounts | None,
        training: Annotations | None = None,
    ) -> None:
        self.cfg, self.triplet_counts, self.training = cfg, triplet_counts, training
        for name, dataset in datasets.items():
            if has_relation_predictor(cfg) and not count_related_images(dataset.records):
                logger.warning("%s: has no relations, so no recall can be measured on it.", name)
        mapper, on_gpu = self.build_mapper(), cfg.MODEL.DEVICE.startswith("cuda")
        self._loaders = {
            name: EvaluationLoader(dataset.records, mapper, cfg.DATALOADER.NUM_WORKERS, on_gpu)
            for name, dataset in datasets.items()
        }
        self._evaluators = {name: self.build_evaluator(data) for name, data in datasets.items()}

    def build_mapper(self) -> Mapper:
        """Returns what turns a record into the model's input."""
        return build_mapper(self.cfg, is_train=False)

    def build_evaluator(self, dataset: Annotations) -> DatasetEvaluator:
        """Returns the evaluator of scene graphs or, for a plain detector, of boxes."""
        if not predicts_relations(self.cfg):
            return DetectionEvaluator(dataset)
        return SceneGraphEvaluator(
            self.cfg, dataset, training=self.training, triplet_counts=self.triplet_counts
        )

    def run(self, model: nn.Module) -> dict[str, Results]:
        """Returns the results on each data set. They are empty on all ranks but the first."""
        share_first_ranks_buffers(model)
        quiet = not comm.is_main_process()
        results = {}
        for name, loader in self._loaders.items():
            batches = progress(loader, "Evaluating", unit="image", leave=False, disable=quiet)
            with working_on(name, "use fewer boxes, lower INPUT.MAX_SIZE_TEST"):
                results[name] = inference_on_dataset(model, batches, self._evaluators[name])
        return results

    def report(self, model: nn.Module) -> dict[str, Results]:
        """Does `run`, and writes the results to OUTPUT_DIR/inference/results.json."""
        folder = Path(self.cfg.OUTPUT_DIR, "inference")
        with held_for_results(folder, self.cfg):
            results = self.run(model)
            write_results(folder, results)
        return results


def evaluate_checkpoint(cfg: CfgNode) -> dict[str, Results]:
    """Evaluates MODEL.WEIGHTS on DATASETS.TEST, and writes OUTPUT_DIR/inference/results.json."""
    cfg = checked_for_testing(cfg)
    if not cfg.MODEL.WEIGHTS or not cfg.DATASETS.TEST:
        raise InputError("evaluation needs MODEL.WEIGHTS and DATASETS.TEST")
    checkpoint = Checkpoint.read(cfg.MODEL.WEIGHTS)
    if predicts_relations(cfg) and not checkpoint.has_relation_head:
        raise InputError(
            f"{checkpoint.source}: has no relation head; set MODEL.WEIGHTS to a trained model"
        )
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, ["MODEL.RELATION_HEAD.MULTI_LABEL"])
    metadata = checkpoint.metadata
    # A model that was trained on no data of its own is tested under the data's names.
    is_renamed = takes_vocabulary(cfg) and not (metadata and metadata.triplet_counts)
    names = metadata.vocabulary if metadata and not is_renamed else None
    # Weights that know their names are tried first, so that a misfit shows before any data loads.
    restored = names and _restored(cfg, checkpoint, names, is_renamed)
    datasets = load_for_model(cfg, cfg.DATASETS.TEST)
    if predicts_relations(cfg):
        check_box_limit(datasets)
    warn_if_trained_on(cfg.DATASETS.TRAIN, datasets)
    of_data = joint_vocabulary(datasets.values())
    datasets = translate_all(datasets, names or of_data, only_tested=datasets)
    cfg, model = restored or _restored(cfg, checkpoint, of_data, is_renamed)
    return Tester(cfg, datasets, metadata.triplet_counts if metadata else None).report(model)


def _restored(
    cfg: CfgNode, checkpoint: Checkpoint, vocabulary: Vocabulary, is_renamed: bool
) -> tuple[CfgNode, nn.Module]:
    """Returns the config at the sizes of these names, and its model with the stored weights."""
    cfg = sized_for(cfg, vocabulary)
    adopt_table_sizes(cfg, checkpoint)
    if is_renamed:
        cfg.MODEL.RELATION_HEAD.SCORING = "biased"
        model = build_model(cfg)
        load_renamed(model, checkpoint, vocabulary)
    else:
        model = restore_model(cfg, checkpoint)
    if predicts_relations(cfg):
        with checkpoint.explaining_errors():
            model.roi_heads.relation.check_scoring()
    return cfg, model


def write_results(folder: Path, by_dataset: dict[str, Results]) -> None:
    """Writes results.json. As in detectron2, a single data set is not nested under its name."""
    if by_dataset and comm.is_main_process():
        content = by_dataset if len(by_dataset) > 1 else next(iter(by_dataset.values()))
        write_json(folder / "results.json", content)
