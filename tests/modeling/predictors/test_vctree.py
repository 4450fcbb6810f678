import math

import pytest
import torch

from sgg_d2.layers.boxes import ContinuousBoxes, summarize_overlaps
from sgg_d2.modeling.predictors.trees import (
    ABSENT,
    BiTreeLSTM,
    Forest,
    binarize,
    maximum_spanning_tree,
)
from sgg_d2.modeling.predictors.vctree import tree_loss
from tests.support import HEAD, random_input, tiny_model


def slow_prim(scores):
    inside, edges = [int(scores.mean(1).argmax())], []
    while len(inside) < len(scores):
        options = [(p, q) for p in inside for q in range(len(scores)) if q not in inside]
        edges.append(max(options, key=lambda edge: scores[edge]))  # The first of equals.
        inside.append(edges[-1][1])
    return [(ABSENT, inside[0]), *edges]


@pytest.mark.parametrize("distinct_values", [1, 2, 3, 1000])
def test_the_tree_breaks_ties_as_a_plain_search_does(distinct_values):
    torch.manual_seed(0)
    for size in range(1, 12):
        scores = torch.randint(distinct_values, (size, size)).float()
        assert maximum_spanning_tree(scores) == slow_prim(scores)


def test_first_children_go_left_and_siblings_right():
    edges = [(ABSENT, 2), (2, 0), (0, 4), (2, 3), (2, 1)]
    assert binarize(edges).tolist() == [[4, 3], [-1, -1], [0, -1], [-1, 1], [-1, -1]]


def slow_cell(cell, inputs, *neighbours):
    gates = cell.from_input(inputs) + sum(
        layer(state) for layer, (state, _) in zip(cell.from_neighbours, neighbours, strict=True)
    )
    write, read, *keeps, candidate, highway = gates.split(3)
    memory = write.sigmoid() * candidate.tanh()
    memory = memory + sum(k.sigmoid() * m for k, (_, m) in zip(keeps, neighbours, strict=True))
    highway = highway.sigmoid()
    return highway * read.sigmoid() * memory.tanh() + (1 - highway) * cell.carry(inputs), memory


def test_walking_by_level_equals_walking_by_node():
    torch.manual_seed(0)
    forest = Forest([torch.rand(size, size) for size in (6, 0, 1, 9)])
    encoder, inputs, nothing = BiTreeLSTM(4, 6), torch.randn(16, 4), (torch.zeros(3),) * 2
    parent_of = {child: node for node, both in enumerate(forest.children) for child in both}

    def up(node):
        if node == ABSENT:
            return nothing
        return slow_cell(encoder.upward, inputs[node], *map(up, forest.children[node]))

    def down(node):
        above = down(parent_of[node]) if node in parent_of else nothing
        return slow_cell(encoder.downward, inputs[node], above)

    expected = torch.stack([torch.cat([up(node)[0], down(node)[0]]) for node in range(16)])
    torch.testing.assert_close(encoder(inputs, forest), expected)
    assert len(forest.levels) <= 9


def test_cells_start_orthogonal_and_inclined_to_remember():
    encoder = BiTreeLSTM(5, 6)
    for block in encoder.upward.from_input.weight.split(3):
        torch.testing.assert_close(block @ block.T, torch.eye(3))
    assert encoder.upward.from_neighbours[1].bias[::3].tolist() == [0, 0, 0.5, 0.5, 0, 0]
    assert encoder.downward.from_neighbours[0].bias[::3].tolist() == [0, 0, 1, 0, 0]


def test_the_tree_loss_weighs_images_equally():
    logits = [torch.zeros(3, 3), torch.zeros(0, 0), torch.full((1, 1), math.log(3))]
    related = [torch.eye(3).bool(), torch.zeros(0, 0).bool(), torch.zeros(1, 1).bool()]
    assert tree_loss(logits, related).item() == pytest.approx((math.log(2) + math.log(4)) / 2)


def test_the_tree_loss_alone_trains_the_edge_scorer_and_nothing_else():
    model = tiny_model("sgcls", HEAD + "PREDICTOR", "VCTree").train()
    for name, loss in model([random_input(5)]).items():
        model.zero_grad()
        loss.backward(retain_graph=True)
        reached = {
            "edge_scorer" in key for key, x in model.named_parameters() if x.grad is not None
        }
        assert reached == {name == "loss_tree"}


def test_the_overlap_summary_counts_the_box_itself():
    boxes = torch.tensor([[0.0, 0, 1024, 512], [512, 0, 1024, 512], [0, 600, 10, 610]])
    assert summarize_overlaps(boxes, ContinuousBoxes())[0].tolist() == [
        2,
        0.75,
        1.5,
        0.375,
        0.75,
        0.5,
    ]
