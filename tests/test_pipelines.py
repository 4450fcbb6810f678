"""Relations inside other people's detectron2 projects, and the shipped examples."""

import pickle
import runpy
from pathlib import Path

import detectron2
import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import SimpleTrainer, hooks
from detectron2.modeling import build_model

from sgg_d2 import DLFEHook, InputError, SceneGraphMapper, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.cli import main
from sgg_d2.config import load_config
from sgg_d2.data import load_dataset
from sgg_d2.data.loading import TrainLoader
from sgg_d2.lazy import add_relations
from tests.support import (
    HEAD,
    SHRUNK,
    assert_same_graph,
    predict,
    read_lines,
    write_image,
    write_lines,
)

EXAMPLES = Path(__file__).parents[1] / "examples"
ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
MASK_RCNN = ZOO / "COCO-InstanceSegmentation" / "mask_rcnn_R_50_FPN_1x.yaml"
SMALL = (
    *(*SHRUNK, "MODEL.ROI_MASK_HEAD.CONV_DIM", 8, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2),
    *(
        "DATALOADER.NUM_WORKERS",
        0,
        "TEST.DETECTIONS_PER_IMAGE",
        12,
        "MODEL.ROI_HEADS.NMS_THRESH_TEST",
        0.9,
    ),
)


def write_mask_rcnn(path, num_classes):
    """As the detectron2 zoo stores one."""
    torch.manual_seed(0)
    cfg = load_config(MASK_RCNN, [*SMALL, "MODEL.ROI_HEADS.NUM_CLASSES", num_classes])
    weights = {key: value.numpy() for key, value in build_model(cfg).state_dict().items()}
    path.write_bytes(pickle.dumps({"model": weights, "__author__": "someone"}))
    return weights


def assert_holds(checkpoint, weights):
    saved = torch.load(checkpoint)["model"]
    for key, value in weights.items():
        np.testing.assert_array_equal(saved[key], value, err_msg=key)


def write_pair(tmp_path, subject, object_):
    write_image(tmp_path / "a.png")
    objects = [{"label": subject, "box": [5, 2, 20, 16]}, {"label": object_, "box": [0, 9, 39, 29]}]
    record = {"file_name": "a.png", "objects": objects}
    record["relations"] = [{"subject": 0, "predicate": "on", "object": 1}]
    return str(write_lines(tmp_path / "d.jsonl", [record]))


def test_the_default_trainer_example_keeps_a_mask_rcnn_whole(tmp_path):
    weights = write_mask_rcnn(tmp_path / "detector.pkl", 80)
    opts = [*SMALL, "MODEL.WEIGHTS", tmp_path / "detector.pkl", "OUTPUT_DIR", tmp_path]
    data = write_pair(tmp_path, "person", "horse")
    example = runpy.run_path(str(EXAMPLES / "default_trainer.py"))
    example["main"](str(MASK_RCNN), data, data, *map(str, opts))
    for name in ("my_train", "my_test"):
        DatasetCatalog.remove(name)
        MetadataCatalog.remove(name)

    assert_holds(tmp_path / "model_final.pth", weights)
    assert read_lines(tmp_path / "metrics.json")[-1]["images/scored"] == 1
    predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth")
    rgb = np.zeros((50, 70, 3), np.uint8)
    assert predictor.run(rgb).pred_masks.shape == (5, 50, 70)
    given = predictor.check_given([[1, 1, 30, 30], [9, 9, 9, 9]], ["toaster", "cup"])
    assert predictor.run(rgb, given).pred_masks.shape == (2, 50, 70)


class TestForeignDetector:
    def trainer(self, tmp_path, data, *opts):
        settings = [*SMALL, "MODEL.ROI_HEADS.NAME", "RelationHeads", HEAD + "TASK", "sgcls"]
        settings += ["MODEL.WEIGHTS", tmp_path / "detector.pkl", "OUTPUT_DIR", tmp_path]
        return SceneGraphTrainer(
            load_config(
                MASK_RCNN, [*settings, "DATASETS.TRAIN", data, "DATASETS.TEST", data, *opts]
            )
        )

    def test_a_coco_detector_serves_data_with_some_of_its_classes(self, tmp_path):
        weights = write_mask_rcnn(tmp_path / "detector.pkl", 80)
        trainer = self.trainer(tmp_path, write_pair(tmp_path, "person", "horse"))
        trainer.train()
        assert trainer.metadata.vocabulary.class_indices(["person", "horse"]) == [0, 17]
        assert next(iter(trainer.test().values()))["images"]["scored"] == 1
        assert_holds(tmp_path / "model_final.pth", weights)

    def test_other_classes_have_to_be_listed(self, tmp_path):
        write_mask_rcnn(tmp_path / "detector.pkl", 3)
        data = write_pair(tmp_path, "cat", "mat")
        with pytest.raises(
            InputError, match=r"detects 3 classes, and the data has 2.*DETECTOR_CLASSES"
        ):
            self.trainer(tmp_path, data)
        trainer = self.trainer(tmp_path, data, "MODEL.DETECTOR_CLASSES", ["mat", "hat", "cat"])
        assert trainer.metadata.vocabulary.classes == ("mat", "hat", "cat")


