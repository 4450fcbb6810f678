"""Parts from outside the package. The extensions are those that docs/extensions.md shows or names.

What is registered stays so, and therefore every test that registers runs in a process of its own.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, load_extensions
from sgg_d2.calibration.refitting import fit_scorings
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.format import strip_checkpoint
from sgg_d2.checkpoint.models import stored_value
from sgg_d2.cli import build_parser, main
from sgg_d2.config import add_sgg_config, config_from_text, register_config_keys
from sgg_d2.config.extension_keys import EXTENSION_KEYS
from sgg_d2.config.validation import drop_added_defaults
from tests import processes
from tests.compatibility import surface
from tests.support import HEAD, read_lines, run_config
from tests.test_docs import PINNED, ROOT, blocks, commands

PAGE = blocks(ROOT / "docs" / "extensions.md")
EXAMPLES = {
    name: (ROOT / "examples" / name).read_text()
    for name in ("foreground.py", "halves.py", "triplet_lines.py", "counts.py")
}
FILES = {code.split()[1]: code for language, code in PAGE if language == "python"} | EXAMPLES
_SCRIPTS = [code for language, code in PAGE if language == "sh"] + [
    re.sub(r"(?m)^ +", "", ast.get_docstring(ast.parse(code))) for code in EXAMPLES.values()
]
COMMANDS = {
    arguments[arguments.index("--import") + 1]: arguments
    for script in _SCRIPTS
    for _, arguments in commands(script)
    if "--import" in arguments
}
TRIPLET = "photo.jpg cup 40 10 60 32 on table 0 30 90 60\n"


@pytest.fixture
def folder(tmp_path):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    shutil.copy(PINNED / "scene.png", tmp_path / "photo.jpg")
    shutil.copy(PINNED / "model.pth", tmp_path / "model_final.pth")
    (tmp_path / "train.triplets").write_text(TRIPLET)
    return tmp_path


def command(folder, *arguments):
    return processes.run(arguments, folder / "log.txt", partial(os.chdir, folder))


def python(folder, *arguments):
    """A new interpreter, with what `install` put in the folder."""
    paths = os.pathsep.join([str(folder / "site"), str(ROOT)])
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": paths}, "text": True}
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, **options)


def install(folder, code):
    """Lays out the package acme-graphs as pip would."""
    files = {
        "acme/__init__.py": "",
        "acme/parts.py": code,
        "acme_graphs-1.0.dist-info/METADATA": "Name: acme-graphs\nVersion: 1.0\n",
        "acme_graphs-1.0.dist-info/entry_points.txt": "[sgg_d2.extensions]\nacme = acme.parts\n",
    }
    for name, text in files.items():
        (folder / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "site" / name).write_text(text)


def test_every_command_takes_the_option():
    for name, flags in surface._commands(build_parser()):
        assert "--import" in flags.split(), name


def test_a_scoring_from_a_file(folder):
    assert command(folder, *COMMANDS["foreground.py"])[0] == 0
    (graph,) = read_lines(folder / "out" / "graphs.jsonl")
    (biased,) = read_lines(PINNED / "biased.jsonl")
    # Dividing by the probability of any relation can only raise a score.
    assert graph["relations"][0]["score"] > biased["relations"][0]["score"]


def test_a_detector_from_a_file(folder):
    assert command(folder, *COMMANDS["halves.py"])[0] == 0
    (graph,) = read_lines(folder / "out" / "graphs.jsonl")
    width, height = graph["width"], graph["height"]
    assert {x["label"]: x["box"] for x in graph["objects"]} == {
        "sky": [0, 0, width, height / 2],
        "field": [0, height / 2, width, height],
    }


def test_an_export_from_a_file(folder):
    assert command(folder, *COMMANDS["counts.py"])[0] == 0
    (graph,) = read_lines(folder / "out" / "graphs.jsonl")
    predicates = [x["predicate"] for x in graph["relations"]]
    counts = json.loads((folder / "out" / "counts.json").read_text())
    assert counts == {name: predicates.count(name) for name in predicates} != {}


@pytest.mark.parametrize(
    "arguments",
    [
        COMMANDS["triplet_lines.py"],
        ["--import", "triplet_lines.py", "data", "convert", ".", "--output", "train.jsonl"],
        [
            *("topic", "--import", "triplet_lines.py", "build-data", "train.triplets"),
            *("--import", "counts.py", "--parser", "nouns", "--no-wordnet", "--output", "built"),
        ],
    ],
    ids=["file", "folder", "topic"],
)
def test_a_format_from_a_file(folder, arguments):
    status, log = command(folder, *arguments)
    assert status == 0, log
    (record,) = read_lines(next(folder.rglob("*.jsonl")))
    assert [x["label"] for x in record["objects"]] == ["cup", "table"]
    assert record["relations"][0]["predicate"] == "on"


def test_a_predictor_from_a_file_reaches_ranks_and_their_workers(folder, world):
    """Its checkpoint then says what it needs, and does not import the file beside it."""
    with open(folder / "union_only.py", "a") as file:
        file.write("import os\nopen(f'{__file__}.{os.getpid()}.imported', 'w').close()\n")
    cfg = run_config(world, folder / "run", "predcls", "SOLVER.MAX_ITER", 2, "DATASETS.TEST", [])
    cfg.DATALOADER.NUM_WORKERS, cfg.MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES = 1, 0
    (folder / "config.yaml").write_text(cfg.dump())
    *start, _, _, _, key, value = COMMANDS["union_only.py"]
    status, log = command(folder, *start, "config.yaml", "--num-gpus", 2, key, value)
    assert status == 0, log
    assert len(list(folder.glob("*.imported"))) >= 1 + 2 + 2  # The command, ranks and workers.

    weights = strip_checkpoint(folder / "run" / "model_final.pth", folder)
    metadata = torch.load(weights, weights_only=True)["sgg_d2"]
    assert metadata["format_version"] == 1
    assert metadata["extensions"] == {"UnionOnly": "file union_only.py"}
    predict = ["predict", "--weights", weights, "--boxes", world / "test.jsonl", "--output", "out"]
    documented = re.search(r"needs 'UnionOnly'.*", (ROOT / "docs/extensions.md").read_text())[0]
    assert command(folder, *predict) == (1, f"error: {weights}: {documented}\n")

    predict += ["--import", "union_only.py", "--import", "counts.py", "--export", "counts"]
    status, log = command(folder, *predict, "--no-pictures", "--num-gpus", 2)
    assert status == 0, log
    assert len(read_lines(folder / "out" / "graphs.jsonl")) == 5
    assert (folder / "out" / "counts.json").is_file()


COUNTING_STEPS = """
import torch
@DEBIASING_REGISTRY.register()
class Steps(TrainingMethod):
    name = "steps"
    def __init__(self, num_predicates):
        super().__init__(num_predicates)
        self.register_buffer("count", torch.tensor(0.0))
    def update(self, sums):
        self.count += 1
