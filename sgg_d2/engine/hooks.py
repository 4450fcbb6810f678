"""The hook that adds DLFE, and all else that a relation head needs, to any detectron2 trainer."""

from detectron2.engine import HookBase

from sgg_d2 import compat
from sgg_d2.checkpoint import METADATA_KEY
from sgg_d2.data.catalog import concatenate, load_dataset
from sgg_d2.debias import DLFE
from sgg_d2.engine.distributed import unwrap
from sgg_d2.engine.preparation import describe_run, start_relation_head
from sgg_d2.errors import InputError
from sgg_d2.modeling import RelationHeads, SceneGraphRCNN
from sgg_d2.modeling.meta_arch import freeze_detector
from sgg_d2.utils.ranks import sum_over_ranks


class DLFEHook(HookBase):
    """After each step, updates the model's label frequencies from the batches of all ranks.

    They are a buffer of the model, so they are in every checkpoint and the hook has no state.

    Under detectron2's `DefaultTrainer` it also does what `SceneGraphTrainer` does for itself: it
    freezes the detector, starts a new relation head from the training data's statistics, and adds
    the names and the config to checkpoints.
    """

    def before_train(self) -> None:
        # Behind the checkpointer, each checkpoint would lack the last update.
        compat.run_first(self)
        model = unwrap(self.trainer.model)
        self._estimators = [module for module in model.modules() if isinstance(module, DLFE)]
        if not self._estimators:
            raise InputError("DLFEHook needs a model with MODEL.ROI_HEADS.NAME RelationHeads")
        if isinstance(getattr(model, "roi_heads", None), RelationHeads):
            self._prepare(model)

    def after_step(self) -> None:
        for estimator in self._estimators:
            estimator.update(sum_over_ranks(estimator.pop_observations()))

    def _prepare(self, model: SceneGraphRCNN) -> None:
        if not isinstance(model, SceneGraphRCNN):
            freeze_detector(model)
        checkpointer = getattr(self.trainer, "checkpointer", None)
        cfg = getattr(self.trainer, "cfg", None)
        if cfg is None or checkpointer is None or METADATA_KEY in checkpointer.checkpointables:
            return
        training = concatenate([load_dataset(name) for name in cfg.DATASETS.TRAIN])
        start_relation_head(cfg, model, training)
        checkpointer.add_checkpointable(METADATA_KEY, describe_run(cfg, training))
