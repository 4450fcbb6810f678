"""Trains a detector, or a relation head on a frozen one, as the config says."""

import logging
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase, IterationTimer, TrainerBase
from detectron2.engine import LRScheduler as SchedulerHook
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sgg_d2 import compat
from sgg_d2.calibration.fitting import FinalCalibration
from sgg_d2.checkpoint import METADATA_KEY, AtomicCheckpointer, Checkpoint, Metadata
from sgg_d2.checkpoint.models import stored_value
from sgg_d2.config import predicts_relations
from sgg_d2.config.parts import trains_on_pixels
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import concatenate, joint_vocabulary
from sgg_d2.data.datasets import (
    Datasets,
    check_box_limit,
    hold_out,
    load_for_model,
    records_with,
    sized_for,
    split_by_image,
    translate_all,
)
from sgg_d2.data.loading import Mapper, TrainLoader
from sgg_d2.data.mapper import build_mapper
from sgg_d2.data.overlap import warn_of_overlap
from sgg_d2.debias import STL, Scorings
from sgg_d2.engine import hooks, preparation, run_folder
from sgg_d2.engine.caching import detector_cache
from sgg_d2.engine.classifier_fitting import fit_box_classifier
from sgg_d2.engine.settings import check_training_loop, checked_for_training
from sgg_d2.engine.solver import build_optimizer, build_scheduler, scale_learning_rate
from sgg_d2.engine.stepping import Stepper
from sgg_d2.engine.teaching import attach_teacher, train_teacher
from sgg_d2.engine.testing import Tester, write_results
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.meta_arch import freeze_detector
from sgg_d2.precision import training_precision
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ranks import unwrap, wrap_for_ranks
from sgg_d2.utils.signals import StopRequest, interruption

logger = logging.getLogger(__name__)


def suit_predictor(cfg: CfgNode) -> None:
    """Turns off, in place, the settings that the config's predictor cannot be trained with."""
    head = cfg.MODEL.RELATION_HEAD
    if head.PREDICTOR == "FREQ":  # It only counts, and takes no step that DLFE could measure.
        head.LAYOUT_PRIOR.ENABLED = False
        head.SCORING = "biased" if head.SCORING == "dlfe" else head.SCORING


