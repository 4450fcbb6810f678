"""Hooks that let any detectron2 trainer train relations, and the hooks of `SceneGraphTrainer`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, PeriodicWriter, default_writers
from detectron2.utils import comm

from sgg_d2 import compat
from sgg_d2.checkpoint import METADATA_KEY, Checkpoint
from sgg_d2.config import config_from_text
from sgg_d2.data.catalog import concatenate, load_annotations
from sgg_d2.data.loading import derive_seed
from sgg_d2.debias import Methods, training_methods_of
from sgg_d2.debias.collections import NO_PAIR_SEEN
from sgg_d2.engine.detector_config import config_of
from sgg_d2.engine.preparation import describe_run, start_relation_head
from sgg_d2.engine.solver import Plateau, scale_learning_rate
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.evaluation.report import summarize
from sgg_d2.modeling import RelationHeads, SceneGraphRCNN
from sgg_d2.modeling.meta_arch import freeze_detector
from sgg_d2.modeling.predictors.pair_table import PairTableModule
from sgg_d2.modeling.relation.head import RelationHead
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.progress import progress
from sgg_d2.utils.ranks import rewrap, unwrap

logger = logging.getLogger(__name__)


class RelationSetupHook(HookBase):
    """Prepares a relation model for training under one of detectron2's own trainers.

    Before the first step it freezes the detector, starts a new relation head from the statistics
    of the training data, and adds the names and the config to checkpoints. `SceneGraphTrainer`
    does all that itself.

    Args:
        train_datasets: stands in for DATASETS.TRAIN where the trainer has no `cfg`, as under a
            LazyConfig.
    """

    def __init__(self, train_datasets: Sequence[str] = ()) -> None:
        self._train_datasets = (
            [train_datasets] if isinstance(train_datasets, str) else train_datasets
        )

    def before_train(self) -> None:
        super().before_train()
        model = unwrap(self.trainer.model)
        if not isinstance(getattr(model, "roi_heads", None), RelationHeads):
            return
        if not isinstance(model, SceneGraphRCNN):
            freeze_detector(model)
        cfg = getattr(self.trainer, "cfg", None)
        if not isinstance(cfg, CfgNode):
            if self._train_datasets:
                self._start_without_config(model)
        elif METADATA_KEY not in self.trainer.checkpointer.checkpointables:
            for method in training_methods_of(cfg):
                if method.needs_our_trainer:
                    raise InputError(f"MODEL.DEBIAS.TRAINING {method.name} needs SceneGraphTrainer")
            training = concatenate([load_annotations(name) for name in cfg.DATASETS.TRAIN])
            _check_names(cfg, training.vocabulary)
            start_relation_head(model, training, cfg, is_new_run=self.trainer.start_iter == 0)
            self.trainer.checkpointer.add_checkpointable(METADATA_KEY, describe_run(cfg, training))
        # detectron2's trainers wrap the model before a sparse table is filled or loaded.
        if any(isinstance(x, PairTableModule) and x.may_resize for x in model.modules()):
            rewrap(self.trainer.model)

    def _start_without_config(self, model: SceneGraphRCNN) -> None:
        training = concatenate([load_annotations(name) for name in self._train_datasets])
        # The head of a LazyConfig has the config that `build_relation_head` gave it.
        head_config = getattr(model.roi_heads.relation, "cfg", None)
        start_relation_head(
            model,
            training,
            head_config or config_from_text("{}"),
            is_new_run=self.trainer.start_iter == 0,
        )
        if head_config and (checkpointers := compat.checkpointers_of(self.trainer)):
            if cfg := config_of(model, head_config):
                for checkpointer in checkpointers:
                    checkpointer.checkpointables[METADATA_KEY] = describe_run(cfg, training)
            else:
                logger.warning(
                    "No YAML config was found that builds this detector, so checkpoints hold none. "
                    "Load them with DetectionCheckpointer, not from_checkpoint."
                )


class DebiasingUpdateHook(HookBase):
    """Updates label frequencies and all other debiasing state after each step, over all ranks.

    That state consists of buffers of the model, so every checkpoint has it and the hook has none.
    """

    def before_train(self) -> None:
        # Behind the checkpointer, each checkpoint would lack the last update.
        compat.run_first(self)
        model = unwrap(self.trainer.model)
        self._methods = [module for module in model.modules() if isinstance(module, Methods)]
        if not self._methods:
            name = type(self).__name__
            raise InputError(f"{name} needs a model with MODEL.ROI_HEADS.NAME RelationHeads")

    def after_step(self) -> None:
        for methods in self._methods:
            methods.update()


class DLFEHook(RelationSetupHook, DebiasingUpdateHook):
    """Does the work of both `RelationSetupHook` and `DebiasingUpdateHook`.

    It is the only hook that detectron2's `DefaultTrainer` needs to train a relation head.
    """


def _check_names(cfg: CfgNode, of_data: Vocabulary) -> None:
    """Refuses MODEL.WEIGHTS that have other names, which a stock trainer would load by shape."""
    start = Checkpoint.read(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS.endswith(".pth") else None
    if start is None or start.metadata is None:
        return
    stored = start.metadata.vocabulary
    if stored.classes != of_data.classes or (start.has_relation_head and stored != of_data):
        raise InputError(
            f"{start.source}: has other names, or another order of them, than DATASETS.TRAIN; "
            "register the data with its names, or train with SceneGraphTrainer"
        )


class EmptyRunWarning(HookBase):
    """Says at the end of a run that no rank ever saw an annotated pair or, for a detector, a box.

    Its state is in the trainer's checkpoints, so a resumed run counts as one.
    """

    def __init__(self) -> None:
        self._has_seen_example: bool | None = None  # Unknown, unless a checkpoint tells.
        self._has_seen_box = False

    def before_train(self) -> None:
        model = unwrap(self.trainer.model)
        self._head = next((x for x in model.modules() if isinstance(x, RelationHead)), None)
        self._watching = model.register_forward_pre_hook(self._look_for_boxes)
        if self._has_seen_example is None:  # A checkpoint without this state is given credit.
            self._has_seen_example = self.trainer.start_iter > 0

    def after_step(self) -> None:
        if not self._has_seen_example:
            here = self._head.has_seen_pair if self._head else self._has_seen_box
            self._has_seen_example = any(comm.all_gather(here))

    def after_train(self) -> None:
        self._watching.remove()
        is_finished = 0 < self.trainer.max_iter <= self.trainer.iter
        if not is_finished or not comm.is_main_process():
            return
        if self._head and (self._head.scorings.saw_no_pair or not self._has_seen_example):
            logger.warning("This run learnt nothing: %s.", NO_PAIR_SEEN)
        elif not self._has_seen_example:
            logger.warning(
                "This run learnt nothing: no annotated box was ever seen. `sgg-d2 data check` "
                "shows which boxes of DATASETS.TRAIN are left out."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"has_seen_example": self._has_seen_example}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._has_seen_example = state["has_seen_example"]

    def _look_for_boxes(self, model: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        if model.training:
            self._has_seen_box |= any(len(image.get("instances", ())) for image in arguments[0])


class StepSeeder(HookBase):
    """Makes pair sampling and dropout a function of seed, iteration and rank."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def before_step(self) -> None:
        seed = derive_seed(self._seed, self.trainer.iter, comm.get_rank(), 0)
        # Not torch.manual_seed, which records a stack trace for every idle kind of device.
        torch.default_generator.manual_seed(seed)
        device = next(unwrap(self.trainer.model).parameters(), torch.empty(0)).device
        if device.type == "cuda":  # It need not be the current one.
            torch.cuda.default_generators[device.index].manual_seed(seed)


