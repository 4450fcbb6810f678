"""`topic predict` without weights, with real but tiny image-text models."""

import io
import json
import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor
from sgg_d2.api.selection import Selection
from sgg_d2.cli import main
from sgg_d2.structures import GraphObject, GraphRelation
from sgg_d2.topic import TopicPredictor
from sgg_d2.topic.importance import Triplets
from sgg_d2.topic.modeling.image_text import ImageTextModel
from tests.modeling.detector import tiny_detectors
from tests.support import read_lines, write_lines
from tools.topic_ranking import paired_gain, recalls

LABELS = ["person", "horse", "hat", "dog", "bench"]
BOXES = [[30, 10, 50, 60], [15, 35, 75, 90], [34, 8, 46, 17], [90, 62, 105, 76], [85, 70, 118, 92]]
OBJECTS = [{"label": label, "box": box} for label, box in zip(LABELS, BOXES, strict=True)]
RGB = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)


def topic(*arguments):
    return main(["topic", "predict", *map(str, arguments)])


def save_tiny(kind, folder):
    words = ["<pad>", "<unk>", *LABELS, "riding", "on", "wearing", "."]
    tokenizer = Tokenizer(models.WordLevel({x: n for n, x in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
    text = tiny_detectors._ENCODER | {"vocab_size": len(words), "max_position_embeddings": 16}
    images = tf.SiglipImageProcessor(size={"height": 32, "width": 32})
    if kind == "CLIP":
        tokenizer, text = tiny_detectors._clip_text(64)
    vision = tiny_detectors._ENCODER | {"image_size": 32, "patch_size": 16}
    torch.manual_seed(0)
    config = getattr(tf, f"{kind}Config")(text_config=text, vision_config=vision)
    model = getattr(tf, f"{kind}Model")(config).eval()
    model.logit_scale.data.fill_(4)
    for part in (model, tokenizer, images):
        part.save_pretrained(folder)
    return model, tokenizer, images


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    save_tiny("Siglip", folder := tmp_path_factory.mktemp("siglip"))
    return folder


@pytest.fixture(scope="module")
def predictor(siglip):
    return TopicPredictor.pretrained(image_text_model=siglip)


@pytest.fixture
def boxes(tmp_path):
    """Three equal photographs, of which the first has a caption in its record."""
    records = [{"file_name": f"{name}.png", "objects": OBJECTS} for name in "abc"]
    records[0] |= {"captions": ["A puppy on a bench."], "camera": 4}
    for record in records:
        Image.fromarray(RGB).save(tmp_path / record["file_name"])
    write_lines(tmp_path / "boxes.jsonl", records)
    return tmp_path / "boxes.jsonl"


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_logits_are_those_of_transformers(kind, tmp_path):
    model, tokenizer, images = save_tiny(kind, tmp_path)
    sentences = ["a person is riding a horse.", "a dog is on a bench."]
    length = model.config.text_config.max_position_embeddings
    ids = tokenizer(sentences, padding="max_length", max_length=length, return_tensors="pt")
    pixels = images(images=Image.fromarray(RGB), return_tensors="pt")
    expected = model(input_ids=ids["input_ids"], **pixels).logits_per_image[0].tolist()
    assert abs(expected[0] - expected[1]) > 0.01
    assert ImageTextModel(str(tmp_path))(RGB, sentences) == pytest.approx(expected, abs=1e-3)


def test_the_weights_of_a_worked_example():
    boxes = [(0, 0, 10, 10), (0, 10, 40, 20), (0, 0, 100, 100), (50, 50, 60, 60)]
    objects = list(map(GraphObject, boxes, ["cat", "mat", "wall", "cat"]))
    edges = [(0, "on", 1, 0.5), (1, "under", 0, 0.4), (3, "near", 1, 0.3), (0, "by", 2, 0.2)]
    triplets = Triplets(SceneGraph(objects, [GraphRelation(*edge) for edge in edges]))
    # The roots of the areas are 0.1, 0.2 and, for the capped backdrop, 0.2 * sqrt(0.5).
    sized = [0.01, 0.008, 0.006, 0.2 * 0.1 * 0.2 * math.sqrt(0.5)]
    assert triplets.by_size() == pytest.approx(sized)
    weights = triplets.by_image_text(lambda texts: [10.0 * ("wall" in x) for x in texts])
    assert weights / sized == pytest.approx([math.exp(-3)] * 3 + [1])
    assert triplets.without_repeats(np.array([4.0, 3, 2, 1])) == pytest.approx([4, 0.003, 0.02, 1])


def test_captions_decide_and_need_no_image_text_model():
    predictor = TopicPredictor.pretrained(image_text_model="/no/such/folder")
    captions = ["A man in a cap.", "A puppy on a bench.", "A bench with a dog on it."]
    graph = predictor(None, BOXES, LABELS, 3, captions=captions)
    assert [(x.sentence, x.importance) for x in graph.relations] == [
        ("A dog is on a bench.", 2),
        ("A person is wearing a hat.", 1),
        ("A person is riding a horse.", 0),
    ]
    assert graph.captions == captions
    assert predictor(None, BOXES, LABELS, captions=captions).relations[:3] == graph.relations
    with pytest.raises(InputError, match="the image is needed"):
        predictor(None, BOXES, LABELS)


def test_all_triplets_are_those_of_the_built_in_model(predictor):
    plain = SceneGraphPredictor.pretrained()(None, BOXES, LABELS, None)
    graph = predictor(RGB, BOXES, LABELS, None)
    assert graph.objects == plain.objects
    assert sorted(graph.triplets()) == sorted(plain.triplets())
    scores = [x.score for x in graph.relations]
    assert (scores, sum(scores)) == (sorted(scores, reverse=True), pytest.approx(1))
    assert predictor(RGB, BOXES, LABELS, 4).relations == graph.relations[:4]
    assert predictor(255 - RGB, BOXES, LABELS, 4).relations != graph.relations[:4]
    likely = TopicPredictor.pretrained(ranking="likelihood")(
        None, BOXES, LABELS, None, captions="a"
    )
    assert [x.score for x in likely.relations] == [x.score for x in plain.relations]
    assert likely.triplets() == plain.triplets()


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_boxes_give_no_relation(predictor, count):
    graph = predictor(RGB, BOXES[:count], LABELS[:count])
    assert (len(graph.objects), graph.relations) == (count, [])


def test_a_short_graph_says_each_thing_once(predictor):
    twice = BOXES[:2] + [[x1 + 200, y1, x2 + 200, y2] for x1, y1, x2, y2 in BOXES[:2]]
    graph = predictor(None, twice, LABELS[:2] * 2, captions="Two men on horses.")
    assert graph.sentences().count("A person is riding a horse.") == 1
    assert len(graph.objects) == 4


def test_a_short_graph_that_is_left_no_relation_lists_no_detected_box(predictor):
    graph = replace(predictor.triplets(None, BOXES, LABELS, None), captions=["A horse."])
    short = predictor.rank(graph, None, Selection(min_score=2, short=True), are_objects_given=False)
    assert (short.objects, short.relations) == ([], [])


def test_given_pairs_and_several_predicates_are_listed_as_by_the_built_in_model(predictor):
    for options, count in ({"pairs": [[0, 1], [1, 0]]}, 2), ({"predicates_per_pair": 2}, 20):
        graph = predictor(None, BOXES, LABELS, captions="A man on a horse.", **options)
        assert len(graph.relations) == count


def test_a_folder_mixes_the_sources_of_importance(boxes, siglip, predictor, tmp_path, capsys):
    captions, output = tmp_path / "captions.json", tmp_path / "out"
    captions.write_text(json.dumps({"a.png": "A horse.", "b.png": "A lady wears a hat."}))
    options = ["--boxes", boxes, "--captions", captions, "--image-text-model", siglip]
    options += ["--output", output, "--top-k", 2, "--export", "sentences"]
    assert topic(*options) == 0
    assert "not the trained importance head" in "".join(capsys.readouterr())
    first, second, third = records = read_lines(output / "graphs.jsonl")
    assert (first["relations"][0]["sentence"], first["camera"]) == ("A dog is on a bench.", 4)
    assert second["relations"][0]["sentence"] == "A person is wearing a hat."
    alone = predictor(tmp_path / "c.png", BOXES, LABELS, 2)
    assert SceneGraph.from_dict(third) == alone
    assert len(list(output.glob("pictures/*.png"))) == 3
    for name in ("gallery.html", "sentences.txt"):
        assert "A dog is on a bench." in (output / name).read_text()

    lines = (output / "graphs.jsonl").read_text().splitlines(keepends=True)
    (output / "graphs.jsonl").write_text(lines[0] + lines[1][:30])
    assert topic(*options, "--resume") == 0
    assert read_lines(output / "graphs.jsonl") == records
    captions.write_text(json.dumps({"b.png": "A lady on a horse."}))
    assert topic(*options, "--resume") != 0
    assert "was begun with other captions" in capsys.readouterr().err


def test_a_shard_may_have_none_of_the_captioned_images(boxes, tmp_path):
    (captions := tmp_path / "captions.json").write_text('{"b.png": "A lady wears a hat."}')
    options = ["--boxes", boxes, "--captions", captions, "--ranking", "captions", "--no-pictures"]
    assert topic(*options, "--output", tmp_path / "all") == 0
    assert topic(*options, "--output", tmp_path / "last", "--shard", "2/3") == 0
    whole = read_lines(tmp_path / "all/graphs.jsonl")
    assert read_lines(tmp_path / "last/graphs.jsonl") == whole[2:]


def test_an_upload_that_cannot_seek_is_read_once(predictor):
    Image.fromarray(RGB).save(png := io.BytesIO(), "PNG")
    png.seek(0)
    upload = SimpleNamespace(read=png.read)
    assert predictor(upload, BOXES, LABELS, 3) == predictor(RGB[:, :, ::-1], BOXES, LABELS, 3)


def test_predict_does_not_resume_a_run_of_topic_graphs(boxes, tmp_path, capsys):
    options = ["--boxes", str(boxes), "--output", str(tmp_path / "out"), "--no-pictures"]
    assert topic(*options, "--ranking", "captions") == 0
    assert main(["predict", *options, "--resume"]) != 0
    assert "was begun with other ranking" in capsys.readouterr().err


def test_sentences_count_towards_the_length_of_a_record(boxes, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sgg_d2.batch.checking.MAX_RECORD_CHARACTERS", 2600)
    options = ["--boxes", str(boxes), "--output", str(tmp_path / "out"), "--no-pictures"]
    options += ["--top-k", "all"]
    assert main(["predict", *options]) == 0
    assert topic(*options, "--ranking", "captions") != 0
    assert "keep fewer with --top-k" in capsys.readouterr().err


def test_only_an_image_without_captions_must_exist(boxes, siglip, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").unlink()
    options = ["--boxes", boxes, "--output", tmp_path / "out", "--no-pictures"]
    assert topic(*options, "--image-text-model", siglip) == 1
    assert [x["file_name"][-5] for x in read_lines(tmp_path / "out/graphs.jsonl")] == ["a", "c"]


def test_a_detector_with_the_users_names(boxes, siglip, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    tiny_detectors.save("owlvit", tmp_path / "owl")
    options = ["--detector", tmp_path / "owl", "--classes", "Owls", "--predicates", "sit_on"]
    options += ["--image-text-model", siglip, "--output", tmp_path / "out", "--no-pictures"]
    assert topic(tmp_path / "a.png", *options) == 0
    (record,) = read_lines(tmp_path / "out/graphs.jsonl")
    assert [x["sentence"] for x in record["relations"]] == ["Owls sit on other owls."]
    assert len(record["objects"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ranking product", "'product'"),
        ("--ranking likelihood --image-text-model x", "uses no image-text model"),
        ("--importance-weight 2", "needs --triplets and --weights"),
        ("--detector x", "use one of the two"),
        ("--captions none.json", "none.json: is no file"),
        ("--weights w.pth --captions c.json", "--captions is for `topic predict` without"),
    ],
)
def test_options_that_cannot_be_followed(boxes, tmp_path, capsys, options, message):
    assert topic("--boxes", boxes, "--output", tmp_path / "out", *options.split()) != 0
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / "graphs.jsonl").exists()


def test_a_model_that_cannot_be_used_is_explained(siglip, tmp_path, monkeypatch):
    folder = shutil.copytree(siglip, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="safetensors is cut short"):
        ImageTextModel(str(folder))
    (folder / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(InputError, match="neither SigLIP nor CLIP"):
        ImageTextModel(str(folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"`--image-text-model absent`\. `--ranking captions`"):
        ImageTextModel("nobody/absent")


def test_the_measure_of_the_tool():
    assert recalls(["x", "a", "a", "y", "b"], {"a", "b"}) == [0, 0.5, 1]
    # Paired, a constant gain has no spread, however much the photographs differ.
    assert paired_gain(np.array([0.1, 0.9]), np.array([0, 0.8])) == "+10.0 (+10.0 to +10.0)"


@pytest.mark.slow
def test_siglip_knows_what_a_photograph_shows():
    cat = pytest.importorskip("skimage.data").chelsea()
    try:
        model = ImageTextModel()
    except InputError as error:
        pytest.skip(str(error))
    right, wrong = model(cat, ["A cat has an eye.", "A bus is on a road."])
    assert right > wrong + 5
