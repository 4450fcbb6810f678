"""The tables that KERN, GB-Net, GPS-Net and PE-Net take from the data, on a worked example."""

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import InputError
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.data.formats import read_annotations
from sgg_d2.engine.preparation import start_relation_head
from sgg_d2.modeling.predictors import kern
from sgg_d2.modeling.predictors.knowledge_graph import KnowledgeGraph, likeness_edges, pool
from tests.support import HEAD, random_input, tiny_config, write_image, write_lines

CAT, DOG, MAT, NEAR, SITTING_ON, BACKGROUND = 0, 1, 2, 0, 1, -1
NEST, FAR = [0, 0, 10, 10], [30, 20, 39, 29]
SCENES = [
    (["cat", "cat", "mat"], [NEST] * 3, [(0, "sitting on", 2), (1, "sitting on", 2)]),
    (["cat", "dog", "mat"], [NEST] * 3, [(1, "near", 0), (1, "sitting on", 2)]),
    (["dog", "mat"], [NEST, FAR], [(0, "near", 1)]),  # Not counted: its boxes are apart.
    (["cat", "dog"], [NEST] * 2, []),  # Nor this, which has no relation.
]


@pytest.fixture
def started(tmp_path):
    records = [
        {
            "file_name": write_image(tmp_path / f"{number}.png").name,
            "width": 40,
            "height": 30,
            "objects": [{"label": x, "box": box} for x, box in zip(labels, boxes, strict=True)],
            "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in relations],
        }
        for number, (labels, boxes, relations) in enumerate(SCENES)
    ]
    training = read_annotations(write_lines(tmp_path / "train.jsonl", records))
    assert training.vocabulary.classes == ("cat", "dog", "mat")

    def start(name, *opts):
        sizes = "MODEL.ROI_HEADS.NUM_CLASSES", 3, HEAD + "NUM_PREDICATES", 2
        cfg = tiny_config("sgcls", *sizes, *opts, file=SHIPPED_CONFIGS / "demo" / f"{name}.yaml")
        model = build_model(cfg)
        start_relation_head(model, training, cfg)
        return model.roi_heads.relation.predictor

    return start


def assert_equal(found, expected):
    torch.testing.assert_close(found, torch.tensor(expected, dtype=found.dtype))


@pytest.mark.parametrize("limit", [10**6, 10])
def test_kerns_tables_are_shares_of_the_images_and_of_the_pairs(started, monkeypatch, limit):
    monkeypatch.setattr("sgg_d2.structures.statistics.MAX_DENSE_ENTRIES", limit)
    predictor = started("kern")
    assert (predictor.prior.seen_pairs is None) == (limit > 10)
    assert_equal(
        predictor.object_network.cooccurrence,
        [[1 / 2, 1 / 2, 1, 0], [1, 0, 1, 0], [1, 1 / 2, 0, 0], [0, 0, 0, 0]],
    )
    # Cat and mat are three pairs, two of them related, and background starts at 1.
    shares = predictor.prior.look_up(torch.tensor([CAT, MAT]), torch.tensor([MAT, CAT]))
    assert_equal(shares, [[0, 2 / 6, 4 / 6], [0, 0, 1]])


def test_gpsnets_table_is_softened_and_counts_background_only_where_labels_are_related(started):
    # The cat and mat of the second image do not count, since no cat has a relation to a mat there.
    shares = torch.tensor([0, 2, 1 + 2]) / 5.001
    torch.testing.assert_close(started("gpsnet").frequency.bias[CAT, MAT], shares.log_softmax(0))


def test_gbnets_edges_are_counted(started):
    graph = started("gbnet", HEAD + "GBNET.EDGE_TYPES", [4, 2, 2, 2]).graph
    its_objects, its_subjects, together, likeness = graph.edges("class", "class")
    assert_equal(its_objects[:, DOG], [1 / 2, 0, 1 / 2, 0])
    assert_equal(its_subjects[:, MAT], [2 / 3, 1 / 3, 0, 0])
    assert_equal(together[:, CAT], [1 / 2, 1 / 2, 1, 0])
    assert not likeness.any()
    subjects, objects = graph.edges("class", "predicate")[:, :, SITTING_ON]
    assert_equal(torch.stack([subjects, objects]), [[2 / 3, 1 / 3, 0, 0], [0, 0, 1, 0]])
    as_subject, as_object = graph.edges("predicate", "class")[:, :, CAT]
    assert_equal(torch.stack([as_subject, as_object]), [[0, 2 / 3, 0], [1 / 3, 0, 0]])
    assert_equal(graph.edges("predicate", "predicate")[0], [[0, 1, 0], [1, 1, 0], [0, 0, 0]])
    assert not graph.vectors["class"].weight[BACKGROUND].any()


