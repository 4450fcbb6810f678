"""Work and memory as data grows. Work is counted in calls, which no busy machine can change."""

import cProfile
import gc
import pickle
import pstats
import threading
import tracemalloc
from itertools import count
from multiprocessing.reduction import ForkingPickler

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.batch.inputs import list_requests
from sgg_d2.cli import build_parser
from sgg_d2.data import catalog, images, load_dataset, read_annotations, register_datasets
from sgg_d2.data.datasets import check_images
from sgg_d2.data.loading import _MappedRecords
from sgg_d2.evaluation import SceneGraphEvaluator, evaluator
from sgg_d2.structures import Vocabulary
from tests.support import tiny_config, write_image, write_lines

PARSER = build_parser()  # Building it takes more calls than checking 30 images does.


def run(*arguments):
    args = PARSER.parse_args(list(map(str, arguments)))
    assert not args.run(args)


def write_data(folder, size):
    """Every image has the same name, in a folder of its own, and a class of its own."""
    image, records = write_image(folder / "first.jpg"), []
    for number in range(size):
        path = folder / "images" / str(number) / "frame.jpg"
        path.parent.mkdir(parents=True)
        path.hardlink_to(image)
        objects = [
            {"label": f"class {number * (at == 0)}", "box": [at, 0, 20, 20]} for at in range(10)
        ]
        relations = [{"subject": at, "predicate": "on", "object": at + 1} for at in range(6)]
        records.append({"width": 40, "height": 30, "objects": objects, "relations": relations})
    for name, start in (("data.jsonl", "images"), ("moved.jsonl", "elsewhere")):
        named = ({"file_name": f"{start}/{at}/frame.jpg"} | x for at, x in enumerate(records))
        write_lines(folder / name, named)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [write_data(tmp_path_factory.mktemp("data"), size) for size in (30, 300)]


def check(folder):
    run("data", "check", folder / "data.jsonl")


def score(folder):
    files = ["--ground-truth", folder / "data.jsonl", "--predictions", folder / "moved.jsonl"]
    run("score", *files, "--task", "sgdet")


def prepare_evaluation(folder):
    data = load_dataset(folder / "data.jsonl")
    check_images("data", data)
    SceneGraphEvaluator(data.translate(Vocabulary(data.vocabulary.classes[::-1], ("on",))))


def match_boxes(folder):
    list_requests([folder / "images"], folder / "moved.jsonl")


@pytest.mark.parametrize("work", [check, score, prepare_evaluation, match_boxes])
def test_ten_times_the_data_takes_at_most_twelve_times_the_calls(folders, work):
    def count_calls(folder):
        with cProfile.Profile() as profile:
            work(folder)
        return pstats.Stats(profile).total_calls

    work(folders[0])  # Its imports are not to count.
    small, large = map(count_calls, folders)
    assert 5 * small < large <= 12 * small


def test_annotations_take_about_the_memory_of_their_file(folders):
    path = folders[1] / "data.jsonl"
    read_annotations(path)
    tracemalloc.start()
    try:
        annotations = read_annotations(path)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(annotations.records) == 300
    assert held < 1.2 * path.stat().st_size


def test_a_spawned_worker_is_sent_no_copy_of_the_records(folders):
    records = read_annotations(folders[1] / "data.jsonl").records
    message = ForkingPickler.dumps(_MappedRecords(records, dict))
    assert len(message) < len(pickle.dumps(records)) / 20
    assert pickle.loads(message)[299, 0] == records[299]


def test_registered_data_is_read_once_and_handed_out_as_dicts(folders, monkeypatch):
    sources = []

    def read(source, **options):
        sources.append(source)
        return read_annotations(source, **options)

    monkeypatch.setattr(catalog, "read_annotations", read)
    names = {f"scale_{number}": folder / "data.jsonl" for number, folder in enumerate(folders)}
    register_datasets(names)
    try:
        records = DatasetCatalog.get("scale_0")
        assert (type(records), type(records[0])) == (list, dict)
        assert records[0]["annotations"][1] == {
            "bbox": [1, 0, 20, 20],
            "bbox_mode": 0,
            "category_id": 0,
        }
        records[0]["relations"].clear()
        assert [len(load_dataset(name).records[0]["relations"]) for name in names] == [6, 6]
        assert sources == list(map(str, names.values()))
    finally:
        for name in names:
            DatasetCatalog.remove(name)
            MetadataCatalog.pop(name, None)


def test_evaluators_share_one_counting_table(folders, monkeypatch):
    calls = []
    real = evaluator.count_label_pairs
    monkeypatch.setattr(
        evaluator, "count_label_pairs", lambda *a, **k: calls.append(a) or real(*a, **k)
    )
    data = load_dataset(folders[0] / "data.jsonl")
    for _ in range(2):
        SceneGraphEvaluator(
            tiny_config("predcls", "TEST.COUNTING_BASELINE", True), data, training=data
        )
    assert len(calls) == 1


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"comment": b"\xff\xc0" * 9000}])
@pytest.mark.parametrize(("orientation", "exif"), [(1, True), (6, True), (6, False)])
def test_the_check_of_a_jpeg_knows_its_size(tmp_path, options, orientation, exif):
    tags = Image.Exif()
    tags[0x0112] = orientation
    path = write_image(tmp_path / "a.jpg", **options, exif=tags if orientation > 1 else b"")
    width, height = (30, 40) if exif and orientation == 6 else (40, 30)
    record = {"file_name": str(path), "exif": exif}
    images.check_image_sizes([record | {"width": width, "height": height}])
    with pytest.raises(InputError, match=f"is {width} x {height} pixels"):
        images.check_image_sizes([record | {"width": height, "height": width}])


def test_on_a_slow_disk_threads_check_and_the_first_wrong_image_is_named(folders, monkeypatch):
    threads, real = set(), images._check_record
    monkeypatch.setattr(
        images, "_check_record", lambda x: threads.add(threading.get_ident()) or real(x)
    )
    monkeypatch.setattr(images, "_FILES_AT_ONCE", 10)
    monkeypatch.setattr(images, "perf_counter", count(step=60).__next__)
    records = list(read_annotations(folders[0] / "data.jsonl").records)
    records[13]["width"] = records[14]["width"] = 41
    with pytest.raises(InputError, match=r"/13/frame\.jpg: is 40 x 30 pixels"):
        images.check_image_sizes(records)
    assert len(threads) > 1