"""


def test_a_loss_with_a_key_trains_a_model_that_predicts_without_its_file(folder, world):
    with open(folder / "margin.py", "a") as file:
        file.write(COUNTING_STEPS)
    cfg = run_config(world, folder / "run", "predcls", "SOLVER.MAX_ITER", 2, "DATASETS.TEST", [])
    cfg.MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES = 0
    (folder / "config.yaml").write_text(cfg.dump())
    *start, _, _, _, methods, _, key, _ = COMMANDS["margin.py"]
    train = [*start, "config.yaml", methods, "[margin,steps]", key]
    assert command(folder, *train, "wide") == (1, f"error: {key} must be float, not 'wide'\n")
    status, log = command(folder, *train, 1000)
    assert status == 0, log
    assert key not in log  # Which a warning of an unread key would name.
    # Beside such a margin the logits hardly count, and the cross-entropy is the margin itself.
    logged = read_lines(folder / "run" / "metrics.json")[0]
    assert logged["total_loss"] == pytest.approx(1000, abs=20)

    weights, boxes = folder / "run" / "model_final.pth", world / "test.jsonl"
    predict = ["predict", "--weights", weights, "--boxes", boxes, "--no-pictures", "--output"]
    assert command(folder, *predict, "with", "--import", "margin.py")[0] == 0
    assert main(list(map(str, [*predict, folder / "without"]))) == 0
    assert read_lines(folder / "without/graphs.jsonl") == read_lines(folder / "with/graphs.jsonl")

    fit_scorings(weights, folder / "fitted.pth", training=str(world / "train.jsonl"))
    fitted = Checkpoint.read(folder / "fitted.pth")
    assert fitted.contents["model"]["roi_heads.relation.training_methods.steps.count"] == 2
    assert stored_value(fitted, key) == 1000


@pytest.fixture
def no_keys():
    yield
    EXTENSION_KEYS.clear()


@pytest.mark.usefixtures("no_keys")
def test_keys_at_their_defaults_leave_the_fingerprint_of_a_run_as_it_was():
    before = config_from_text("{}")
    drop_added_defaults(before)
    register_config_keys({"MODEL.ACME.SIZES": (1, 2), "MODEL.ACME.RATE": 0.5, "SOLVER.ACME": ""})
    add_sgg_config(twice := config_from_text("{}"))
    drop_added_defaults(twice)
    assert twice == before
    changed = config_from_text("{}", ["MODEL.ACME.RATE", "2"])
    drop_added_defaults(changed)
    assert changed.MODEL.ACME == {"RATE": 2.0}


@pytest.mark.usefixtures("no_keys")
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"SOLVER.BASE_LR": 1.0}, "key SOLVER.BASE_LR, but SOLVER.BASE_LR exists"),
        ({"MODEL.DLFE": 1}, r"key MODEL.DLFE, but MODEL.DLFE.\w+ exists"),
        ({"ACME.RATE.START": 1}, "key ACME.RATE.START, but ACME.RATE exists"),
        ({"ACME.RATE": 2}, "ACME.RATE is registered already, as 1"),
        ({"ACME..X": 1}, "is no config key"),
        ({"TOPIC.ACME": 1}, "use a group of your own"),
        ({"OTHER": {"X": 1}}, "not a dict"),
    ],
)
def test_a_key_that_would_replace_another_is_refused(keys, message):
    def register_and_load():
        register_config_keys(keys)
        config_from_text("{}")

    register_config_keys({"ACME.RATE": 1})
    with pytest.raises(InputError, match=message):
        register_and_load()


FROM_PYTHON = """
import sys
import sgg_d2
assert "acme" not in sys.modules
from sgg_d2.export import EXPORTS
assert EXPORTS["counts"].__module__ == "acme.parts"

