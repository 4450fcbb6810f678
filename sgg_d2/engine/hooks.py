"""The hook that adds DLFE, and all else that a relation head needs, to any detectron2 trainer."""

from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.engine import HookBase

from sgg_d2 import compat
from sgg_d2.checkpoint import METADATA_KEY, Checkpoint
from sgg_d2.config import config_from_text
from sgg_d2.data.catalog import concatenate, load_dataset
from sgg_d2.debias import Methods, training_methods_of
from sgg_d2.engine.distributed import unwrap
from sgg_d2.engine.preparation import describe_run, start_relation_head
from sgg_d2.errors import InputError
from sgg_d2.modeling import RelationHeads, SceneGraphRCNN
from sgg_d2.modeling.meta_arch import freeze_detector
from sgg_d2.structures import Vocabulary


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
