"""Trains any topic model: a captioner, its importance head, SCAN or `TopRelationsCaptioner`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.modeling import build_model
from detectron2.solver import LRMultiplier
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from fvcore.common.param_scheduler import ParamScheduler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sgg_d2.checkpoint import METADATA_KEY, Checkpoint, Metadata, save_checkpoint
from sgg_d2.config.parts import has_heads
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import joint_vocabulary
from sgg_d2.data.datasets import Datasets
from sgg_d2.data.loading import TrainLoader
from sgg_d2.data.word_vectors import read_word_vectors
from sgg_d2.engine import DLFEHook, SceneGraphTrainer, preparation
from sgg_d2.engine.hooks import EmptyRunWarning, Validation
from sgg_d2.errors import InputError
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.topic.checkpoints import (
    adopt_stored_settings,
    load_resumed,
    load_topic_start,
    stored_settings,
)
from sgg_d2.topic.engine import datasets as data
from sgg_d2.topic.engine.datasets import TopicMapper
from sgg_d2.topic.engine.testing import TopicTester
from sgg_d2.topic.modeling import TOPIC_HEAD_REGISTRY, TopRelationsCaptioner
from sgg_d2.topic.modeling.validation import validate_topic_config
from sgg_d2.topic.retrieval import GROUP_PREFIX
from sgg_d2.utils.ranks import unwrap


@dataclass
class NoamSchedule(ParamScheduler):
    """The Transformer's schedule: a linear warm-up, then the inverse square root of the step.

    Attributes:
        width: the model's width, whose inverse square root scales the whole schedule.
        warmup_steps, num_steps: the lengths of the warm-up and of the run.
    """

    width: int
    warmup_steps: int
    num_steps: int

    def __call__(self, where: float) -> float:
        step = round(where * self.num_steps) + 1
        return self.width**-0.5 * min(step**-0.5, step * max(self.warmup_steps, 1) ** -1.5)


BEST_FILE = "model_best.pth"


class BestModelValidation(Validation):
    """Validates, and writes model_best.pth without the optimiser whenever one figure peaks.

    Args:
        period, validate: see `Validation`.
        group, figure: where that figure is in the results.
    """

    def __init__(
        self, period: int, validate: Callable[[], dict[str, Results]], group: str, figure: str
    ) -> None:
        super().__init__(period, validate)
        self._group, self._figure = group, figure
        self._best = -math.inf

    def react(self, results: Results) -> None:
        if comm.is_main_process() and self._value(results) > self._best:
            self._best, trainer = self._value(results), self.trainer
            parts = {"model": unwrap(trainer.model), METADATA_KEY: trainer.metadata}
            contents = {key: part.state_dict() for key, part in parts.items()}
            path = Path(trainer.cfg.OUTPUT_DIR, BEST_FILE)
            save_checkpoint(path, contents | {"iteration": trainer.iter})

    def summarize(self, results: Results) -> str:
        return f"{self._figure} {self._value(results):.1f}"

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = state["best"]

    def _value(self, results: Results) -> float:
        return float(results.get(self._group, {}).get(self._figure, math.nan))

    def _record(self, by_dataset: dict[str, Results]) -> None:
        super()._record({name: _known(results) for name, results in by_dataset.items()})


def _known(results: Results) -> Results:
    """Drops the figures that validation does not compute, which are NaN."""
    return {
        group: {name: value for name, value in figures.items() if not math.isnan(value)}
        for group, figures in results.items()
    }


class TopicTrainer(SceneGraphTrainer):
    """A `SceneGraphTrainer` for topic models: `train()` trains, and `test()` then evaluates.

    Attributes:
        make_mapper: builds the mappers for training and testing, from `TopicMapper`'s arguments.
    """

    make_mapper: Callable[..., TopicMapper] = TopicMapper

    def __init__(self, cfg: CfgNode, resume: bool = False) -> None:
        validate_topic_config(cfg)
        if not has_heads(cfg, "TopicROIHeads"):
            raise InputError(
                "a config with TOPIC keys needs MODEL.ROI_HEADS.NAME TopicROIHeads; start from "
                "one of configs/topic/"
            )
        if cfg.SOLVER.PLATEAU.ENABLED:
            raise InputError("SOLVER.PLATEAU is not for topic models, which keep model_best.pth")
        super().__init__(cfg, resume)

    def read_datasets(self, cfg: CfgNode) -> Datasets:
        """Reads all data sets that the config names, each still under its own names."""
        return data.load_groups(cfg)

    def load_datasets(self, cfg: CfgNode, start: Checkpoint | None) -> Datasets:
        """Returns the data sets under the starting checkpoint's classes, or else their own."""
        self._stored = stored_settings(start, cfg)
        if self._stored is None and cfg.TOPIC.IMPORTANCE.SUPERVISION != "none":
            raise InputError("an importance head needs a trained captioner as MODEL.WEIGHTS")
        datasets = self.read_datasets(cfg)
        names = joint_vocabulary(datasets.values())
        if self._stored and start and start.metadata:
            names = start.metadata.vocabulary
        elif start:
            names = preparation.choose_vocabulary(cfg, names, start.without_relation_head())
        return data.with_classes(datasets, names.classes)

    def complete_config(
        self, cfg: CfgNode, training: Annotations, start: Checkpoint | None
    ) -> CfgNode:
        """Also fills in TOPIC.WORDS, from the starting checkpoint or else from the data."""
        cfg = super().complete_config(cfg, training, start)
        trains_captioner = cfg.TOPIC.IMPORTANCE.SUPERVISION == "none"
        if self._stored:
            adopt_stored_settings(cfg, self._stored, trains_captioner)
        if not cfg.TOPIC.WORDS:
            cfg.TOPIC.WORDS = data.build_words(training, cfg.TOPIC.MIN_WORD_COUNT)
        elif trains_captioner:
            data.warn_of_new_words(training, cfg.TOPIC.WORDS, cfg.TOPIC.MIN_WORD_COUNT)
        return cfg

    def describe_run(self, training: Annotations) -> Metadata:
        return Metadata(self.cfg.dump(), training.vocabulary)

    def build_train_loader(self, training: Annotations) -> TrainLoader:
        """Returns an endless loader of the images that have what the head learns from."""
        cfg = self.cfg
        needs = TOPIC_HEAD_REGISTRY.get(cfg.TOPIC.HEAD).needs(cfg)
        graphs = data.top_relations_for(cfg, [training])
        records = data.trainable_records(training, needs)
        mapper = self.make_mapper(cfg, True, training.vocabulary.classes, graphs)
        return self.loader_for(records, mapper)

    def build_tester(self, datasets: Datasets, training: Annotations) -> TopicTester:
        is_validation = set(datasets) != set(self.cfg.DATASETS.TEST)
        return TopicTester(self.cfg, datasets, is_validation, self.make_mapper)

    def build_model(self, training: Annotations, start: Checkpoint | None, is_resumed: bool) -> Any:
        """Builds the model, and loads its starting weights and any pretrained word vectors."""
        seed_all_rng(self.cfg.SEED)
        model = build_model(self.cfg)
        if start is not None and is_resumed:
            load_resumed(self.cfg, model, start, self._stored)
        else:
            load_topic_start(self.cfg, model, start, self._stored, training.vocabulary)
        keys, head = self.cfg.MODEL.RELATION_HEAD, model.head
        if keys.WORD_VECTORS and isinstance(head, TopRelationsCaptioner) and not self._stored:
            words = head.words.words
            head.start_from(read_word_vectors(keys.WORD_VECTORS, words, keys.EMBEDDING_DIM))
        return model

    def build_optimizer(self) -> Optimizer:
        """Returns the config's optimiser, with TOPIC.ADAM_BETAS and ADAM_EPS if it is Adam."""
        optimizer = super().build_optimizer()
        for group in optimizer.param_groups:
            if "betas" in group:
                group.update(betas=tuple(self.cfg.TOPIC.ADAM_BETAS), eps=self.cfg.TOPIC.ADAM_EPS)
        return optimizer

    def build_scheduler(self) -> LRScheduler:
        """Returns the `NoamSchedule` if TOPIC.NOAM_WIDTH is set, and otherwise the usual one."""
        width, solver = self.cfg.TOPIC.NOAM_WIDTH, self.cfg.SOLVER
        if not width:
            return super().build_scheduler()
        schedule = NoamSchedule(width, solver.WARMUP_ITERS, solver.MAX_ITER)
        return LRMultiplier(self.optimizer, schedule, solver.MAX_ITER)

    def build_hooks(self) -> list[HookBase]:
        """Returns the usual hooks without debiasing, and with `BestModelValidation`."""
        best = BestModelValidation(self.cfg.TEST.EVAL_PERIOD, self.validate, *_goal(self.cfg.TOPIC))
        # `trainable_records` has already refused data with nothing to learn from.
        unused = DLFEHook, EmptyRunWarning
        hooks = (hook for hook in super().build_hooks() if not isinstance(hook, unused))
        return [best if isinstance(hook, Validation) else hook for hook in hooks]


def _goal(topic: CfgNode) -> tuple[str, str]:
    """Returns the group and the name of the validation figure that chooses the best model."""
    if topic.HEAD == "SCAN":
        return f"{GROUP_PREFIX}captions", "R@10"
    if topic.IMAGE_WEIGHT and topic.IMPORTANCE.SUPERVISION == "none":
        return "captions", "CIDEr-D"
    return "important_relations", f"important-R-ns@{topic.TEST.CUTOFFS[0]}"
