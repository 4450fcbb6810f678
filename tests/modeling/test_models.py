"""Whole models, in all three tasks."""

import copy

import pytest
import torch

from sgg_d2 import InputError, SceneGraphMapper
from sgg_d2.data import load_dataset
from tests.support import (
    HEAD,
    PREDICTORS,
    TASKS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    tiny_config,
    tiny_model,
)

STOCK = ("MODEL.META_ARCHITECTURE", "GeneralizedRCNN")
every_task = pytest.mark.parametrize("task", TASKS)
every_predictor = pytest.mark.parametrize("opts", PREDICTORS.values(), ids=PREDICTORS)


@every_task
@every_predictor
def test_a_batch_gives_the_graphs_of_its_single_images(task, opts):
    model = tiny_model(task, *opts)
    inputs = [as_test_input(model, random_input(n, seed=n)) for n in (4, 0, 7, 1, 2)]
    for together, alone in zip(predict(model, inputs), inputs, strict=True):
        assert len(together.relations.pairs) == len(together) * (len(together) - 1)
        assert_same_graph(together, predict(model, [alone])[0], tolerance=1e-4)


@every_task
@every_predictor
def test_chunking_changes_nothing(task, opts):
    whole, chunked = tiny_model(task, *opts), tiny_model(task, *opts, HEAD + "PAIRS_PER_CHUNK", 7)
    inputs = [as_test_input(whole, random_input(6))]
    assert_same_graph(predict(whole, inputs)[0], predict(chunked, inputs)[0])


@every_task
@every_predictor
def test_predictions_ignore_ground_truth_that_the_task_may_not_see(task, opts, world):
    model, mapper = tiny_model(task, *opts), SceneGraphMapper(tiny_config(task), is_train=False)
    record = load_dataset(world / "test.jsonl").records[0]
    for item in record["annotations"]:
        item["category_id"] %= 5
    altered = copy.deepcopy(record) | {"relations": [[1, 0, 3]]}
    for item in altered["annotations"]:
        if task != "predcls":
            item["category_id"] = (item["category_id"] + 1) % 5
        if task == "sgdet":
            item["bbox"] = [3, 3, 50, 50]
    # Nor does the model look at training targets that are left in its input.
    with_targets = mapper(altered) | {"instances": random_input(3)["instances"]}
    (expected,), (result,) = predict(model, [mapper(record)]), predict(model, [with_targets])
    assert len(expected.relations.pairs) > 0
    assert_same_graph(result, expected, tolerance=0)


