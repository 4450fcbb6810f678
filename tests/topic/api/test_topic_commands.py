import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor
from sgg_d2.cli import main
from sgg_d2.structures import CallOptions, GraphObject, GraphRelation
from sgg_d2.topic import ImageSearch, TopicPredictor, TopicTrainer, TripletRanker, draw_topic_graph
from sgg_d2.topic.api.triplets import rerank
from sgg_d2.topic.structures import Description
from sgg_d2.visualization import write_gallery
from tests.support import read_lines, write_lines
from tests.topic.support import IMPORTANCE, run_opts, tiny_config


def topic(*arguments):
    return main(["topic", *map(str, arguments)])


@pytest.fixture(scope="module")
def scene(topic_world):
    record = read_lines(topic_world / "test.jsonl")[0]
    boxes, labels = ([x[key] for x in record["objects"]] for key in ("box", "label"))
    return topic_world / record["file_name"], boxes, labels


def test_predict_writes_what_score_reads(topic_world, topic_weights, tmp_path, capsys):
    test, graphs = topic_world / "test.jsonl", tmp_path / "graphs.jsonl"
    predict = ["predict", "--weights", topic_weights("importance"), "--output", tmp_path]
    assert topic(*predict, "--boxes", test, "--top-k", 3) == 0
    for found, given in zip(read_lines(graphs), read_lines(test), strict=True):
        assert found["objects"] == [x | {"score": 1} for x in given["objects"]]
        scores = [x["score"] for x in found["relations"] if x["sentence"]]
        assert scores == sorted(scores, reverse=True)
        assert (len(scores), len(found["captions"])) == (3, 1)
    assert len(list(tmp_path.glob("pictures/*.png"))) == 4
    assert found["captions"][0] in (tmp_path / "gallery.html").read_text()

    assert topic(*predict, "--boxes", test, "--top-k", "all", "--no-pictures") == 0
    capsys.readouterr()
    score = ["score", "--ground-truth", test, "--predictions", graphs, "--no-meteor", "--json"]
    assert topic(*score, "--cutoffs", 200) == 0
    assert json.loads(capsys.readouterr().out)["important_relations"]["important-R-ns@200"] == 100


def test_a_lower_precision_gives_nearly_the_same_importance(topic_weights, scene):
    exact, rough = (
        TopicPredictor(topic_weights("importance"), ["TEST.PRECISION", name]).explain(*scene, 0)[1]
        for name in ("float32", "bfloat16")
    )
    assert not torch.equal(rough.importance, exact.importance)
    torch.testing.assert_close(rough.importance, exact.importance, rtol=0.1, atol=0)


def test_a_model_that_was_trained_in_bfloat16_predicts_in_float32(
    topic_world, topic_weights, scene, tmp_path
):
    opts = run_opts(topic_world, tmp_path, topic_weights("captioner"))
    opts += ["SOLVER.PRECISION", "bfloat16", "TEST.PRECISION", "bfloat16", "TEST.FAST", True]
    TopicTrainer(tiny_config("importance", *opts, "SOLVER.MAX_ITER", 1)).train()
    default, exact = (
        TopicPredictor(tmp_path / "model_final.pth", opts).explain(*scene, 0)[1]
        for opts in ([], ["TEST.PRECISION", "float32"])
    )
    assert torch.equal(default.importance, exact.importance)


def test_two_threads_share_a_model_and_keep_their_own_top_k(topic_weights, scene):
    predictor = TopicPredictor(topic_weights("importance"), ["TOPIC.TEST.DECODED_PAIRS", 3])
    ranker = predictor.model.head.ranker
    alone = [predictor(*scene, top_k) for top_k in (1, 5)]
    both_have_begun = threading.Barrier(2, timeout=60)

    def wait_for_the_other(*_):
        both_have_begun.wait()

    predictor.model.backbone.register_forward_hook(wait_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda top_k: predictor.explain(*scene, top_k), (1, 5)))
    assert [len(description.sentences) for _, description in results] == [1, 5]
    assert [graph for graph, _ in results] == alone
    assert predictor.model.head.ranker is ranker


