"""The graph's own forms of our algorithms equal the originals, also where values tie."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from sgg_d2.data.preprocessing import build_augmentations, transform_boxes
from sgg_d2.deploy.detection import late_nms
from sgg_d2.deploy.loops import collect, repeat
from sgg_d2.deploy.resizing import ResizeRule, resize_maps, resize_photo
from sgg_d2.deploy.tracing import trace
from sgg_d2.deploy.trees import spanning_tree
from sgg_d2.deploy.triplets import assign_predicates
from sgg_d2.layers.nms import assign_labels
from sgg_d2.modeling.legacy.boxes import INCLUSIVE
from sgg_d2.modeling.predictors.trees import binarize, maximum_spanning_tree
from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.structures.relation_nms import RelationNMS
from tests.support import tiny_config


def in_onnx(function, *examples):
    """Traces a function of tensors, all of whose sizes may vary, and runs it in onnxruntime."""

    class Wrapper(torch.nn.Module):
        def forward(self, *tensors):
            return tuple(function(*tensors))

    inputs = {f"in{i}": x for i, x in enumerate(examples)}
    outputs = {f"out{i}": x for i, x in enumerate(function(*examples))}
    shapes = {key: [f"{key}_{i}" for i in range(x.ndim)] for key, x in (inputs | outputs).items()}
    model = trace(Wrapper(), inputs, list(outputs), shapes)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda *values: session.run(None, dict(zip(inputs, map(np.array, values), strict=True)))


def coarse(random, *shape):
    return torch.from_numpy(np.float32(random.integers(4, size=shape) / 4))


def test_loops_nest_and_may_take_no_step():
    def triangle(count):
        def add_row(row, total):
            return repeat(row + 1, lambda column, sums: [sums + column], total)

        return repeat(count[0], add_row, torch.tensor([0]))

    run = in_onnx(triangle, torch.tensor([2]))
    assert [run([count])[0].item() for count in (0, 1, 4)] == [0, 0, 0 + 1 + 3 + 6]


def test_a_loop_collects_the_results_of_its_steps():
    run = in_onnx(lambda x: [collect(x.shape[0], lambda i: x * x[i])], torch.tensor([1, 2]))
    assert run([1, 2, 3])[0].tolist() == [[1, 2, 3], [2, 4, 6], [3, 6, 9]]


def test_the_tree_is_vctrees():
    random = np.random.default_rng(0)
    run = in_onnx(spanning_tree, torch.rand(3, 3))
    for count in (1, 2, *range(4, 20)):
        scores = coarse(random, count, count) if count % 3 else torch.zeros(count, count)
        edges = maximum_spanning_tree(scores)
        order, parents, children = run(scores.numpy())
        assert order.tolist() == [child for _, child in edges]
        assert children.tolist() == (binarize(edges) % (count + 1)).tolist()
        assert parents[order[0]] == count
        assert all(node in children[parents[node]] for node in order[1:])


def test_late_nms_gives_the_same_labels():
    def objects(count):
        corners = 8 * coarse(random, count, 3, 2)
        return coarse(random, 1, 4).repeat(count, 1), torch.cat([corners, corners + 12], dim=2)

    random = np.random.default_rng(0)
    run = in_onnx(lambda *found: [late_nms(*found, INCLUSIVE, 0.5)], *objects(3))
    for count in range(1, 15):  # With more objects than classes, some lose every label.
        logits, boxes = objects(count)
        logits += torch.rand(logits.shape, generator=torch.manual_seed(count)) * (count % 2)
        expected = assign_labels(logits, boxes, INCLUSIVE, 0.5)
        assert run(logits.numpy(), boxes.numpy())[0].tolist() == expected.tolist()


def test_relation_nms_in_rounds_equals_the_greedy_one():
    random = np.random.default_rng(0)
    run = in_onnx(assign_predicates, all_pairs(3, "cpu"), torch.rand(6, 4), torch.eye(3) > 0)
    for count in range(2, 14):
        ious = random.random((count, count))
        rivalry = RelationNMS(0.5).among(random.integers(2, size=count), (ious + ious.T) / 2)
        pairs = all_pairs(count, "cpu").numpy()
        scores = coarse(random, len(pairs), 4).numpy()
        expected = rivalry.assign(pairs, scores)
        np.testing.assert_equal(run(pairs, scores, rivalry.are_twins), list(expected))


@pytest.mark.parametrize(
    ("name", "as_torch"), [("bilinear", False), ("bicubic", False), ("bicubic", True)]
)
def test_resizing_gives_the_very_pixels(name, as_torch):
    random = np.random.default_rng(0)
    examples = torch.zeros(20, 30, 3, dtype=torch.uint8), torch.tensor([10, 14])
    run = in_onnx(lambda *inputs: [resize_photo(*inputs, name, as_torch)], *examples)
    for old, new in ((150, 203), (31, 87)), ((33, 47), (156, 47)), ((1, 1), (7, 9)):
        pixels = random.integers(256, size=(*old, 3), dtype=np.uint8)
        expected = Image.fromarray(pixels).resize(new[::-1], Image.Resampling[name.upper()])
        if as_torch:
            planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
            expected = F.interpolate(planes, new, mode=name, antialias=True)[0].permute(1, 2, 0)
        np.testing.assert_array_equal(run(pixels, new)[0], np.asarray(expected))


def test_a_position_embedding_is_resampled_as_by_torch():
    maps = torch.randn(1, 2, 9, 9, generator=torch.manual_seed(0))
    for size in (4, 13), (9, 9), (1, 20):
        expected = F.interpolate(maps, size, mode="bicubic", antialias=True)
        torch.testing.assert_close(resize_maps(maps, size, "bicubic"), expected)


@pytest.mark.parametrize(
    "opts",
    [
        ("INPUT.MIN_SIZE_TEST", 600, "INPUT.MAX_SIZE_TEST", 1000),
        ("INPUT.AUGMENTATIONS", "LegacyAugmentations"),
        ("INPUT.PATCHES.COUNT", 300, "INPUT.PATCHES.SIZE", 14),
    ],
)
def test_each_rule_gives_the_size_of_its_augmentation(opts):
    cfg, random = tiny_config("predcls", *opts), np.random.default_rng(0)
    rule, steps = ResizeRule.from_config(cfg), build_augmentations(cfg, is_train=False)
    run = in_onnx(lambda size: [rule.size_for(size)], torch.tensor([20, 30]))
    for size in [(1, 5000), (1, 1), (500, 500), *random.integers(1, 3000, (300, 2)).tolist()]:
        assert tuple(run(size)[0]) == transform_boxes(size, np.zeros((0, 4)), steps)[0]
