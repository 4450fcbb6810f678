import json
import pickle
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor
from tests.api.videos import write_video

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
LABELS = ["table", "cup", "cup", "book", "bottle", "chair", "book", "box", "bowl"]
BOXES = np.array(
    [
        [100, 200, 500, 400],
        [150, 170, 190, 215],
        [400, 170, 440, 215],
        [250, 190, 330, 220],
        [340, 130, 370, 215],
        [480, 180, 600, 420],
        [255, 172, 325, 196],
        [200, 165, 255, 212],
        [362, 185, 405, 216],
    ],
    dtype=float,
)


@pytest.fixture(scope="module")
def built_in():
    return SceneGraphPredictor.pretrained()


def jittered(boxes, length, seed=0):
    """Frames in which the boxes are shuffled. Their "order" says which is which."""
    random = np.random.default_rng(seed)
    for _ in range(length):
        order = random.permutation(len(boxes)).tolist()
        moved = boxes + random.normal(0, 2, boxes.shape)
        yield {"boxes": moved[order], "labels": [LABELS[x] for x in order], "order": order}


def top(graph, frame):
    order = frame["order"]
    return [(order[x.subject], x.predicate, order[x.object]) for x in graph.relations[:10]]


def by_ids(graph):
    return {
        (graph.objects[x.subject].id, x.predicate, graph.objects[x.object].id)
        for x in graph.relations
    }


@pytest.mark.parametrize("options", [{"top_k": 10}, {}])
def test_jitter_changes_the_top_10_half_as_often_and_a_real_change_shows(built_in, options):
    still, moved = 0.4 * BOXES, 0.4 * BOXES  # The scene is small, so that the jitter tells.
    moved[7] += [0, 150, 0, 150]  # The box is now on the floor.
    frames = [*jittered(still, 20), *jittered(moved, 10, seed=1)]
    single = [top(built_in(None, x["boxes"], x["labels"], **options), x) for x in frames]
    for given in (frames, [x | {"ids": x["order"]} for x in frames]):
        steady = list(map(top, built_in.stream(given, **options), frames))
        for kind in (set, list):
            few, many = (
                sum(kind(a) != kind(b) for a, b in pairwise(tops[:20])) for tops in (steady, single)
            )
            assert 2 * few <= many > 0
        before, after = (set.intersection(*map(set, x)) for x in (single[:20], single[20:]))
        ended, begun = before.difference(*single[20:]), after.difference(*single[:20])
        assert ended <= set(steady[19]) - set(steady[-1])
        assert begun <= set(steady[-1])
        assert (7, "on", 0) in ended


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": None, "graph_constraint": False, "min_score": 0.01},
        {"top_k": 7, "predicates": "on,near", "relation_nms": True, "merge_iou": 0.5},
        {"top_k": 5, "box_scores": "rank"},
    ],
)
def test_without_memory_a_graph_is_that_of_a_call(built_in, options):
    scores = np.linspace(0.9, 0.4, len(BOXES))
    frames = [x | {"scores": scores} for x in jittered(BOXES, 3)]
    calls = [built_in(None, x["boxes"], x["labels"], scores=scores, **options) for x in frames]

    def graphs(frames, **more):
        return [replace(x, frame=None) for x in built_in.stream(frames, **options, **more)]

    assert graphs(frames, smoothing=0) == calls
    assert graphs(x | {"frame": 30 * n} for n, x in enumerate(frames)) == calls
    smoothed = graphs(frames)
    assert smoothed[0] == calls[0]
    assert smoothed[2].objects == calls[2].objects
    listed = [x.score for x in smoothed[2].relations]
    assert sorted(listed, reverse=True) == listed != [x.score for x in calls[2].relations]


def test_events_tell_every_change_and_survive_a_file(built_in):
    frames = [*jittered(BOXES, 2), *jittered(BOXES[:2], 2), {"boxes": [], "labels": []}]
    frames += jittered(BOXES[:2], 1)
    stream, holding = built_in.open_stream(top_k=4), {}
    for number, frame in enumerate(frames):
        graph = SceneGraph.from_dict(json.loads(json.dumps(stream.update(frame).to_dict())))
        for event in graph.extras["events"]:
            relation = event["subject_id"], event["predicate"], event["object_id"]
            if event["event"] == "begin":
                holding[relation] = number
            else:
                assert holding.pop(relation) == event["since"]
        assert (graph.frame, set(holding)) == (number, by_ids(graph))
    cup_on_table = {"subject": "cup", "subject_id": 2, "predicate": "on", "object": "table"}
    assert {"event": "end", **cup_on_table, "object_id": 1, "since": 5} in stream.finish()
    assert stream.finish() == []


