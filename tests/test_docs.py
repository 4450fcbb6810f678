"""The manual's links, commands and code. All that is quick is run, in the order of its page."""

import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2 import SceneGraph, model_zoo
from sgg_d2.cli import build_parser, main
from sgg_d2.config.extension_keys import EXTENSION_KEYS
from sgg_d2.data.synthetic import CLASSES
from sgg_d2.export import EXPORTS
from sgg_d2.modeling.detector import DEFAULT_DETECTOR
from sgg_d2.registry import Registry
from sgg_d2.utils.files import write_json
from tests.support import from_hub, read_lines, write_lines
from tests.topic.conftest import topic_weights, topic_world  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
PINNED = ROOT / "tests" / "compatibility" / "version_1"
# These take minutes, or read data and weights that are not ours. They are only parsed.
SLOW = re.compile(r"sgg-d2 (train|demo|benchmark|serve|topic demo|topic tables)\b")
ELSEWHERE = re.compile(
    r"THEIRS|motifs_sgdet\.pth|gqa/|vg/|val2017/|--detector|--ray"
    r"|--import "  # test_extensions.py runs these.
)
WITH_DEFAULT_DETECTOR = ("README.md", "prediction.md", "video.md")

by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        line = re.sub(r"^(\.conda/bin/|torchrun .* -m )sgg.d2", "sgg-d2", line)
        if line.startswith("sgg-d2 "):
            yield line, shlex.split(line, comments=True)[1:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@by_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), target


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(\w+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.fixture(scope="module")
def files(tmp_path_factory, topic_world, topic_weights):  # noqa: F811
    """What the manual takes a reader to have."""
    import cv2

    folder = tmp_path_factory.mktemp("reader")
    scene = Image.open(PINNED / "scene.png").convert("RGB")
    copies = {
        PINNED / "model.pth": [
            *("model_final.pth", "run/model_final.pth", "output/mine/model_final.pth"),
        ],
        PINNED / "scene.png": ["photos/a.png"],
        ROOT / "sgg_d2/weights/open_prior.pth": ["output/custom/boxes_only/model_final.pth"],
        topic_weights("importance"): ["output/topic_demo/model_final.pth"],
    }
    for source, targets in copies.items():
        for target in targets:
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / target)
    scene.save(folder / "photo.jpg", quality=95)
    (folder / "photos.txt").write_text("photo.jpg\n")
    video = cv2.VideoWriter(
        str(folder / "clip.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 5, scene.size
    )
    video.write(np.asarray(scene))
    video.release()

    for name in ("farm", "robot", "output/topic_demo/data"):
        shutil.copytree(topic_world, folder / name)
    splits = {
        split: [
            x | {"file_name": str(topic_world / x["file_name"])}
            for x in read_lines(topic_world / f"{split}.jsonl")
        ][:3]
        for split in ("train", "val", "test")
    }
    (folder / "graphs").mkdir()
    for name, split in [
        *zip(splits, splits, strict=True),
        ("boxes", "test"),
        ("graphs/graphs", "test"),
    ]:
        write_lines(folder / f"{name}.jsonl", splits[split])
    write_as_vrd(folder / "vrd", splits["test"])
    captions = [
        {"image_id": number, "caption": x["captions"][0]} for number, x in enumerate(splits["test"])
    ]
    images = [
        {"id": n, "file_name": Path(x["file_name"]).name} for n, x in enumerate(splits["test"])
    ]
    write_json(folder / "captions.json", {"images": images, "annotations": captions})
    write_wordnet(folder / "wordnet")
    return folder


def write_wordnet(folder):
    """Two nouns in WordNet's format, so that the commands run where it is not installed."""
    folder.mkdir()
    (folder / "index.noun").write_text("animal n 1 0 1 0 01\nhorse n 1 0 1 0 02\n")
    (folder / "data.noun").write_text("02 05 n 01 horse 0 001 @ 01 n 0000 | it neighs\n")
    (folder / "noun.exc").write_text("")


def write_as_vrd(folder, records):
    predicates = sorted({x["predicate"] for record in records for x in record["relations"]})

    def end(item):
        x1, y1, x2, y2 = item["box"]
        return {"category": CLASSES.index(item["label"]), "bbox": [y1, y2, x1, x2]}

    annotations = {
        Path(record["file_name"]).name: [
            {"predicate": predicates.index(x["predicate"])}
            | {role: end(record["objects"][x[role]]) for role in ("subject", "object")}
            for x in record["relations"]
        ]
        for record in records
    }
    write_json(folder / "annotations_test.json", annotations)
    write_json(folder / "objects.json", list(CLASSES))
    write_json(folder / "predicates.json", predicates)
    (folder / "images").mkdir()
    for record in records:
        shutil.copy(record["file_name"], folder / "images")


def with_braces_expanded(words):
    for word in words:
        before, *rest = re.split("[{}]", word)
        yield from [before + x + rest[1] for x in rest[0].split(",")] if rest else [word]


def names_in_scope():
    """Those that the manual's code uses without making them."""
    graph = SceneGraph.from_dict(read_lines(PINNED / "dlfe.jsonl")[0])
    rgb = np.asarray(Image.open(PINNED / "scene.png").convert("RGB"))
    instances = Instances(
        rgb.shape[:2], pred_boxes=Boxes(torch.tensor([x.box for x in graph.objects]))
    )
    instances.pred_classes = torch.tensor([CLASSES.index(x.label) for x in graph.objects])
    metadata = SimpleNamespace(thing_classes=CLASSES)
    return {"bgr": rgb[:, :, ::-1], "instances": instances, "metadata": metadata}


@pytest.fixture
def _registries_as_they_were():
    datasets = DatasetCatalog.list()
    yield
    EXTENSION_KEYS.clear()
    for table in (EXPORTS, *(registry._obj_map for registry in Registry.instances)):
        for name, part in list(table.items()):
            # What the manual's code defines belongs to no module.
            if getattr(part, "read", part).__module__ in ("builtins", None):
                del table[name]
    for name in set(DatasetCatalog.list()) - set(datasets):
        DatasetCatalog.remove(name)


@pytest.mark.usefixtures("_registries_as_they_were")
@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x)], ids=lambda page: page.name)
def test_commands_and_code_work(page, files, tmp_path, monkeypatch):
    if page.name in WITH_DEFAULT_DETECTOR and page.parent.name != "datasets":
        from_hub(DEFAULT_DETECTOR)
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    if any("--output graphs/" in code for _, code in blocks(page)):
        Path("graphs/graphs.jsonl").unlink()  # The page writes it, and replaces only its own.
    monkeypatch.setenv("WNSEARCHDIR", str(files / "wordnet"))
    scope = names_in_scope()
    for language, block in blocks(page):
        if language == "python":
            code = compile(block, page.name, "exec")
            if not ELSEWHERE.search(block):
                exec(code, scope)
            continue
        for line, arguments in commands(block):
            parsed = build_parser().parse_args(arguments)
            if arguments[0] == "train" and not parsed.config_file.endswith(".yaml"):
                model_zoo.get_config(parsed.config_file, opts=parsed.opts)
            if arguments[0] == "compare" and parsed.configs:  # They take long to train.
                for name in with_braces_expanded(parsed.configs):
                    assert name.endswith(".yaml") or model_zoo.get_config(name)
                continue
            if not (SLOW.match(line) or ELSEWHERE.search(line)):
                assert main(arguments) == 0, line