class ProgressBar(HookBase):
    """Shows the steps taken and the median of the last 20 losses."""

    def before_train(self) -> None:
        start, total = self.trainer.start_iter, self.trainer.max_iter
        self._bar = progress(None, "Training", initial=start, total=total, unit="step")

    def after_step(self) -> None:
        loss = self.trainer.storage.history("total_loss").median(20)
        self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update()

    def after_train(self) -> None:
        self._bar.close()


class MetricWriter(PeriodicWriter):
    """Runs detectron2's default writers, but opens their files only when training starts."""

    def __init__(self, folder: str) -> None:
        super().__init__([])
        self._folder = folder

    def before_train(self) -> None:
        super().__init__(default_writers(self._folder, self.trainer.max_iter))


class CheckpointWriter(HookBase):
    """Saves every `period` steps and after the last one, even if training has been cut short."""

    def __init__(self, period: int) -> None:
        self._period = period

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done >= self.trainer.max_iter or done % self._period == 0:
            self.trainer.save_checkpoint()


class Validation(HookBase):
    """Validates periodically and after the last step, and records the figures.

    Args:
        period: the number of steps between validations. With 0 there is only the last one.
        validate: returns the results on each data set, which are empty on all ranks but the first.
    """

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
        """Lets a subclass act on the results on the first validation set. All ranks call it."""

    def summarize(self, results: Results) -> str:
        """Returns the line that is logged for the results on one data set."""
        return summarize(results)

    def _record(self, by_dataset: dict[str, Results]) -> None:
        for name, results in by_dataset.items():
            summary = self.summarize(results)
            logger.info("Validation after %d steps: %s", self.trainer.iter + 1, summary)
            prefix = f"{name}/" if len(by_dataset) > 1 else ""
            for group, figures in results.items():
                for key, value in figures.items():
                    if "-" not in key.partition("@")[2]:  # Not those of single predicates.
                        self.trainer.storage.put_scalar(
                            f"{prefix}{group}/{key}", value, smoothing_hint=False
                        )


class PlateauValidation(Validation):
    """Lowers the learning rate when validation stalls, and ends training after too many stalls.

    It reads the keys of SOLVER.PLATEAU.
    """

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
        figures = results.get(self._scoring) or results.get("biased", {})
        figure = comm.all_gather(figures.get(self._metric, 0.0))[0]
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