def test_a_detectors_instances_give_the_graph_of_their_boxes_and_labels(topic_weights, scene):
    image, boxes, labels = scene
    predictor, names = TopicPredictor(topic_weights("importance")), sorted(set(labels))
    with Image.open(image) as picture:
        twice_the_size = 2 * picture.height, 2 * picture.width
    found = Instances(twice_the_size, pred_boxes=Boxes(2 * torch.tensor(boxes)))
    found.scores = torch.full((len(boxes),), 0.9)
    expected = predictor(image, torch.tensor(boxes).float(), labels)
    assert [item.label for item in expected.objects] == labels
    expected.objects = [replace(x, score=found.scores[0].item()) for x in expected.objects]
    found.pred_classes = torch.tensor(predictor.vocabulary.class_indices(labels))
    assert predictor(image, found) == expected
    found.pred_classes = torch.tensor([names.index(label) for label in labels])
    assert predictor(image, found, class_names=names) == expected


def test_the_precision_may_come_with_the_call(topic_weights, scene):
    default = TopicPredictor(topic_weights("importance"))
    rough = TopicPredictor(topic_weights("importance"), ["TEST.PRECISION", "bfloat16"])
    arguments = default.read_call(*scene)
    output = default.output_for(*arguments, options=CallOptions(precision=torch.bfloat16))
    assert output["graph"] == rough.output_for(*arguments)["graph"]
    assert output["graph"] != default.output_for(*arguments)["graph"]


def test_without_boxes_the_detector_finds_them(topic_weights, scene):
    graph, description = TopicPredictor(topic_weights("importance")).explain(scene[0], top_k=2)
    assert (len(graph.objects), len(graph.relations), len(description.sentences)) == (4, 2, 2)
    assert all(item.label and 0 < item.score < 1 for item in graph.objects)
    assert description.word_attention.shape == (len(graph.captions[0].split()), 4)
    assert len(description.pairs) == len(description.importance) == 12


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_boxes_give_no_relation(count, topic_weights, scene):
    image, boxes, labels = scene
    predictor = TopicPredictor(topic_weights("importance"))
    graph, description = predictor.explain(image, boxes[:count], labels[:count])
    assert (len(graph.objects), len(graph.captions), graph.relations) == (count, count, [])
    assert draw_topic_graph(np.zeros((256, 320, 3), np.uint8), graph, description).width > 700


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scan", [], "is a SCAN model, and this needs a TopicGraphHead one"),
        ("motifs", [], "is not a topic model"),
        ("captioner", ["--ranking", "importance"], "needs a model with an importance head"),
        ("captioner", ["--ranking", "best"], "unknown TOPIC.RANKING 'best'"),
        ("importance", ["--importance-weight", 2], "--importance-weight needs --triplets"),
    ],
)
def test_mistakes_are_named(
    name, options, message, topic_weights, trained, scene, tmp_path, capsys
):
    weights = trained("predcls") / "model_final.pth" if name == "motifs" else topic_weights(name)
    assert topic("predict", scene[0], "--weights", weights, "--output", tmp_path, *options) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("weight", "predicates", "scores"),
    [
        (0, ["on", "under", "near"], [0.6, 0.3, 0.1]),
        (1, ["under", "on", "near"], [0.45, 0.3, 0.05]),
        (math.inf, ["under", "on", "near"], [0.75, 0.25, 0.25]),
    ],
)
def test_importance_weighs_a_triplets_score(weight, predicates, scores):
    rows = [(0, "on", 1, 0.6), (1, "under", 0, 0.3), (0, "near", 1, 0.1)]
    graph = SceneGraph(relations=[GraphRelation(*row) for row in rows])
    pairs, importance = torch.tensor([[1, 0], [0, 1]]), torch.tensor([0.75, 0.25])
    ranked = rerank(graph, Description(pairs=pairs, importance=importance), weight).relations
    assert [x.predicate for x in ranked] == predicates
    assert [x.score for x in ranked] == pytest.approx(scores)


def test_triplets_keep_their_predicates_and_at_weight_0_their_order(topic_weights, trained, scene):
    motifs = SceneGraphPredictor.from_checkpoint(trained("predcls") / "model_final.pth")
    plain = motifs(*scene, top_k=None).relations
    same, weighed = (
        TripletRanker(topic_weights("importance"), triplets=motifs, weight=weight)(*scene, None)
        for weight in (0, 8)
    )
    assert same.relations == plain
    before, after = (
        [(x.subject, x.predicate, x.object) for x in r] for r in (plain, weighed.relations)
    )
    assert before != after
    assert sorted(before) == sorted(after)


