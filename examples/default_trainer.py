"""Adds relations to an existing detectron2 project, with detectron2's own `DefaultTrainer`.

Usage: python examples/default_trainer.py YOUR_CONFIG.yaml TRAIN.jsonl TEST.jsonl [KEY VALUE ...]

MODEL.WEIGHTS is the FPN Faster R-CNN or Mask R-CNN that the config trained. The relation data may
use any of its classes. A stock trainer needs the following:

- `add_sgg_config` adds the keys, and MODEL.ROI_HEADS.NAME RelationHeads the relation head, whose
  NUM_PREDICATES you set as you set NUM_CLASSES. `sgg_d2.config.checked_config` checks the result.
- `SceneGraphMapper` loads the relations, and `SceneGraphEvaluator` reports the recalls.
- `DLFEHook` freezes the detector, starts the head from the data's statistics, updates the label
  frequencies, and adds the names and the config to checkpoints.
- A stock trainer goes by index and not by name, so register all splits in one call, with the
  detector's classes.
- For PredCls, SGCls or several processes, set MODEL.META_ARCHITECTURE to SceneGraphRCNN. Unlike
  GeneralizedRCNN, it also keeps a prediction from depending on the padding of its batch.
- `sgg_d2.engine.build_optimizer` brings AdamW and global clipping, and `sgg-d2 fit-scorings` adds
  the scoring "auto" afterwards. The methods "resample" and "stl" need `SceneGraphTrainer`.
"""

import sys
from pathlib import Path

from detectron2.config import CfgNode, get_cfg
from detectron2.data import (
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.engine import DefaultTrainer

from sgg_d2 import DLFEHook, SceneGraphEvaluator, SceneGraphMapper, add_sgg_config
from sgg_d2.data import load_dataset, register_datasets


class Trainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> object:
        return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, is_train=True))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, name: str) -> object:
        return build_detection_test_loader(cfg, name, mapper=SceneGraphMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, name: str) -> SceneGraphEvaluator:
        return SceneGraphEvaluator(cfg, name)


def main(config_file: str, train_file: str, test_file: str, *opts: str) -> None:
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.merge_from_file(config_file, allow_unsafe=False)
    classes = MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).thing_classes
    register_datasets({"my_train": train_file, "my_test": test_file}, classes=classes)
    cfg.MODEL.ROI_HEADS.NAME = "RelationHeads"
    cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(load_dataset("my_train").vocabulary.predicates)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("my_train",), ("my_test",)
    cfg.merge_from_list(list(opts))

    Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.register_hooks([DLFEHook()])
    trainer.train()


if __name__ == "__main__":
    main(*sys.argv[1:])