@every_task
@every_predictor
@pytest.mark.parametrize("counts", [(0,), (1,), (0, 1, 0), (4, 0, 1, 2)])
def test_any_batch_gives_every_trainable_weight_a_finite_gradient(task, opts, counts):
    # In SGDet nothing passes this threshold, unless the batch has objects to speak of.
    threshold = 0.0 if sum(counts) > 1 else 0.99
    model = tiny_model(task, *opts, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", threshold).train()
    losses = model([random_input(n, seed=n) for n in counts])
    expected = ["predicate"] + ["object"] * (task != "predcls") + ["tree"] * ("VCTree" in opts)
    expected += ["visual_branch", "context_branch", "frequency_branch"] * ("Causal" in opts)
    assert set(losses) == {f"loss_{name}" for name in expected}
    sum(losses.values()).backward()
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name
    assert all(value.isfinite().all() for value in model.state_dict().values())


@every_task
@every_predictor
def test_training_leaves_the_detector_as_it_is(task, opts):
    model = tiny_model(task, *opts).train()
    before = copy.deepcopy(model.state_dict())
    sum(model([random_input(5), random_input(4, seed=1)]).values()).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    changed = [
        key for key, value in model.state_dict().items() if not torch.equal(value, before[key])
    ]
    assert changed
    assert all(key.startswith("roi_heads.relation.") for key in changed)


def test_relations_are_ranked_by_the_product_of_three_scores():
    model = tiny_model("sgcls", HEAD + "SCORING", "dlfe")
    frequencies = torch.tensor([0.9, 0.01, 0.5, 0.1, 1.0])
    model.roi_heads.relation.scorings["dlfe"].label_frequencies.copy_(frequencies)
    model.roi_heads.relation.scorings["dlfe"].num_updates += 1
    (result,) = predict(model, [as_test_input(model, random_input(4))])
    relations = result.relations
    best = (relations.predicate_scores["biased"] / (frequencies + 1e-5))[:, :4].max(dim=1)
    assert torch.equal(relations.predicates, best.indices)
    torch.testing.assert_close(
        relations.scores, best.values * result.scores[relations.pairs].prod(1)
    )
    assert (relations.scores.diff() <= 0).all()


def test_sgdet_gives_the_same_graph_inside_the_stock_rcnn():
    ours, stock = tiny_model("sgdet"), tiny_model("sgdet", *STOCK)
    stock.load_state_dict(ours.state_dict())
    inputs = [{"image": random_input(0)["image"], "height": 128, "width": 192}]
    assert_same_graph(predict(stock, inputs)[0], predict(ours, inputs)[0], tolerance=0)


def test_given_boxes_are_neither_clipped_nor_dropped_nor_changed():
    model = tiny_model("predcls")
    inputs = as_test_input(model, random_input(3)) | {"height": 128, "width": 192}
    boxes = torch.tensor([[-5.0, -5, 200, 20], [9, 9, 9, 9], [1, 2, 30, 40]])
    inputs["given_objects"].pred_boxes.tensor = boxes.clone()
    (result,) = predict(model, [inputs])
    assert torch.equal(result.pred_boxes.tensor, 2 * boxes)
    assert torch.equal(inputs["given_objects"].pred_boxes.tensor, boxes)
    assert result.relations.scores.isfinite().all()


@pytest.mark.parametrize("opts", [(), STOCK])
def test_a_model_for_given_boxes_says_that_it_needs_them(opts):
    with pytest.raises(InputError, match="predcls model needs"):
        predict(tiny_model("predcls", *opts), [{"image": random_input(0)["image"]}])


def test_a_mask_head_is_kept():
    model = tiny_model("sgdet", "MODEL.MASK_ON", True, "MODEL.ROI_MASK_HEAD.CONV_DIM", 8)
    (result,) = predict(model, [{"image": random_input(0)["image"]}])
    assert result.pred_masks.shape == (len(result.relations), 64, 96)


class TestTimm:
    raw = (
        *("MODEL.BACKBONE.NAME", "build_timm_backbone", "MODEL.TIMM.PRETRAINED", False),
        *("MODEL.DETECTOR_ON", False, HEAD + "IN_FEATURES", ["res3", "res4"]),
    )

    def test_images_reach_the_model_in_its_own_normalisation(self):
        model = tiny_model("predcls", *self.raw).eval()
        bgr = random_input(0)["image"]
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        expected = model.backbone.model((bgr.flip(0)[None] / 255 - mean) / std)[-1]
        maps = model.backbone(model.preprocess_image([{"image": bgr}]).tensor)
        torch.testing.assert_close(maps["res5"], expected, atol=1e-4, rtol=1e-4)

    @pytest.mark.parametrize("task", ["predcls", "sgcls"])
    def test_raw_stages_serve_given_boxes_without_a_detector(self, task):
        model = tiny_model(task, *self.raw)
        assert not [key for key in model.state_dict() if "box_head" in key or "proposal" in key]
        assert len(predict(model, [as_test_input(model, random_input(3))])[0].relations.pairs) == 6

    def test_an_fpn_on_top_serves_sgdet(self):
        model = tiny_model(
            "sgdet",
            *("MODEL.BACKBONE.NAME", "build_timm_fpn_backbone", "MODEL.TIMM.PRETRAINED", False),
            *("MODEL.FPN.OUT_CHANNELS", 8, "MODEL.RPN.IN_FEATURES", ["p3"]),
            *("MODEL.ROI_HEADS.IN_FEATURES", ["p2", "p3", "p4", "p5"]),
        )
        assert len(predict(model, [{"image": random_input(0)["image"]}])[0].relations.pairs) == 30

    def test_an_unknown_name_suggests_the_nearest(self):
        with pytest.raises(InputError, match=r"MODEL.TIMM.NAME.*'resnet18'"):
            tiny_model("predcls", *self.raw, "MODEL.TIMM.NAME", "resnett18")

    def test_an_unknown_stage_is_blamed_on_its_own_key(self):
        with pytest.raises(InputError, match=r"^MODEL.TIMM.OUT_FEATURES: .*'res9'"):
            tiny_model("predcls", *self.raw, "MODEL.TIMM.OUT_FEATURES", "[res3,res9]")
