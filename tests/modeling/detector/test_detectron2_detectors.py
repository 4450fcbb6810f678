"""detectron2's models as detectors, with generated weights, against its `DefaultPredictor`."""

import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import urlparse

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.config import instantiate
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from torch.testing import assert_close

import sgg_d2.api.detectron2_detector  # noqa: F401
from sgg_d2.checkpoint import METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import build_detector
from sgg_d2.structures import Vocabulary
from tests.support import tiny_config

SMALL = [
    *("MODEL.DEVICE", "cpu", "MODEL.PIXEL_STD", [1000.0] * 3, "INPUT.MIN_SIZE_TEST", 64),
    *("INPUT.MAX_SIZE_TEST", 128, "MODEL.RESNETS.WIDTH_PER_GROUP", 2, "MODEL.FPN.OUT_CHANNELS", 8),
    *("MODEL.RESNETS.STEM_OUT_CHANNELS", 4, "MODEL.RESNETS.RES2_OUT_CHANNELS", 8),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_MASK_HEAD.CONV_DIM", 4),
    *("MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS", [4], "MODEL.RPN.POST_NMS_TOPK_TEST", 5),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "MODEL.RETINANET.SCORE_THRESH_TEST", 0.0),
    *("TEST.DETECTIONS_PER_IMAGE", 10),
]
FASTER_RCNN = "COCO-Detection/faster_rcnn_R_50_FPN_1x"


def write_small_model(zoo_name, folder, *opts):
    cfg = model_zoo.get_config(f"{zoo_name}.yaml")
    cfg.merge_from_list([*SMALL, "MODEL.WEIGHTS", str(folder / "model.pth"), *opts])
    torch.manual_seed(0)
    torch.save({"model": build_model(cfg).state_dict()}, folder / "model.pth")
    (folder / "config.yaml").write_text(cfg.dump())
    return cfg


def write_checkpoint(cfg, path, classes):
    metadata = Metadata(cfg.dump(), Vocabulary(classes, ()))
    contents = {"model": build_model(cfg).state_dict(), METADATA_KEY: metadata.state_dict()}
    save_checkpoint(path, contents)


def assert_agrees(detector, cfg, photo):
    expected = DefaultPredictor(cfg)(photo[:, :, ::-1])["instances"]
    assert len(expected)
    corners, labels, scores = detector.candidates(photo, detector.classes)
    assert_close(corners, expected.pred_boxes.tensor)
    assert_close(scores, expected.scores)
    assert_close(labels, expected.pred_classes)

    label = expected.pred_classes[0]
    _, labels, scores = detector.candidates(photo, (detector.classes[label],))
    assert_close(scores, expected.scores[expected.pred_classes == label])
    assert not labels.any()


@pytest.mark.parametrize(
    ("zoo_name", "first_class", "count"),
    [
        ("COCO-Detection/retinanet_R_50_FPN_1x", "person", 80),
        ("COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x", "person", 80),
        ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x", "person", 1),
        ("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x", "person", 80),
        ("LVISv0.5-InstanceSegmentation/mask_rcnn_R_50_FPN_1x", "acorn", 1230),
        ("Cityscapes/mask_rcnn_R_50_FPN", "person", 8),
        ("PascalVOC-Detection/faster_rcnn_R_50_C4", "aeroplane", 20),
        ("Misc/cascade_mask_rcnn_R_50_FPN_1x", "person", 80),
    ],
)
def test_a_yaml_config_agrees_with_detectron2(tmp_path, photo, zoo_name, first_class, count):
    cfg = write_small_model(zoo_name, tmp_path)
    detector = build_detector(tmp_path / "config.yaml")
    assert (detector.classes[0], len(detector.classes)) == (first_class, count)
    assert_agrees(detector, cfg, photo)
    for shape in [(1, 1, 3), (3, 40, 3), (2, 30000, 3)]:
        detector(np.broadcast_to(np.uint8(99), shape), detector.classes)
    halved = build_detector(tmp_path / "config.yaml", precision=torch.bfloat16)
    assert halved(photo, halved.classes).scores.dtype == torch.float32