def test_a_lazy_config_trains_and_predicts(world):
    name = str(world / "train.jsonl")
    data = load_dataset(name)
    lazy = LazyConfig.load(str(ZOO / "common" / "models" / "mask_rcnn_fpn.py"))
    lazy.model.pixel_std = [1000.0] * 3
    lazy.model.roi_heads.num_classes = len(data.vocabulary.classes)
    lazy.model.proposal_generator.post_nms_topk = (5, 5)
    detector_keys = set(instantiate(lazy.model).state_dict())
    sizes = {"feature_dim": 16, "union_channels": 4, "mask_channels": 4, "hidden_dim": 8}
    add_relations(lazy.model, len(data.vocabulary.predicates), **sizes)
    LazyConfig.apply_overrides(
        lazy, ["model.roi_heads.task=predcls", "model.roi_heads.relation.settings.predictor=VCTree"]
    )
    model = instantiate(lazy.model)
    assert {key for key in model.state_dict() if ".relation." not in key} == detector_keys

    options = {
        "task": "predcls",
        "augmentations": [],
        "image_format": "BGR",
        "vocabulary": data.vocabulary,
    }
    loader = TrainLoader(
        data.records, SceneGraphMapper(is_train=True, **options), total_batch_size=1, seed=0
    )
    trainer = SimpleTrainer(model, loader, torch.optim.SGD(model.parameters(), lr=0.01))
    trainer.register_hooks([DLFEHook([name])])
    trainer.train(0, 1)
    assert trainer.storage.history("loss_tree").latest() > 0
    assert model.roi_heads.relation.predictor.frequency.bias.min() < -6
    (result,) = predict(model, [SceneGraphMapper(is_train=False, **options)(data.records[0])])
    assert set(result.relations.predicate_scores) >= {"biased", "dlfe"}
    assert len(result.pred_masks) == len(data.records[0]["annotations"])


def lazy_run(world, folder, config, overrides):
    """One step as detectron2's script for LazyConfig takes it. Returns the model and an input."""
    name = str(world / "train.jsonl")
    data = load_dataset(name)
    lazy = LazyConfig.load(str(ZOO / config))
    lazy.model.pixel_std = [1000.0] * 3
    lazy.model.roi_heads.num_classes = len(data.vocabulary.classes)
    lazy.model.roi_heads.box_predictor.test_score_thresh = 0.0
    lazy.model.proposal_generator.post_nms_topk = (4, 4)
    sizes = {"feature_dim": 16, "union_channels": 4, "mask_channels": 4, "hidden_dim": 8}
    add_relations(lazy.model, len(data.vocabulary.predicates), scoring="biased", **sizes)
    LazyConfig.apply_overrides(lazy, overrides)
    lazy.optimizer.params.model = model = instantiate(lazy.model)
    options = {"augmentations": [], "image_format": model.input_format, "task": "sgdet"}
    mapper = SceneGraphMapper(is_train=True, vocabulary=data.vocabulary, **options)
    loader = TrainLoader(data.records, mapper, total_batch_size=1, seed=0)
    trainer = SimpleTrainer(model, loader, instantiate(lazy.optimizer))
    checkpointer = DetectionCheckpointer(model, str(folder), trainer=trainer)
    scheduler = hooks.LRScheduler(scheduler=instantiate(lazy.lr_multiplier))
    trainer.register_hooks([scheduler, hooks.PeriodicCheckpointer(checkpointer, 5), DLFEHook(name)])
    trainer.train(0, 1)
    return model, SceneGraphMapper(is_train=False, **options)(data.records[0])


LAZY_MASK_RCNN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.py"
UNUSUAL = [
    "model.input_format=RGB",
    "model.backbone.bottom_up.stages.stride_in_1x1=False",
    "model.proposal_generator.anchor_generator.aspect_ratios=[0.3,1.0,1.7]",
    "model.roi_heads.box_predictor.box2box_transform.weights=[1,2,3,4]",
]


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        (LAZY_MASK_RCNN, UNUSUAL),
        ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.py", []),
        ("new_baselines/mask_rcnn_R_50_FPN_100ep_LSJ.py", []),
    ],
)
def test_the_checkpoint_of_a_lazy_config_predicts_as_its_model(world, tmp_path, config, overrides):
    model, inputs = lazy_run(world, tmp_path, config, overrides)
    predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth")
    assert predictor.vocabulary == load_dataset(str(world / "train.jsonl")).vocabulary
    assert model.input_format == predictor.cfg.INPUT.FORMAT
    (expected,), (found,) = predict(model, [inputs]), predict(predictor.model, [inputs])
    assert len(expected) > 1
    assert found.get_fields().keys() == expected.get_fields().keys()
    assert_same_graph(found, expected, tolerance=1e-3)


@pytest.mark.parametrize("pooling", ["canonical_box_size=100", "sampling_ratio=2"])
def test_a_lazy_detector_that_no_config_builds_gets_none(world, tmp_path, caplog, pooling):
    lazy_run(world, tmp_path, LAZY_MASK_RCNN, [f"model.roi_heads.box_pooler.{pooling}"])
    assert "No YAML config was found that builds this detector" in caplog.text
    with pytest.raises(InputError, match="has no config"):
        SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth")


def test_the_new_predictor_example_trains_and_predicts(trained, world, tmp_path):
    runpy.run_path(str(EXAMPLES / "new_predictor.py"))
    opts = [HEAD + "PREDICTOR", "PairMLP", "OUTPUT_DIR", str(tmp_path)]
    assert main(["train", "--config-file", str(trained("sgdet") / "config.yaml"), *opts]) == 0
    predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth")
    assert type(predictor.model.roi_heads.relation.predictor).__name__ == "PairMLP"
    assert len(predictor(world / "images" / "test_00000.png").relations) == 20


def test_the_stock_config_is_untouched_by_importing_us():
    assert "RELATION_HEAD" not in get_cfg().MODEL