class SceneGraphTrainer(TrainerBase):
    """Trains a detector, or a relation head on a frozen detector, and tests the result.

    It is not a `DefaultTrainer`, which in detectron2 0.6 cannot stop early, run in several CPU
    processes, or resume with its optimiser. Constructing it checks the settings, data and weights,
    and changes no file. To train another kind of model, override the methods from `load_datasets`
    to `build_model`.

    Example:
        trainer = SceneGraphTrainer(cfg)
        trainer.train()
        trainer.test()

    Args:
        resume: continue from the last checkpoint in OUTPUT_DIR, if there is one.

    Attributes:
        cfg: a frozen copy of the config, with the seed and the sizes that follow from the data.
        model: the model, wrapped in `DistributedDataParallel` if there are several ranks.
        metadata: the config, names and triplet counts that every checkpoint gets.
        other_inputs: files that training must not replace, beside those that the config names.
    """

    def __init__(self, cfg: CfgNode, resume: bool = False) -> None:
        super().__init__()
        compat.silence_file_telemetry()
        cfg = checked_for_training(cfg, resume, trainer=self)
        check_training_loop(cfg)
        last = run_folder.last_checkpoint(cfg.OUTPUT_DIR) if resume else None
        start = last or (Checkpoint.read(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None)
        if last:
            run_folder.check_resumable(cfg, last)

        names = cfg.DATASETS
        self._resumed_names = last.metadata.vocabulary if last and last.metadata else None
        datasets = self.load_datasets(cfg, start)
        training = concatenate([datasets[name] for name in names.TRAIN])
        if last:
            run_folder.check_same_names(last, training.vocabulary)
        elif comm.is_main_process():
            warn_of_overlap([training], {x: datasets[x] for x in (*names.VAL, *names.TEST)})
        training, held_out = hold_out(cfg, training)

        self.cfg = cfg = self.complete_config(cfg, training, start)
        if cfg.SEED < 0 and last:
            cfg.SEED = stored_value(last, "SEED") if last.metadata else -1
        if cfg.SEED < 0:
            cfg.SEED = int(comm.shared_random_seed())
        cfg.freeze()
        self.metadata = self.describe_run(training)
        self.data_loader = self.build_train_loader(training)
        self._validator, self._tester = (
            self.build_tester({name: datasets[name] for name in group}, training)
            for group in (names.VAL or (names.TEST if cfg.TEST.EVAL_PERIOD > 0 else ()), names.TEST)
        )

        model = self.build_model(training, start, is_resumed=bool(last))
        has_scorings = any(isinstance(module, Scorings) for module in model.modules())
        self._calibration = (
            FinalCalibration(cfg, model, datasets, training, held_out) if has_scorings else None
        )
        is_trainable = any(parameter.requires_grad for parameter in model.parameters())
        self.model = wrap_for_ranks(model) if is_trainable else model
        self.optimizer = self.build_optimizer()
        self.scheduler = self.build_scheduler()
        self._stepper = Stepper(
            self.model,
            self.data_loader,
            self.optimizer,
            precision=training_precision(cfg),
            num_passes=cfg.SOLVER.ACCUMULATION_STEPS,
        )
        self.checkpointer = AtomicCheckpointer(
            self.model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self), **{METADATA_KEY: self.metadata}
        )
        self.start_iter: int = 0
        self.max_iter = cfg.SOLVER.MAX_ITER if is_trainable else 0
        self._stop, self._is_validation_due = StopRequest(), False
        self._training, self._may_resume = training, resume
        self._owns_folder = last is not None  # Until then it may hold an earlier run.
        self.other_inputs: list[PathLike] = []
        if cfg.MODEL.DEBIAS.STL.TEACHER:  # A given teacher is checked with the other weights.
            self._attach_teacher()
        self._built_hooks = self.build_hooks()
        self.register_hooks(self._built_hooks)
        if last:
            self._resume(last)

    def build_hooks(self) -> list[HookBase]:
        """Returns the hooks in their order. A hook should open no file until `before_train`."""
        cfg = self.cfg
        result = [hooks.StepSeeder(cfg.SEED), IterationTimer(), SchedulerHook()]
        if predicts_relations(cfg):
            result.append(hooks.DLFEHook())
        result.append(hooks.EmptyRunWarning())
        # Validation may change the learning rate and the end, so checkpoints come after it.
        if cfg.SOLVER.PLATEAU.ENABLED:
            result.append(hooks.PlateauValidation(cfg, self.validate))
        elif cfg.DATASETS.VAL or (cfg.DATASETS.TEST and cfg.TEST.EVAL_PERIOD > 0):
            result.append(hooks.Validation(cfg.TEST.EVAL_PERIOD, self.validate))
        if comm.is_main_process():
            result.append(hooks.CheckpointWriter(cfg.SOLVER.CHECKPOINT_PERIOD))
            result += [hooks.ProgressBar(), hooks.MetricWriter(cfg.OUTPUT_DIR)]
        return result

    def train(self) -> None:
        """Trains up to SOLVER.MAX_ITER, and then fits the scorings that need a trained model.

        Unless it resumes, it moves an earlier run in OUTPUT_DIR aside. On Ctrl-C or SIGTERM it
        finishes the step, saves, and raises `KeyboardInterrupt`.
        """
        cfg, is_main = self.cfg, comm.is_main_process()
        inputs = [*self.other_inputs, *run_folder.files_named_by(cfg)]
        holding = run_folder.held_for_training(cfg.OUTPUT_DIR, inputs) if is_main else nullcontext()
        with holding as folder:
            if not cfg.MODEL.DEBIAS.STL.TEACHER:
                self._attach_teacher()
            if folder and self._owns_folder:
                run_folder.go_on(folder, self.metadata.config, self.start_iter)
            elif folder:
                run_folder.start_anew(folder, self.metadata.config)
            self._owns_folder = True
            self.iter = self.data_loader.start_iteration = self.start_iter
            with EventStorage(self.iter) as self.storage, detector_cache(cfg, unwrap(self.model)):
                fit_box_classifier(unwrap(self.model), self._training, cfg)
                self.before_train()
                try:
                    with self._stop.deferred(), closing(self._stepper):
                        self._take_steps()
                finally:
                    self.after_train()
                self._calibrate()

    def run_step(self) -> None:
        """Takes one optimiser step."""
        self._stepper.step()

    def save_checkpoint(self) -> None:
        """Saves the run as model_final.pth after its last step, and otherwise under its step."""
        name = "model_final" if self.iter + 1 >= self.max_iter else f"model_{self.iter:07d}"
        self.checkpointer.save(name, iteration=self.iter)

    def validate(self) -> dict[str, Results]:
        """Returns the results on each validation set. Ctrl-C or SIGTERM ends it at once."""
        self._is_validation_due = True  # If it is interrupted, the resumed run repeats it.
        with self._stop.at_once():
            results = self._validator.run(unwrap(self.model))
        self._is_validation_due = False
        return results

    def test(self) -> dict[str, Results]:
        """Returns the results on each of DATASETS.TEST, and writes them to results.json.

        That file goes into OUTPUT_DIR/inference as long as OUTPUT_DIR holds an earlier run.
        """
        if not self.cfg.DATASETS.TEST:
            return {}
        folder = Path(self.cfg.OUTPUT_DIR)
        if not self._owns_folder and run_folder.holds_a_run(folder):
            folder /= "inference"
        with run_folder.held_for_results(folder, self.cfg):
            results = self._tester.run(unwrap(self.model))
            write_results(folder, results)
        return results

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "_trainer": self._stepper.state_dict(),
            "is_validation_due": self._is_validation_due,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._stepper.load_state_dict(state["_trainer"])
        self._is_validation_due = state.get("is_validation_due", False)

    def load_datasets(self, cfg: CfgNode, start: Checkpoint | None) -> Datasets:
        """Loads every data set that the config names, translated to one vocabulary.

        Args:
            start: the checkpoint that is resumed, or else MODEL.WEIGHTS, or None without either.
        """
        learnt_from = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.VAL]
        datasets = load_for_model(cfg, [*cfg.DATASETS.VAL, *cfg.DATASETS.TEST], cfg.DATASETS.TRAIN)
        if predicts_relations(cfg):
            check_box_limit(datasets)
        of_data = joint_vocabulary(datasets.values())
        vocabulary = preparation.choose_vocabulary(cfg, of_data, start)
        if self._resumed_names and self._resumed_names.union(of_data) == self._resumed_names:
            vocabulary = self._resumed_names
        return translate_all(datasets, vocabulary, [x for x in datasets if x not in learnt_from])

    def complete_config(
        self, cfg: CfgNode, training: Annotations, start: Checkpoint | None
    ) -> CfgNode:
        """Returns an unfrozen copy of the config, with the settings that follow from the data."""
        cfg = sized_for(cfg, training.vocabulary)
        preparation.adopt_table_sizes(cfg, start)
        suit_predictor(cfg)
        return cfg

    def describe_run(self, training: Annotations) -> Metadata:
        """Returns what checkpoints store beside the weights and the state of training."""
        return preparation.describe_run(self.cfg, training)

    def build_tester(self, datasets: Datasets, training: Annotations) -> Tester:
        """Returns what evaluates the model on the validation sets, or on the test sets."""
        return Tester(self.cfg, datasets, self.metadata.triplet_counts, training)

    def build_optimizer(self) -> Optimizer:
        """Returns the optimiser of `self.model`."""
        return build_optimizer(self.cfg, self.model)

    def build_scheduler(self) -> LRScheduler:
        """Returns the learning rate schedule of `self.optimizer`."""
        return build_scheduler(self.cfg, self.optimizer)

    def build_train_loader(self, training: Annotations) -> TrainLoader:
        """Returns an endless loader of the images that have something to learn from."""
        cfg = self.cfg
        if cfg.DATASETS.IMAGES_OPTIONAL and trains_on_pixels(cfg):  # The rest went into priors.
            training = Annotations(split_by_image(training.records)[0], training.vocabulary)
        records = training.records
        if predicts_relations(cfg):
            records = records_with("relations", training)
        elif cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            records = records_with("annotations", training)
        mapper = build_mapper(cfg, is_train=True, vocabulary=training.vocabulary)
        weights = preparation.weigh_images(cfg, Annotations(records, training.vocabulary))
        return self.loader_for(records, mapper, weights)

    def loader_for(
        self, records: Sequence[Any], mapper: Mapper, weights: Any = None
    ) -> TrainLoader:
        """Returns a `TrainLoader` with the config's batch size, seed and workers."""
        cfg = self.cfg
        return TrainLoader(
            records,
            mapper,
            total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
            seed=cfg.SEED,
            group_by_orientation=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
            weights=weights,
            pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
        )

    def build_model(self, training: Annotations, start: Checkpoint | None, is_resumed: bool) -> Any:
        """Builds the model, loads its weights, and starts a new relation head from the data.

        Args:
            start: as in `load_datasets`.
            is_resumed: whether `start` is a checkpoint of this run, which has to fit exactly.
        """
        seed_all_rng(self.cfg.SEED)
        model = build_model(self.cfg)
        if start is not None and is_resumed:
            start.load_into(model)
        else:
            preparation.load_start(self.cfg, model, start, training.vocabulary)
        if predicts_relations(self.cfg):
            if not isinstance(model, SceneGraphRCNN):
                freeze_detector(model)
            preparation.start_relation_head(
                model, training, self.cfg, is_new_run=not is_resumed, reads_images=False
            )
        return model

    def _attach_teacher(self) -> None:
        """Gives an STL student its teacher, which is trained first unless the config names one."""
        if self._calibration and STL.name in self.cfg.MODEL.DEBIAS.TRAINING:
            teacher = train_teacher(self.cfg, type(self), self._may_resume)
            estimate = attach_teacher(self.cfg, unwrap(self.model), teacher, self._training)
            self._calibration.inherit(estimate)

    def _take_steps(self) -> None:
        if self._is_validation_due:
            with self._at_last_step():
                for hook in self._built_hooks:
                    if isinstance(hook, hooks.Validation):
                        hook.after_step()
                self.save_checkpoint()
        while self.iter < self.max_iter:
            self.before_step()
            self.run_step()
            self.after_step()
            if number := max(comm.all_gather(self._stop.number)):
                self.save_checkpoint()
                comm.synchronize()
                folder = self.cfg.OUTPUT_DIR
                logger.info(
                    "Saved after %d steps, in %s. --resume continues.", self.iter + 1, folder
                )
                raise interruption(number)
            self.iter += 1

    def _calibrate(self) -> None:
        """Fits the scorings. The last step has saved the weights, so a failure loses nothing."""
        if self._calibration is not None:
            self._calibration.fit(self.metadata.triplet_counts)
            with self._at_last_step():
                self.save_checkpoint()

    @contextmanager
    def _at_last_step(self) -> Iterator[None]:
        """Sets `iter` back to the step that was taken last, which hooks and checkpoints go by."""
        self.iter -= 1
        yield
        self.iter += 1

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.load_state_dict(checkpoint.contents["trainer"])
        self.start_iter = self.iter + 1
        logger.info("Resuming from %s after %d steps.", checkpoint.source, self.start_iter)
        run_folder.report_changes(self.cfg, checkpoint)
        if self.start_iter <= self.max_iter:  # Also applies a changed schedule to the next step.
            rate = self.cfg.SOLVER.BASE_LR
            earlier = stored_value(checkpoint, "SOLVER.BASE_LR") or rate
            scale_learning_rate(self.scheduler, rate / earlier)
