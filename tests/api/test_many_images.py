"""`predict_many` and `predict --batch-size` give the graphs of single calls."""

import signal
import threading
from concurrent.futures import CancelledError
from itertools import islice, repeat

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.api.selection import Selection
from sgg_d2.batch.inputs import open_requests
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.cli import main
from sgg_d2.data.images import read_image
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.detector import Detector
from sgg_d2.precision import has_int8
from sgg_d2.structures import SceneGraph
from tests.support import read_lines

SIZES = [(64, 48), (48, 64), (128, 96), (64, 48), (48, 64)]  # The third is resized as the first.
BOXES, LABELS = [[2, 4, 22, 20], [10, 5, 36, 35], [0, 30, 40, 44]], ["hat", "person", "table"]
OPTS = ["TEST.DETECTIONS_PER_IMAGE", "5", "INPUT.MIN_SIZE_TEST", "48", "MODEL.DEVICE", "cpu"]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "in").mkdir()
    paths = [tmp_path / "in" / f"{number}.png" for number in range(len(SIZES))]
    for number, (path, size) in enumerate(zip(paths, SIZES, strict=True)):
        patches = np.random.default_rng(number).integers(256, size=(6, 6, 3), dtype=np.uint8)
        Image.fromarray(patches).resize(size).save(path)
    return paths


@pytest.fixture(scope="module")
def weights(trained):
    return trained("sgdet") / "model_final.pth"


@pytest.fixture(scope="module")
def predictor(weights):
    return SceneGraphPredictor.from_checkpoint(weights, OPTS)


@pytest.fixture
def model_calls(monkeypatch):
    """Has the `sizes` of the model's batches, and calls any `hook` with each batch first."""
    inference = SceneGraphRCNN.inference

    def spy(model, inputs):
        spy.sizes.append(len(inputs))
        spy.hook(inputs)
        return inference(model, inputs)

    spy.sizes, spy.hook = [], lambda inputs: None
    monkeypatch.setattr(SceneGraphRCNN, "inference", spy)
    return spy


@pytest.fixture
def predict(weights, tmp_path):
    def run(*arguments):
        options = [tmp_path / "in", "--weights", weights, "--output", tmp_path / "out", *arguments]
        status = main(["predict", *map(str, options), "--opts", *OPTS])
        return status, list(map(SceneGraph.from_dict, read_lines(tmp_path / "out/graphs.jsonl")))

    return run


def assert_same(graphs, expected):
    def figures(graph):
        return [x for item in graph.objects for x in (*item.box, item.score)] + [
            edge.score for edge in graph.relations
        ]

    for graph, single in zip(graphs, expected, strict=True):
        assert graph.triplets() == single.triplets()
        assert (graph.file_name, graph.width) == (single.file_name, single.width)
        assert figures(graph) == pytest.approx(figures(single), rel=1e-4, abs=1e-6)
    assert any(graph.relations for graph in expected)


def test_images_of_one_resized_shape_share_a_batch(predictor, files, model_calls):
    graphs = list(predictor.predict_many(files, batch_size=4, top_k=3))
    assert model_calls.sizes == [3, 1, 1]
    assert_same(graphs, [predictor(file, top_k=3) for file in files])


def test_a_gpu_gets_batches_by_default_and_a_cpu_does_not(weights, files, model_calls, gpu):
    for device in ("cpu", "cuda"):
        loaded = SceneGraphPredictor.from_checkpoint(weights, [*OPTS, "MODEL.DEVICE", device])
        assert [x.file_name for x in loaded.predict_many(files)] == list(map(str, files))
    assert model_calls.sizes == [1, 1, 1, 1, 1, 3, 2]


def test_each_image_has_its_own_boxes_labels_and_pairs(predictor, files):
    columns = {
        "boxes": [BOXES, None, BOXES, BOXES[:2], []],
        "labels": [LABELS, None, None, LABELS[:2], None],
        "pairs": [None, None, None, [(1, 0)], None],
        "scores": [[0.5, 0.9, 1.0], None, None, None, None],
    }
    options = {"box_scores": "rank", "scoring": "biased"}
    expected = [
        predictor(file, **{name: column[i] for name, column in columns.items()}, **options)
        for i, file in enumerate(files)
    ]
    assert_same(predictor.predict_many(files, **columns, **options, batch_size=5), expected)
    for boxes, message in [([BOXES], "no entry for image 1"), ([BOXES] * 6, "more entries")]:
        with pytest.raises(InputError, match=message):
            list(predictor.predict_many(files, boxes))
    with pytest.raises(InputError, match="takes a list of images"):
        predictor.predict_many(files[0])


