"""A vision transformer of timm as the backbone, with patches of 14 as in DINOv2."""

import pytest
import timm
import torch
from torch.nn import functional as F
from torchvision.ops import roi_align

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.deploy import export_onnx
from tests.support import (
    HEAD,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    read_lines,
    run_config,
    tiny_model,
)

NAME = "eva02_tiny_patch14_224"  # The smallest model of timm that has such patches.
DINOV2 = "vit_small_patch14_dinov2"
VIT = (
    *("MODEL.BACKBONE.NAME", "build_timm_backbone", "MODEL.TIMM.NAME", NAME),
    *("MODEL.TIMM.PRETRAINED", False, "MODEL.TIMM.OUT_FEATURES", ["last_feat"]),
    *("MODEL.DETECTOR_ON", False, HEAD + "IN_FEATURES", ["last_feat"]),
)


@pytest.fixture(scope="module")
def dinov2():
    opts = "MODEL.TIMM.NAME", DINOV2, "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", 2
    model = tiny_model("predcls", *VIT, *opts)
    for name, weight in model.backbone.named_parameters():
        if name.endswith("gamma"):  # They start near zero, where no block does anything.
            weight.fill_(1)
    return model


@pytest.mark.parametrize(
    ("size", "grid"), [((64, 96), (5, 7)), ((70, 56), (5, 4)), ((9, 13), (1, 1))]
)
@torch.no_grad()
def test_boxes_are_pooled_from_the_normalised_patch_tokens(dinov2, size, grid):
    reference = timm.create_model(DINOV2, dynamic_img_size=True).eval()
    reference.load_state_dict(dinov2.backbone.model.state_dict())
    inputs = as_test_input(dinov2, random_input(4, size=size))
    padding = 0, 14 * grid[1] - size[1], 0, 14 * grid[0] - size[0]
    bgr = F.pad(inputs["image"] - dinov2.pixel_mean, padding) + dinov2.pixel_mean
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    tokens = reference.forward_features((bgr.flip(0)[None] / 255 - mean) / std)[:, 1:]
    pooler, pooled = dinov2.roi_heads.relation.object_features.pooler, []
    expected = roi_align(
        tokens.transpose(1, 2).unflatten(2, grid),
        [inputs["given_objects"].pred_boxes.tensor],
        pooler.resolution,
        spatial_scale=1 / 14,
        sampling_ratio=2,
        aligned=True,
    )
    with pooler.register_forward_hook(lambda _, __, output: pooled.append(output)):
        predict(dinov2, [inputs])
    torch.testing.assert_close(pooled, [expected], atol=1e-4, rtol=1e-4)


def test_a_larger_image_in_the_batch_changes_nothing(dinov2):
    sizes = (50, 60), (100, 130)
    inputs = [as_test_input(dinov2, random_input(3, size=size)) for size in sizes]
    assert_same_graph(predict(dinov2, inputs)[0], predict(dinov2, inputs[:1])[0])


@pytest.mark.parametrize("convention", ["ContinuousBoxes", "InclusiveBoxes"])
def test_a_training_step_changes_the_relation_head_alone(convention):
    model = tiny_model("sgcls", *VIT, "MODEL.BOX_CONVENTION", convention).train()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    sum(model([random_input(5), random_input(4, seed=1, size=(75, 70))]).values()).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    after = model.state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert all(key.startswith("roi_heads.relation.") for key in changed)
    assert "roi_heads.relation.object_features.mlp.fc1.weight" in changed
    assert all(value.isfinite().all() for value in after.values())


def train(world, folder, *opts):
    """Returns the trainer, and how often the backbone ran."""
    short = "SOLVER.MAX_ITER", 3, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0
    trainer, calls = SceneGraphTrainer(run_config(world, folder, "sgcls", *VIT, *short, *opts)), []
    with trainer.model.backbone.register_forward_hook(lambda *_: calls.append(1)):
        trainer.train()
    return trainer, len(calls)


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return train(world, folder)[0], folder / "model_final.pth"


def test_the_cache_spares_the_vit_and_changes_nothing(world, tmp_path, run):
    cache = "DETECTOR_CACHE.MAX_GIB", 1, "DETECTOR_CACHE.DIR", tmp_path / "cache"
    (_, cold_calls), (warm, warm_calls) = (train(world, tmp_path / x, *cache) for x in "ab")
    assert (cold_calls, warm_calls) == (6, 0)
    torch.testing.assert_close(warm.model.state_dict(), run[0].model.state_dict(), atol=0, rtol=0)


def test_its_checkpoint_opens_offline(world, tmp_path, run, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    trainer, weights = run
    opened = SceneGraphPredictor.from_checkpoint(
        weights, ["MODEL.TIMM.PRETRAINED", True], scoring="biased"
    )
    inputs = [as_test_input(trainer.model, random_input(4))]
    assert_same_graph(predict(opened.model, inputs)[0], predict(trainer.model, inputs)[0])
    record = read_lines(world / "test.jsonl")[0]
    boxes = [item["box"] for item in record["objects"][:3]]
    assert len(opened(world / record["file_name"], boxes, top_k=None).relations) == 6


@pytest.mark.slow
def test_it_exports_for_images_of_any_size(run, tmp_path):
    assert export_onnx(run[1], tmp_path / "model.onnx") < 1e-3


def test_patches_of_16_can_carry_a_detector():
    opts = "MODEL.TIMM.NAME", "test_vit", "MODEL.DETECTOR_ON", True
    maps = "MODEL.RPN.IN_FEATURES", ["last_feat"], "MODEL.ROI_HEADS.IN_FEATURES", ["last_feat"]
    (graph,) = predict(tiny_model("sgdet", *VIT, *opts, *maps), [random_input(0)])
    assert len(graph.relations.pairs) == 30


@pytest.mark.parametrize(
    ("opts", "reason"),
    [
        (("MODEL.DETECTOR_ON", True), "DETECTOR_ON must be False .* 14: .* power of two"),
        (("MODEL.MASK_ON", True), "MASK_ON must be False"),
        (("MODEL.BACKBONE.NAME", "build_timm_fpn_backbone"), "one map and an FPN needs several"),
        (("MODEL.TIMM.OUT_FEATURES", ["res4"]), "OUT_FEATURES: .*choose from 'last_feat'"),
        (("MODEL.TIMM.NAME", "xcit_nano_12_p16_224"), "NAME: .*nor a ViT that takes .* any size"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(opts, reason):
    with pytest.raises(InputError, match=reason):
        tiny_model("predcls", *VIT, *opts)