def test_gbnet_takes_outside_knowledge_where_it_has_room(started, tmp_path):
    (tmp_path / "facts.csv").write_text("mat,used for,sitting on,0.5\n")
    opts = HEAD + "GBNET.KNOWLEDGE", str(tmp_path / "facts.csv")
    with pytest.raises(InputError, match=r"EDGE_TYPES must be at least \[4, 3, 3, 2\]"):
        started("gbnet", *opts, HEAD + "GBNET.EDGE_TYPES", [4, 2, 2, 2])
    graph = started("gbnet", *opts).graph
    assert graph.edges("class", "predicate")[2].nonzero().tolist() == [[MAT, SITTING_ON]]
    assert graph.edges("predicate", "class")[2, SITTING_ON, MAT] == 0.5


def test_likeness_joins_the_five_nearest_names_both_ways():
    angles = {str(degrees): np.radians(degrees) for degrees in (0, 1, 2, 3, 4, 5, 40)}
    vectors = {name: np.array([np.cos(x), np.sin(x)]) for name, x in angles.items()}
    weights = likeness_edges("class", [*vectors, "unknown"], vectors).weights
    assert weights[6].tolist() == weights[:, 6].tolist() == [0, 1, 1, 1, 1, 1, 0, 0]
    assert not weights[7].any()


def test_a_predicate_starts_from_the_mean_of_its_words(started, tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 0\nsitting 2 4\non 0 2\nnear 5 5\n")
    opts = HEAD + "WORD_VECTORS", str(tmp_path / "glove.txt"), HEAD + "EMBEDDING_DIM", 2
    assert_equal(started("penet", *opts).predicate_embedding.weight[:2], [[5, 5], [1, 3]])
    assert_equal(
        started("gbnet", *opts).graph.vectors["predicate"].weight, [[5, 5], [1, 3], [0, 0]]
    )


def test_kern_in_blocks_has_the_losses_and_gradients_of_one_block(monkeypatch):
    def step():
        torch.manual_seed(0)
        model = build_model(tiny_config("predcls", file=SHIPPED_CONFIGS / "demo" / "kern.yaml"))
        model([random_input(5)])["loss_predicate"].backward()
        return {key: x.grad for key, x in model.named_parameters() if x.requires_grad}

    whole = step()
    monkeypatch.setattr(kern, "_ENTRIES_PER_BLOCK", 3 * 5 * 32)
    torch.testing.assert_close(step(), whole)


def test_kern_refuses_a_classifier_that_would_not_fit_in_memory():
    opts = "MODEL.ROI_HEADS.NUM_CLASSES", 1800, HEAD + "KERN.READOUT_DIM", 512
    with pytest.raises(InputError, match=r"for 1,800 names .*READOUT_DIM to 77"):
        build_model(tiny_config("sgcls", *opts, file=SHIPPED_CONFIGS / "demo" / "kern.yaml"))
    model = build_model(tiny_config("predcls", *opts, file=SHIPPED_CONFIGS / "demo" / "kern.yaml"))
    assert model.roi_heads.relation.predictor.object_network is None


def test_gbnet_refuses_edges_that_would_not_fit_in_memory():
    with pytest.raises(InputError, match="20,000 classes and 4 predicates would have"):
        KnowledgeGraph(20_000, 4, 8, [9, 3, 3, 4])


def test_pooling_many_large_messages_does_not_overflow_in_float16():
    with torch.autocast("cpu", torch.float16):
        assert_equal(pool(torch.ones(1024, 2), torch.full((1024, 1), 70.0)), [[70], [70]])