from detectron2.modeling import build_model
from sgg_d2.checkpoint import Metadata, save_checkpoint
from sgg_d2.data.formats import read_annotations
from sgg_d2.structures import Vocabulary
from tests.support import HEAD, tiny_config

assert read_annotations("train.triplets").vocabulary.predicates == ("on",)
graph = sgg_d2.SceneGraphPredictor.pretrained("halves")("photo.jpg")
assert {x.label for x in graph.objects} == {"sky", "field"}
cfg = tiny_config("predcls", HEAD + "SCORING", "foreground")
metadata = Metadata(cfg.dump(), Vocabulary(tuple("abcde"), tuple("wxyz"))).state_dict()
save_checkpoint("acme.pth", {"model": build_model(cfg).state_dict(), "sgg_d2": metadata})
"""


def test_an_installed_package_is_found_from_python(folder):
    install(folder, "\n".join(FILES.values()))
    done = python(folder, "-c", FROM_PYTHON)
    assert done.returncode == 0, done.stderr
    weights = folder / "acme.pth"
    # Its predictor is registered too, but this model does not use it.
    assert Checkpoint.read(weights).metadata.extensions == {"foreground": "package acme-graphs"}
    with pytest.raises(InputError, match="'foreground' from the package 'acme-graphs'; install it"):
        SceneGraphPredictor.from_checkpoint(weights)
    assert SceneGraphPredictor.from_checkpoint(weights, scoring="biased").scoring == "biased"


def test_an_installed_package_is_found_by_commands(folder):
    install(folder, FILES["triplet_lines.py"])
    done = python(folder, "-m", "sgg_d2", "data", "check", "train.triplets")
    assert (done.returncode, "triplet lines" in done.stdout) == (0, True), done.stderr


def test_a_broken_package_is_named_and_does_not_reach_help(folder):
    install(folder, "\nraise RuntimeError('no licence')")
    assert python(folder, "-m", "sgg_d2", "predict", "--help").returncode == 0
    assert python(folder, "-m", "sgg_d2", "data", "check", "train.triplets").stderr == (
        "error: the extension acme.parts of the package acme-graphs cannot be imported: "
        f"RuntimeError: no licence ({folder / 'site' / 'acme' / 'parts.py'}, line 2)\n"
    )


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("absent.py", None, "absent.py: there is no such extension file"),
        ("bad_syntax.py", "def (", "bad_syntax.py cannot be imported: SyntaxError"),
        ("needy.py", "import acme_absent", "needy.py .* No module named 'acme_absent'"),
        ("script.py", "raise SystemExit(2)", "script.py cannot be imported: SystemExit"),
        ("json.py", "", "json.py: 'json' is taken"),
        ("two.dots.py", "", "rename the file"),
    ],
)
def test_a_broken_file_is_named_and_not_passed_on(tmp_path, monkeypatch, name, code, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if code is not None:
        (tmp_path / name).write_text(code)
    with pytest.raises(InputError, match=message):
        load_extensions(tmp_path / name)
    assert name not in os.getenv("SGG_D2_IMPORT", "")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.BACKBONE.NAME", "Acme"),
        ("MODEL.PROPOSAL_GENERATOR.NAME", "Acme"),
        (HEAD + "PREDICTOR", "Acme"),
        ("TOPIC.CAPTIONER", "Acme"),
    ],
)
def test_a_checkpoint_imports_nothing_that_it_names(tmp_path, monkeypatch, key, value):
    from sgg_d2.config.text import with_changes
    from sgg_d2.topic import TopicPredictor

    is_topic = key.startswith("TOPIC")
    contents = torch.load(PINNED / ("topic" * is_topic) / "model.pth", weights_only=True)
    contents["sgg_d2"]["config"] = with_changes(contents["sgg_d2"]["config"], {key: value})
    contents["sgg_d2"]["extensions"] = {"Acme": "module acme_parts"}
    torch.save(contents, tmp_path / "a.pth")
    (tmp_path / "acme_parts.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"a.pth: needs 'Acme' from the module 'acme_parts'"):
        (TopicPredictor if is_topic else SceneGraphPredictor).from_checkpoint(tmp_path / "a.pth")
    assert "acme_parts" not in sys.modules
