import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor

BOXES = [[10.1, 20.2, 80.3, 90.4], [-5, 60, 400, 200], [100, 100, 100, 100]]
LABELS = ["person", "horse", "hat"]


@pytest.fixture
def image(world):
    return world / "images" / "test_00000.png"


@pytest.fixture
def load(trained):
    return lambda task, **kwargs: SceneGraphPredictor.from_checkpoint(
        trained(task) / "model_final.pth", **kwargs
    )


def test_a_path_a_pil_image_and_a_bgr_array_give_one_graph(load, image):
    predictor = load("sgdet")
    graph = predictor(image)
    assert (graph.file_name, graph.width, graph.height) == (str(image), 320, 256)
    assert len(graph.relations) == 20
    assert SceneGraph.from_dict(graph.to_dict()) == graph
    for same in (Image.open(image), cv2.imread(str(image))):
        assert (predictor(same).objects, predictor(same).relations) == (
            graph.objects,
            graph.relations,
        )


def test_the_checkpoint_is_all_that_it_needs(trained, image, tmp_path, monkeypatch):
    shutil.copy(trained("sgdet") / "model_final.pth", tmp_path / "m.pth")
    monkeypatch.chdir(tmp_path)
    opts = ["TEST.DETECTIONS_PER_IMAGE", 3, "DATASETS.TRAIN", "gone.jsonl"]
    assert len(SceneGraphPredictor.from_checkpoint("m.pth", opts=opts)(image).objects) == 3


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_given_boxes_come_back_as_they_are(load, image, task):
    graph = load(task)(image, np.array(BOXES), LABELS, top_k=None)
    assert [list(item.box) for item in graph.objects] == BOXES
    assert len({(each.subject, each.object) for each in graph.relations}) == 6
    if task == "sgcls":
        assert graph == load(task)(image, BOXES, top_k=None)
    else:
        assert [(item.label, item.score) for item in graph.objects] == [(x, 1) for x in LABELS]


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_boxes_give_no_relations(load, image, count):
    graph = load("predcls")(image, BOXES[:count], LABELS[:count])
    assert (len(graph.objects), graph.relations) == (count, [])


def test_dlfe_divides_the_biased_scores_and_the_constraint_keeps_the_best(load, image):
    def scores(predictor, **options):
        relations = predictor(image, BOXES, LABELS, top_k=None, **options).relations
        assert [x.score for x in relations] == sorted((x.score for x in relations), reverse=True)
        return {(x.subject, x.object, x.predicate): x.score for x in relations}

    predictor = load("predcls")
    estimates = predictor.model.roi_heads.relation.scorings["dlfe"].label_frequencies.tolist()
    frequency = dict(zip(predictor.vocabulary.predicates, estimates, strict=False))
    biased = scores(load("predcls", scoring="biased"), graph_constraint=False)
    debiased = scores(predictor, graph_constraint=False)
    assert len(biased) == 6 * len(frequency)
    assert debiased == pytest.approx({k: v / (frequency[k[2]] + 1e-5) for k, v in biased.items()})
    for key, score in scores(predictor).items():
        assert score == max(value for other, value in debiased.items() if other[:2] == key[:2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs the objects' boxes"),
        ({"boxes": BOXES}, "3 boxes and 0 labels"),
        ({"boxes": BOXES, "labels": ["person", "hrose", "hat"]}, "unknown class 'hrose'.*'horse'"),
        ({"boxes": [[5, 5, 1, 9]], "labels": ["hat"]}, "box 0 is reversed"),
        ({"boxes": BOXES, "labels": LABELS, "top_k": -1}, "top_k"),
    ],
)
def test_mistakes_are_named(load, image, arguments, message):
    with pytest.raises(InputError, match=message):
        load("predcls")(image, **arguments)


def test_instances_of_another_detector_are_scaled_and_named(load, image):
    found = Instances(
        (128, 160), pred_boxes=Boxes(torch.tensor([[5.0, 10, 40, 45], [0, 30, 90, 99]]))
    )
    found.pred_classes = torch.tensor([1, 0])
    predictor = load("predcls", label_map={"pony": "horse"})
    expected = predictor(image, [[10, 20, 80, 90], [0, 60, 180, 198]], ["person", "horse"])
    assert predictor(image, found, class_names=["Pony", " PERSON"]) == expected
    found.pred_classes = torch.tensor(predictor.vocabulary.class_indices(["person", "horse"]))
    assert predictor(image, found) == expected
    assert found.pred_boxes.tensor[0, 0] == 5


def test_what_is_transparent_is_white(load):
    predictor = load("sgdet")
    clear = Image.new("RGBA", (40, 30), (255, 0, 0, 0))
    assert predictor(clear) == predictor(Image.new("RGB", (40, 30), "white"))