def test_a_detector_checkpoint_brings_its_names(tmp_path, photo):
    path = tmp_path / "model_final.pth"
    opts = ["MODEL.ROI_HEADS.NUM_CLASSES", 2, "MODEL.WEIGHTS", path, "MODEL.DEVICE", "cpu"]
    cfg = load_config(SHIPPED_CONFIGS / "demo/detector.yaml", opts)
    write_checkpoint(cfg, path, ("cup", "saucer"))
    detector = build_detector(path)
    assert detector.classes == ("cup", "saucer")
    assert_agrees(detector, cfg, photo)

    write_checkpoint(tiny_config(), path, tuple("abcde"))
    with pytest.raises(InputError, match="is a scene graph model"):
        build_detector(path)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("COCO-Detection/retinanet_R_50_FPN_1x.yaml", "COCO-Detection/retinanet_R_50_FPN_1x"),
        ("new_baselines/mask_rcnn_regnetx_4gf_dds_FPN_100ep_LSJ.py",) * 2,
    ],
)
def test_a_zoo_name_loads_from_the_download_cache(tmp_path, monkeypatch, photo, config, name):
    cfg = model_zoo.get_config(config)
    if config.endswith(".yaml"):
        cfg.MODEL.DEVICE = "cpu"
    model = build_model(cfg) if config.endswith(".yaml") else instantiate(cfg.model)
    weights = {key: value.numpy() for key, value in model.state_dict().items()}
    monkeypatch.setenv("FVCORE_CACHE", str(tmp_path))
    cached = tmp_path / urlparse(model_zoo.get_checkpoint_url(config)).path.lstrip("/")
    cached.parent.mkdir(parents=True)
    stored = weights | {"pixel_mean": np.zeros((3, 1, 1)), "pixel_std": np.ones((3, 1, 1))}
    cached.write_bytes(pickle.dumps({"model": stored, "__author__": "a test"}))

    detector = build_detector(name)
    assert detector.classes[:2] == ("person", "bicycle")
    for key, value in detector.model.state_dict().items():
        assert np.array_equal(value, weights[key])
    detector(photo[:1], detector.classes)  # A sliver, for speed.

    cached.write_bytes(b"cut short")
    with pytest.raises(InputError, match=f"delete {cached}"):
        build_detector(name)
    cached.unlink()


def test_a_failed_download_says_what_to_fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("FVCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/zoo/model.pkl"
        write_small_model(FASTER_RCNN, tmp_path, "MODEL.WEIGHTS", address)
        with pytest.raises(InputError) as error:
            build_detector(tmp_path / "config.yaml")
    assert f"curl -LO {address}" in str(error.value)
    assert str(tmp_path / "cache/zoo/model.pkl") in str(error.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("COCO-Detection/rpn_R_50_FPN_1x.yaml", "finds no named boxes"),
        ("COCO-Detection/fast_rcnn_R_50_FPN_1x", "needs precomputed proposals"),
        ("COCO-Detection/faster_rcnn_R_50_FPN_2x", "nearest are 'COCO-Detection/faster_rcnn_R_50"),
        ("coco-detecton/faster_rcnn_R_50_FPN_1x", f"nearest are '{FASTER_RCNN}'"),
        ("faster_rcnn_R_50_FPN_1x", f"nearest are .*'{FASTER_RCNN}'"),
        ("LVISv1-InstanceSegmentation/mask_rcnn_R_50_FPN_1x", "no weights for it"),
        ("nowhere/config.yaml", "no such file"),
        ("nowhere/model.pth", "cannot be read"),
        (__file__, "is not run"),
    ],
)
def test_a_name_that_gives_no_detector_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        build_detector(name)


def test_local_files_that_do_not_make_a_detector_are_refused(tmp_path):
    config = tmp_path / "config.yaml"
    write_small_model(FASTER_RCNN, tmp_path, "MODEL.WEIGHTS", "")
    with pytest.raises(InputError, match=r"MODEL\.WEIGHTS must name"):
        build_detector(config)
    with pytest.raises(InputError, match="has no config and names"):
        build_detector(tmp_path / "model.pth")

    write_small_model(FASTER_RCNN, tmp_path, "MODEL.ROI_HEADS.NUM_CLASSES", 2)
    with pytest.raises(InputError, match=r"list them in MODEL\.DETECTOR_CLASSES"):
        build_detector(config)
    named = tmp_path / "named.yaml"
    named.write_text("_BASE_: config.yaml\nMODEL: {DETECTOR_CLASSES: [a, b], WEIGHTS: model.pth}")
    assert build_detector(named).classes == ("a", "b")

    weights = torch.load(tmp_path / "model.pth")["model"]
    headless = {key: value for key, value in weights.items() if "roi_heads" not in key}
    torch.save(headless, tmp_path / "model.pth")
    with pytest.raises(InputError, match="missing: roi_heads"):
        build_detector(named)
