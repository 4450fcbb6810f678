"""The hooks that bring relations to any detectron2 trainer, and those of our own training loop."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from sgg_d2 import compat
from sgg_d2.checkpoint import METADATA_KEY, Checkpoint
from sgg_d2.config import config_from_text
from sgg_d2.data.catalog import concatenate, load_dataset
from sgg_d2.data.loading import derive_seed
from sgg_d2.debias import Methods, training_methods_of
from sgg_d2.engine.preparation import describe_run, start_relation_head
from sgg_d2.engine.solver import Plateau, scale_learning_rate
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.evaluation.report import summarize
from sgg_d2.modeling import RelationHeads, SceneGraphRCNN
from sgg_d2.modeling.meta_arch import freeze_detector
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.progress import progress
from sgg_d2.utils.ranks import unwrap

logger = logging.getLogger(__name__)


class DLFEHook(HookBase):
    """After each step, updates the label frequencies and all other debiasing state over all ranks.

    That state is buffers of the model, so it is in every checkpoint and the hook has none.

    Under detectron2's `DefaultTrainer` it also does what `SceneGraphTrainer` does for itself: it
    freezes the detector, starts a new relation head from the training data's statistics, and adds
    the names and the config to checkpoints.
    """

    def __init__(self, train_datasets: Sequence[str] = ()) -> None:
        """`train_datasets` stands in for DATASETS.TRAIN where the trainer has no `cfg`."""
        self._train_datasets = (
            [train_datasets] if isinstance(train_datasets, str) else train_datasets
        )

    def before_train(self) -> None:
        # Behind the checkpointer, each checkpoint would lack the last update.
        compat.run_first(self)
        model = unwrap(self.trainer.model)
        self._methods = [module for module in model.modules() if isinstance(module, Methods)]
        if not self._methods:
            raise InputError("DLFEHook needs a model with MODEL.ROI_HEADS.NAME RelationHeads")
        if isinstance(getattr(model, "roi_heads", None), RelationHeads):
            self._prepare(model)

    def after_step(self) -> None:
        for methods in self._methods:
            methods.update()

    def _prepare(self, model: SceneGraphRCNN) -> None:
        if not isinstance(model, SceneGraphRCNN):
            freeze_detector(model)
        cfg = getattr(self.trainer, "cfg", None)
        if not isinstance(cfg, CfgNode):
            if self._train_datasets:
                training = concatenate([load_dataset(name) for name in self._train_datasets])
                start_relation_head(model, training, config_from_text("{}"))
        elif METADATA_KEY not in self.trainer.checkpointer.checkpointables:
            for method in training_methods_of(cfg):
                if method.needs_our_trainer:
                    raise InputError(f"MODEL.DEBIAS.TRAINING {method.name} needs SceneGraphTrainer")
            training = concatenate([load_dataset(name) for name in cfg.DATASETS.TRAIN])
            _check_names(cfg, training.vocabulary)
            start_relation_head(model, training, cfg)
            self.trainer.checkpointer.add_checkpointable(METADATA_KEY, describe_run(cfg, training))


def _check_names(cfg: CfgNode, of_data: Vocabulary) -> None:
    """A stock trainer loads by shape, and so would put old weights behind other names."""
    start = Checkpoint.read(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS.endswith(".pth") else None
    if start is None or start.metadata is None:
        return
    stored = start.metadata.vocabulary
    if stored.classes != of_data.classes or (start.has_relation_head and stored != of_data):
        raise InputError(
            f"{start.source}: has other names, or another order of them, than DATASETS.TRAIN; "
            "register the data with its names, or train with SceneGraphTrainer"
        )


class StepSeeder(HookBase):
    """Makes pair sampling and dropout a function of seed, iteration and rank."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def before_step(self) -> None:
        seed = derive_seed(self._seed, self.trainer.iter, comm.get_rank(), 0)
        # Not torch.manual_seed, which records a stack trace for every idle kind of device.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


class ProgressBar(HookBase):
    def before_train(self) -> None:
        start, total = self.trainer.start_iter, self.trainer.max_iter
        self._bar = progress(None, "Training", initial=start, total=total, unit="step")

    def after_step(self) -> None:
        loss = self.trainer.storage.history("total_loss").median(20)
        self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update()

    def after_train(self) -> None:
        self._bar.close()


class CheckpointWriter(HookBase):
    """As detectron2's `PeriodicCheckpointer`, but it notices an early stop."""

    def __init__(self, period: int) -> None:
        self._period = period

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done >= self.trainer.max_iter or done % self._period == 0:
            self.trainer.save_checkpoint()


class Validation(HookBase):
    """Validates every `period` iterations and at the end. Only the first rank gets results."""

    def __init__(self, period: int, validate: Callable[[], dict[str, Results]]) -> None:
        self._period = period
        self._validate = validate

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done == self.trainer.max_iter or (self._period > 0 and done % self._period == 0):
            try:
                by_dataset = self._validate()
            except BaseException:
                self.trainer.save_checkpoint()  # The training so far is sound.
                raise
            if comm.is_main_process():
                self._record(by_dataset)
            self.react(next(iter(by_dataset.values())))

    def react(self, results: Results) -> None:
        """Sees the results on the first validation set."""

    def _record(self, by_dataset: dict[str, Results]) -> None:
        for name, results in by_dataset.items():
            logger.info("Validation after %d steps: %s", self.trainer.iter + 1, summarize(results))
            prefix = f"{name}/" if len(by_dataset) > 1 else ""
            for group, figures in results.items():
                for key, value in figures.items():
                    if "-" not in key.partition("@")[2]:  # Not each predicate's own.
                        self.trainer.storage.put_scalar(
                            f"{prefix}{group}/{key}", value, smoothing_hint=False
                        )


class PlateauValidation(Validation):
    """Lowers the learning rate when validation stalls, and in the end stops training."""

    def __init__(self, cfg: CfgNode, validate: Callable[[], dict[str, Results]]) -> None:
        super().__init__(cfg.TEST.EVAL_PERIOD, validate)
        settings = cfg.SOLVER.PLATEAU
        known = SceneGraphRecall(1, cfg.MODEL.RELATION_HEAD.TASK, None, [0]).compute()
        if settings.METRIC not in known:
            with located("SOLVER.PLATEAU.METRIC"):
                raise unknown_name("metric", settings.METRIC, known)
        self._scoring, self._metric = cfg.MODEL.RELATION_HEAD.SCORING, settings.METRIC
        self._gamma, self._max_decays = cfg.SOLVER.GAMMA, settings.MAX_DECAYS
        self._plateau = Plateau(settings.THRESHOLD, settings.PATIENCE)

    def before_train(self) -> None:
        if self._plateau.num_plateaus > self._max_decays:  # A resumed run that had ended.
            self.trainer.max_iter = self.trainer.start_iter

    def react(self, results: Results) -> None:
        # A scoring that is fitted after training has no figures yet.
        own = results.get(self._scoring) or results.get("biased", {})
        figure = comm.all_gather(own.get(self._metric, 0.0))[0]
        if not self._plateau.is_reached(figure):
            return
        if self._plateau.num_plateaus > self._max_decays:
            logger.info("%s has stalled again, so training ends.", self._metric)
            self.trainer.max_iter = self.trainer.iter + 1
        else:
            logger.info("%s has stalled, so the learning rate is lowered.", self._metric)
            scale_learning_rate(self.trainer.scheduler, self._gamma)

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self._plateau, key) for key in ("best", "num_stalls", "num_plateaus")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._plateau = replace(self._plateau, **state)