def test_captions_alone_train_a_head_for_triplets(topic_world, trained, scene, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    opts = [*run_opts(topic_world, first), "TOPIC.RELATION_WEIGHT", 0]
    TopicTrainer(tiny_config("captioner", *opts)).train()
    opts = [*run_opts(topic_world, second, first / "model_final.pth"), IMPORTANCE + "INPUT", "SO"]
    TopicTrainer(tiny_config("importance", *opts)).train()
    motifs = SceneGraphPredictor.from_checkpoint(trained("predcls") / "model_final.pth")
    ranker = TripletRanker(second / "model_final.pth", triplets=motifs, weight=math.inf)
    assert sum(x.score for x in ranker(*scene, None).relations) == pytest.approx(1)


def test_predict_ranks_the_triplets_of_a_detecting_model(topic_weights, trained, scene, tmp_path):
    models = ["--weights", topic_weights("importance")]
    models += ["--triplets", trained("sgdet") / "model_final.pth", "--importance-weight", "inf"]
    assert topic("predict", scene[0], *models, "--output", tmp_path) == 0
    (graph,) = read_lines(tmp_path / "graphs.jsonl")
    assert len(graph["relations"]) == 20
    assert not any("sentence" in relation for relation in graph["relations"])


def test_search_lists_the_best_images_and_goes_on_past_a_bad_one(
    topic_world, topic_weights, tmp_path, capsys
):
    images = sorted(topic_world.glob("images/test_*"))
    (tmp_path / "broken.png").write_text("no picture")
    index = ImageSearch(topic_weights("scan"))
    for image in images:
        index.add(image)
    expected = [f"{score:.3f}\t{name}" for name, score in index.search("a zebra on a box", 2)]
    search = ["--weights", topic_weights("scan"), "--top-k", 2]
    assert topic("search", "A zebra on a box.", *images, tmp_path, *search) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines() == expected
    assert "does not know these words: zebra" in printed.err
    assert "broken.png: is not an image" in printed.err
    with pytest.raises(InputError, match="knows no word of 'zebra'"):
        index.search("zebra")


def test_caption_adds_one_to_each_graph(topic_world, topic_weights, tmp_path):
    first, second, *_ = read_lines(topic_world / "test.jsonl")
    records = [first, second | {"relations": []}, second | {"relations": [], "objects": []}]
    records = [x | {"file_name": str(topic_world / x["file_name"])} for x in records]
    source, output = write_lines(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"
    weights = topic_weights("top_relations")
    assert topic("caption", source, "--weights", weights, "--output", source) == 1
    assert topic("caption", source, "--weights", weights, "--output", output) == 0
    for before, after in zip(records, read_lines(output), strict=True):
        assert after.pop("captions", None) != before.pop("captions")
        assert after == before


def test_the_picture_shades_each_word_and_the_gallery_escapes_text(tmp_path):
    objects = [GraphObject((0, 0, 9, 9), "cat"), GraphObject((9, 9, 20, 20), "mat")]
    relation = GraphRelation(0, "on", 1, 0.5, sentence="the <UNK> is on the mat")
    graph, image = (
        SceneGraph(objects, [relation], captions=["<i> cat"]),
        np.zeros((30, 40, 3), "u1"),
    )

    def darkest_cells(attention):
        rows = torch.tensor(attention)
        picture = draw_topic_graph(image, graph, Description("<i> cat", rows, rows.amax(dim=0)))
        assert isinstance(picture, Image.Image)
        return (np.asarray(picture) == (30, 58, 138)).all(axis=2).sum()

    assert darkest_cells([[0.5, 0.5]] * 2) == 0
    assert 0 < darkest_cells([[1, 0], [0.5, 0.5]]) < darkest_cells([[1.0, 0], [0, 1]])
    write_gallery(tmp_path / "gallery.html", [(image, graph)])
    page = (tmp_path / "gallery.html").read_text()
    assert "the &lt;UNK&gt; is on the mat" in page
    assert "&lt;i&gt; cat" in page
