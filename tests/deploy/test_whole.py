"""Files that go from a photograph to its triplets, and what is refused."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.cli import main
from sgg_d2.data.images import read_image
from sgg_d2.deploy import export_onnx, onnx_export
from sgg_d2.deploy.checking import Checker
from sgg_d2.modeling.predictors import FREQ
from tests.deploy.exported import Exported, random_checkpoint
from tests.support import from_hub

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
LEGACY = (
    *("MODEL.BOX_CONVENTION", "InclusiveBoxes", "INPUT.AUGMENTATIONS", "LegacyAugmentations"),
    *("MODEL.PROPOSAL_GENERATOR.NAME", "LegacyRPN", "MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlign"),
    *("MODEL.ROI_HEADS.DETECTION_FILTER", "LegacyFilter"),
)


@pytest.fixture(scope="module")
def sgdet(tmp_path_factory):
    return Exported(STORED / "model.pth", tmp_path_factory.mktemp("onnx") / "model.onnx")


@pytest.fixture
def counting(tmp_path):
    """The PredCls checkpoint that is quickest to export."""
    return random_checkpoint(tmp_path / "freq.pth", "demo/freq", "predcls")


def counts_found_alike(exported):
    """Compares the graphs of some scenes and crops, and gives their numbers of objects."""
    with Image.open(STORED / "scene.png") as image:
        scene, large = (
            np.asarray(image.convert("RGB").resize(x)) for x in (image.size, (701, 403))
        )
    photos = scene, large, scene[100:, :100], scene[:, :50], scene[:1, :1], scene[:2]
    return {len(exported.assert_same_graph(rgb).objects) for rgb in photos}


def test_a_trained_sgdet_model_gives_its_graphs_down_to_one_object_and_none(sgdet):
    assert counts_found_alike(sgdet) > {0, 1, 11}


def test_the_metadata_says_how_to_use_the_file(sgdet):
    onnx.checker.check_model(sgdet.file)
    names, settings = sgdet.predictor.vocabulary, sgdet.predictor.cfg.INPUT
    sizes = {"min_size": settings.MIN_SIZE_TEST, "max_size": settings.MAX_SIZE_TEST}
    expected = {
        "format_version": 1,
        "whole": True,
        "task": "sgdet",
        "channel_order": "RGB",
        "classes": list(names.classes),
        "predicates": list(names.predicates),
        "resize": {"rule": "shortest-edge", "filter": "bilinear", **sizes},
    }
    assert {key: sgdet.facts[key] for key in expected} == expected
    assert [(x.name, x.shape) for x in sgdet.session.get_inputs()] == [
        ("photo", ["height", "width", 3])
    ]


def test_the_example_needs_neither_torch_nor_this_package(sgdet, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation of a camera that was held on its side.
    with Image.open(STORED / "scene.png") as scene:
        scene.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    absent = "torch", "torchvision", "detectron2", "sgg_d2", "onnx", "cv2"
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
        f"runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", program, sgdet.file, tmp_path / "turned.png", "--top-k", "5"]
    _, *lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(
        "\n"
    )
    graph = sgdet.predictor(STORED / "scene.png", top_k=5)
    assert len(lines[:-1]) == len(graph.relations) == 5
    for line, edge in zip(lines, graph.relations, strict=False):
        score, subject, predicate, object_ = line.strip().split("  ")
        ends = (graph.objects[index] for index in (edge.subject, edge.object))
        assert [subject, object_] == [f"{x.label} {list(map(round, x.box))}" for x in ends]
        assert (predicate, float(score)) == (edge.predicate, pytest.approx(edge.score, abs=2e-4))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_the_example_reads_the_pixels_that_predict_does(mode, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype=np.uint8)
    deep = Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
    file = tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    (deep if mode == "I;16" else Image.fromarray(pixels).convert(mode)).save(file)
    np.testing.assert_array_equal(runpy.run_path(EXAMPLE)["read_photo"](file), read_image(file))


def test_the_published_conventions_give_their_graphs(tmp_path):
    opts = *LEGACY, "TEST.DETECTIONS_PER_IMAGE", 5
    exported = Exported(STORED / "model.pth", tmp_path / "model.onnx", opts=opts)
    assert counts_found_alike(exported) > {0, 5}


def test_the_built_in_model_keeps_the_names_that_were_chosen(saved, photo, tmp_path):
    names = {"classes": "table, Person, cup, zxqv", "predicates": "on, astride, holding"}
    options = {"detector": saved("owlvit"), "predicate_map": {"astride": "riding"}, **names}
    exported = Exported(BUILT_IN_WEIGHTS, tmp_path / "model.onnx", **options)
    assert exported.facts["classes"] == ["cup", "Person", "table", "zxqv"]
    assert exported.facts["predicates"] == ["astride", "holding", "on"]
    graphs = [exported.assert_same_graph(x) for x in (photo, photo[:5], photo[:, :40])]
    assert len(graphs[0].relations) >= 20


@pytest.mark.slow
def test_a_predcls_model_takes_a_detector_and_fewer_predicates(saved, photo, tmp_path):
    weights = random_checkpoint(tmp_path / "model.pth", "demo/react", "predcls")
    names = {"classes": ["puppy", "Cat"], "label_map": {"puppy": "dog"}, "predicates": "under, on"}
    exported = Exported(weights, tmp_path / "model.onnx", detector=saved("owlvit"), **names)
    graph = exported.assert_same_graph(photo)
    assert {item.label for item in graph.objects} <= {"cat", "dog"}
    assert {edge.predicate for edge in graph.relations} <= {"on", "under"}
    assert len(graph.relations) >= 20


@pytest.mark.slow
def test_the_real_built_in_model_gives_its_graph_of_a_photograph(tmp_path):
    options = {"detector": from_hub("google/owlvit-base-patch32")}
    exported = Exported(BUILT_IN_WEIGHTS, tmp_path / "model.onnx", **options)
    assert len(exported.assert_same_graph(skimage.data.coffee()).relations) >= 20


def test_large_weights_go_beside_a_fast_models_exact_graph(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnx_export, "MAX_WEIGHT_BYTES_IN_ONE_FILE", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.onnx.data").write_text("of another export")
    (tmp_path / "classes.txt").write_text("2: man\n0: table\n1: cup\n")
    names = "--classes", "classes.txt", "--predicates", "on,near"
    output, fast = tmp_path / "new" / "a.onnx", ("--opts", "TEST.FAST", "True")
    assert main(["export-onnx", "--no-whole", "--output", str(output), *names, *fast]) == 0
    messages = capsys.readouterr().err
    assert "they go into a.onnx.data" in messages
    assert "whatever is set for TEST.FAST" in messages
    assert sorted(file.name for file in output.parent.iterdir()) == ["a.onnx", "a.onnx.data"]
    model = onnx.load(output)
    assert [x.name for x in model.graph.input] == ["image", "boxes", "labels"]
    facts = {fact.key: json.loads(fact.value) for fact in model.metadata_props}
    assert facts["classes"] == ["table", "cup", "man"]


def test_weights_beside_no_graph_are_kept(counting, tmp_path, monkeypatch, capsys):
    (tmp_path / "a.onnx.data").write_text("of a renamed graph")
    command = ["export-onnx", "--weights", str(counting), "--output", str(tmp_path / "a.onnx")]
    with monkeypatch.context() as patched:
        patched.setattr(onnx_export, "MAX_WEIGHT_BYTES_IN_ONE_FILE", 0)
        assert main(command) == 1
    assert "a.onnx.data: may hold another graph's weights" in capsys.readouterr().err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.onnx.data", "freq.pth"]
    assert main(command) == 0
    assert "does not need" in capsys.readouterr().err
    assert (tmp_path / "a.onnx.data").read_text() == "of a renamed graph"


def test_a_file_for_resized_images_is_checked_on_such(counting, tmp_path, monkeypatch):
    def noting(self, inputs, found, difference=Checker.difference):
        shapes.append(inputs["image"].shape)
        return difference(self, inputs, found)

    shapes = []
    monkeypatch.setattr(Checker, "difference", noting)
    Image.new("RGB", (1200, 900)).save(tmp_path / "large.png")
    export_onnx(counting, tmp_path / "a.onnx", check_images=[tmp_path / "large.png"])
    assert shapes[-1] == (3, 96, 128)


def test_a_graph_that_has_fixed_what_it_traced_is_not_written(counting, tmp_path, monkeypatch):
    def encode_in_numpy(self, objects, encode=FREQ.encode):
        context = encode(self, objects)
        context.labels = (context.labels + int(objects.boxes.numpy().sum())) % 5
        return context

    monkeypatch.setattr(FREQ, "encode", encode_in_numpy)
    (tmp_path / "a.onnx").write_text("earlier")
    with pytest.raises(InputError, match=r"freq\.pth: as ONNX it gives other results.* FREQ"):
        export_onnx(counting, tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx").read_text() == "earlier"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.onnx", "freq.pth"]


@pytest.mark.parametrize("name", ["IMP", "GPSNet", "GBNet"])
def test_predictors_that_pass_messages_are_refused_by_name(name, tmp_path, capsys):
    weights = random_checkpoint(tmp_path / "a.pth", f"demo/{name.lower()}", "predcls")
    assert main(["export-onnx", "--weights", str(weights), "--output", str(tmp_path / "a")]) == 1
    assert f"a.pth: {name} cannot be exported: it passes messages" in capsys.readouterr().err
    assert not (tmp_path / "a").exists()


def test_options_that_cannot_be_followed_are_refused(counting, saved, tmp_path):
    for options, message in (
        ({"detector": saved("owlv2")}, "OWL-ViT is the only separate detector"),
        ({"detector": saved("owlvit"), "whole": False}, "use one of the two"),
        ({"classes": "cat"}, "its classes are fixed"),
        ({"label_map": {"puppy": "dog"}}, "renames what a separate detector finds"),
        ({"predicate_map": {"astride": "on"}}, "needs --predicates"),
        ({"opts": ["TEST.RELATION_NMS"]}, "'TEST.RELATION_NMS' is left over"),
        ({"check_images": [tmp_path / "absent.jpg"]}, "absent.jpg"),
    ):
        with pytest.raises((InputError, OSError), match=message):
            export_onnx(counting, tmp_path / "a.onnx", **options)
    with pytest.raises(InputError, match="no name for the number 0"):
        export_onnx(None, tmp_path / "a.onnx", whole=False, classes={1: "cup", 2: "man"})
    assert not (tmp_path / "a.onnx").exists()