def test_an_endless_camera_may_reuse_its_array(predictor, files):
    frames, buffer = [cv2.imread(str(files[i])) for i in (0, 3)], np.empty((48, 64, 3), np.uint8)

    def camera():
        for pair in repeat(frames):
            for frame in pair:
                buffer[:] = frame
                yield buffer

    graphs = islice(predictor.predict_many(camera(), batch_size=2), 2)
    assert_same(graphs, list(map(predictor, frames)))


@pytest.mark.parametrize("make", [np.array, torch.tensor, list])
def test_a_tracker_may_move_its_boxes_in_place(predictor, files, make, monkeypatch):
    steps = [[[x + step for x in box] for box in BOXES] for step in range(2)]
    expected = [predictor(file, boxes) for file, boxes in zip(files, steps, strict=False)]
    has_moved, read_call = threading.Event(), predictor.read_call

    def tracker():
        boxes = make(steps[0])
        yield boxes
        boxes[:] = make(steps[1])
        has_moved.set()
        yield boxes

    def read_late(*arguments, **options):
        assert has_moved.wait(10)
        return read_call(*arguments, **options)

    monkeypatch.setattr(predictor, "read_call", read_late)
    assert_same(predictor.predict_many(files[:2], tracker()), expected)


def test_a_bad_image_raises_after_the_earlier_graphs(predictor, files):
    files[2].write_text("no image")
    graphs = []
    with pytest.raises(InputError, match=r"image 2: .*2\.png: is not an image"):
        graphs.extend(predictor.predict_many(files, batch_size=4))
    assert_same(graphs, list(map(predictor, files[:2])))


class Halving(Detector):
    """Looks at images of half the size, and is the surer the brighter their first pixel is."""

    def __init__(self):
        super().__init__("halving", LABELS)
        self.sizes, self.threads = [], set()

    def resize_ahead(self, rgb):
        self.threads.add(threading.current_thread())
        return rgb[::2, ::2]

    def candidates(self, rgb, classes):
        scores = torch.tensor(0.5 + rgb[0, 0] / 600)
        return torch.tensor(BOXES) / 2, torch.arange(3), scores

    def candidates_of_batch(self, rgbs, classes):
        self.sizes.append(len(rgbs))
        return [Halving.candidates(self, rgb, classes) for rgb in rgbs]


class Doubtful(Halving):
    """Knows nothing of `resize_ahead`, and expects the whole image, as one that tiles would."""

    def candidates(self, rgb, classes):
        assert rgb.shape[1::-1] in SIZES
        corners, labels, scores = super().candidates(rgb[::2, ::2], classes)
        return corners * 2, labels, scores / 2


@pytest.mark.parametrize(("kind", "sizes"), [(Halving, [3, 2]), (Doubtful, [])])
def test_a_separate_detector_gets_batches_that_other_threads_resized(weights, files, kind, sizes):
    detector = kind()
    predictor = SceneGraphPredictor.from_checkpoint(weights, OPTS, detector=detector)
    graphs = list(predictor.predict_many(files, batch_size=3))
    assert detector.sizes == sizes
    assert threading.current_thread() not in detector.threads
    assert bool(detector.threads) == (kind is Halving)
    assert sorted(list(x.box) for x in graphs[0].objects) == sorted(BOXES)
    assert_same(graphs, list(map(predictor, files)))


@pytest.mark.parametrize("method", ["__call__", "run", "output_for"])
def test_no_method_of_a_subclass_is_passed_over(weights, files, method, monkeypatch):
    calls = []

    def counted(*arguments, **options):
        calls.append(threading.current_thread())
        return getattr(SceneGraphPredictor, method)(*arguments, **options)

    subclass = type("Counting", (SceneGraphPredictor,), {method: counted})
    predictor, warnings = subclass.from_checkpoint(weights, OPTS), []
    monkeypatch.setattr("sgg_d2.api.pipeline.logger.warning", warnings.append)
    assert len(list(predictor.predict_many(files, batch_size=4))) == 5
    assert calls == [threading.current_thread()] * 5
    assert warnings == ["This model takes one image at a time, whatever the batch size."]
    with pytest.raises(InputError, match="batch_size"):
        predictor.predict_many(files, batch_size=0)