def test_it_reads_no_frame_ahead_and_its_memory_is_bounded(built_in):
    taken = []

    def endless():
        for number in count():
            taken.append(number)
            yield {"boxes": BOXES[:2], "labels": LABELS[:2], "ids": [f"a{number}", f"b{number}"]}

    stream, sizes = built_in.open_stream(), []
    for number, _ in zip(range(90), stream.graphs(endless()), strict=False):
        assert taken[-1] == number
        if number in (44, 89):
            sizes.append(len(pickle.dumps(stream._memory)))
    assert sizes[1] <= 1.01 * sizes[0]


def test_given_ids_stay_with_their_boxes_and_given_pairs_are_all_that_is_listed():
    stream = SceneGraphPredictor.pretrained(label_map={"cup": None}).open_stream()
    frame = {"boxes": BOXES[:6], "labels": LABELS[:6], "ids": list("tcdboh")}
    stream.update(frame)
    graph = stream.update(None, **frame, pairs=[[3, 0]])
    assert [x.id for x in graph.objects] == list("tboh")
    assert by_ids(graph) == {("b", "on", "t")}


def test_a_wrong_frame_is_named_and_does_not_end_the_stream(built_in, caplog):
    stream, good = built_in.open_stream(), {"boxes": BOXES[:2], "labels": LABELS[:2]}
    for wrong, message in [
        (good | {"ids": [1]}, "frame 0: there are 2 boxes and 1 ids"),
        (good | {"ids": [1, 1]}, "frame 0: 2 objects have the id 1"),
        ({"bboxes": BOXES}, "frame 0: has neither an 'image' nor 'boxes'"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.update(wrong)
    graph = stream.update(good | {"camera": "left", "track_ids": [7, 8]})
    assert (graph.frame, graph.extras["camera"], graph.objects[0].id) == (0, "left", 1)
    assert "'bboxes' is only passed on; did you mean 'boxes'?" in caplog.text
    assert "'track_ids' is only passed on; did you mean 'ids'?" in caplog.text
    with pytest.raises(InputError, match="'frame' must be at least 1"):
        stream.update(good | {"frame": 0})
    for frames in (good, "photo.jpg", bytearray(9), np.zeros((4, 4, 3), np.uint8), None):
        with pytest.raises(InputError, match="a stream takes a list"):
            built_in.stream(frames)
    with pytest.raises(InputError, match="a number of frames, must be a whole number"):
        built_in.stream([], smoothing=0.8)


@pytest.mark.parametrize("options", [{}, {"relation_nms": True}, {"fast": True}])
def test_a_video_whose_objects_are_detected(tmp_path, options):
    opts = ["TEST.FAST_PAIRS", 6, "TEST.DETECTIONS_PER_IMAGE", 6]
    predictor = SceneGraphPredictor.from_checkpoint(STORED / "model.pth", opts, **options)
    video = write_video(tmp_path / "clip.avi", 4)
    single = list(predictor.stream(video, smoothing=0, top_k=None))
    graphs = list(predictor.stream(video, top_k=None))
    assert [(x.file_name, x.frame) for x in graphs] == [(str(video), n) for n in range(4)]
    assert [x.objects for x in graphs] == [x.objects for x in single]
    assert graphs[0].objects[0].id in [x.id for x in graphs[-1].objects]
    for earlier, graph in pairwise(graphs):  # No pair drops out while its objects are there.
        present = {x.id for x in graph.objects}
        kept = {(a, b) for a, _, b in by_ids(earlier) if {a, b} <= present}
        assert set() < kept <= {(a, b) for a, _, b in by_ids(graph)}


def test_a_separate_detector_and_a_short_graph(saved, photo):
    predictor = SceneGraphPredictor.pretrained(saved("owlvit"), "cat,sofa,lamp")
    for options in ({}, {"top_k": 5}):
        call = predictor(photo, **options)
        first, second = predictor.stream([photo, photo], **options)
        assert replace(first, frame=None) == replace(second, frame=None) == call
        assert [x.id for x in first.objects] == [x.id for x in second.objects]
        assert second.extras["events"] == []
    assert len(first.extras["events"]) == 5


def test_names_follow_ids_and_not_the_order_of_the_boxes(built_in):
    frames = [{"boxes": BOXES[order], "labels": LABELS[:3]} for order in ([0, 1, 2], [0, 2, 1])]
    first, second = built_in.stream(frames, top_k=2)
    assert first.sentences() == second.sentences()
    assert sorted(first.sentences()) == ["cup 2 on table 1", "cup 3 on table 1"]
    assert "cup 2 on table 1" in first.to_text()
    assert "=" not in first.to_text()


def test_a_batch_is_a_list_of_graphs(built_in):
    graphs = built_in.batch([None, None], [BOXES, BOXES[:2]], [LABELS, LABELS[:2]], top_k=3)
    assert graphs == [built_in(None, BOXES[:n], LABELS[:n], top_k=3) for n in (9, 2)]