def test_a_subclass_may_have_a_prepare_of_its_own(weights, predictor, files):
    subclass = type("Warming", (SceneGraphPredictor,), {"prepare": lambda self: None})
    graphs = subclass.from_checkpoint(weights, OPTS).predict_many(files[:2])
    assert_same(graphs, list(map(predictor, files[:2])))


@pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this processor has no int8")
def test_a_detector_without_int8_says_so(weights, monkeypatch):
    warnings = []
    monkeypatch.setattr("sgg_d2.api.finding.build_detector", lambda *arguments: Halving())
    monkeypatch.setattr("sgg_d2.api.finding.logger.warning", lambda *x: warnings.append(x))
    for speed in ({"fast": True}, {"precision": "int8"}):
        SceneGraphPredictor.from_checkpoint(weights, OPTS, detector="halving", **speed)
    assert [name for text, name, *_ in warnings if "no int8" in text] == ["halving"]


def test_a_runs_own_steps_come_in_order_on_the_callers_thread(predictor, files, tmp_path):
    steps = []

    def noting(name):
        def step(*arguments):
            steps.append((name, threading.current_thread()))
            return getattr(FolderRun, name)(*arguments)

        return step

    names = ["infer", "make_graph", "draw"]
    subclass = type("Noting", (FolderRun,), {name: noting(name) for name in names})
    settings = RunSettings(Selection(1), gallery_size=0, batch_size=4)
    subclass(predictor, open_requests(files[:2]), tmp_path / "out", settings).run()
    assert steps == [(name, threading.current_thread()) for name in names] * 2


def test_a_folder_with_a_video_and_a_bad_image(predict, files, tmp_path, model_calls, capsys):
    files[1].write_text("no image")
    video = cv2.VideoWriter(f"{tmp_path}/in/9.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    for number in (0, 0, 3):
        video.write(cv2.imread(str(files[number])))
    video.release()
    runs = []
    for size in (4, 1):
        options = "--every-nth-frame", 2, "--top-k", 2, "--gallery-size", 1
        status, graphs = predict("--batch-size", size, *options)
        drawings = sorted(x.name for x in (tmp_path / "out").rglob("*.png"))
        assert (status, capsys.readouterr().err.count("1.png: is not an image")) == (1, 1)
        assert [x.frame for x in graphs] == [None] * 4 + [0, 2]
        assert drawings == [f"{x}.png" for x in (0, 2, 3, 4, "frame_000000", "frame_000002")]
        runs.append(graphs)
    assert model_calls.sizes == [3, 1, 2] + [1] * 6
    assert_same(*runs)

    player = VideoPlayer()
    frames = player.read_every(tmp_path / "in" / "9.avi", 1000)
    next(frames)
    player.stop()  # As Ctrl-C does, which must not wait for frame 1,000.
    with pytest.raises(CancelledError):
        next(frames)


def test_lack_of_memory_shrinks_the_batch_or_names_the_image(predict, files, model_calls, capsys):
    def fail_if(condition):
        if condition:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model_calls.hook = lambda inputs: fail_if(len(inputs) > 2)
    status, graphs = predict("--no-pictures", "--batch-size", 4)
    assert (status, len(graphs)) == (0, 5)
    assert "(it ran out of memory). Going on with batches of 2" in capsys.readouterr().err

    model_calls.hook = lambda inputs: fail_if(any(x["width"] == 128 for x in inputs))
    assert predict("--no-pictures", "--batch-size", 4) == (1, graphs[:2])
    assert f"{files[2]}: out of GPU memory" in capsys.readouterr().err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_batches(predict, predictor, files, model_calls, stop):
    model_calls.hook = lambda _: len(model_calls.sizes) == 3 and signal.raise_signal(stop)
    options = "--top-k", 2, "--gallery-size", 1
    status, graphs = predict("--batch-size", 2, *options)
    assert (status, len(graphs)) == (128 + stop, 2)
    status, graphs = predict("--batch-size", 3, "--resume", *options)
    assert (status, sum(model_calls.sizes[3:])) == (0, 3)
    assert_same(graphs, [predictor(file, top_k=2) for file in files])


@pytest.mark.parametrize("shape", [(700, 801), (3, 200_000), (512, 1024)])
def test_a_large_image_keeps_its_pixels(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.ppm")
    np.testing.assert_array_equal(read_image(tmp_path / "a.ppm"), pixels)
