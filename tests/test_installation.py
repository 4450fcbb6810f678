"""The package as pip installs it, run from outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sgg_d2 import model_zoo
from tests.support import RIDER, write_lines

CHECKOUT = Path(__file__).parents[1]
SHORT_DEMO = """
from pathlib import Path
import sgg_d2
from sgg_d2 import model_zoo
from sgg_d2.demo import run_demo
from sgg_d2.structures import Task

print(sgg_d2.__file__)
print(len([model_zoo.get_config(name) for name in model_zoo.list_configs()]))
sizes = {"train": 8, "val": 1, "test": 1}
run_demo(Path("demo"), Task.PREDCLS, sizes=sizes, opts=["SOLVER.MAX_ITER", 2])
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def pip(*arguments):
    done = run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation")
    assert done.returncode == 0, done.stderr


@pytest.fixture
def source(tmp_path):
    """A copy, so that building leaves nothing in the checkout."""
    folder, litter = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for name in ("sgg_d2", "configs"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=litter)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def as_wheel(source):
    pip("wheel", source, "--wheel-dir", source / "dist")
    return next(source.glob("dist/*.whl"))


def as_repository(source):
    author = ["-c", "user.name=sgg_d2", "-c", "user.email=sgg_d2@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", "-C", source, *arguments, check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [as_wheel, as_repository])
def test_an_installed_copy_has_its_configs_its_demo_and_its_model(package, source, tmp_path):
    site = tmp_path / "site"
    pip("install", package(source), "--target", site)
    shutil.rmtree(source)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    done = run(sys.executable, "-c", SHORT_DEMO, **options)
    assert done.returncode == 0, done.stderr
    location, num_configs = done.stdout.splitlines()[:2]
    assert (Path(location).parents[1], int(num_configs)) == (site, len(model_zoo.list_configs()))
    assert (tmp_path / "demo" / "gallery.html").is_file()
    assert run(site / "bin" / "sgg-d2", "--version", **options).stdout.startswith("sgg-d2 ")

    objects = [{"label": label, "box": box} for label, box in RIDER.items()]
    write_lines(tmp_path / "boxes.jsonl", [{"file_name": "rider.png", "objects": objects}])
    command = ["predict", "--boxes", "boxes.jsonl", "--no-pictures", "--export", "sentences"]
    assert run(site / "bin" / "sgg-d2", *command, "--output", "out", **options).returncode == 0
    assert "man riding horse" in (tmp_path / "out" / "sentences.txt").read_text()
    assert (site / "sgg_d2" / "weights" / "CREDITS.md").is_file()


def test_every_imported_library_is_declared_and_every_needed_one_has_a_bound():
    tomllib = pytest.importorskip("tomllib")  # From Python 3.11.
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    needed = list(map(Requirement, project["dependencies"]))
    assert [x.name for x in needed if ">=" not in str(x.specifier)] == []
    assert "0.1.8" not in next(x for x in needed if x.name == "iopath").specifier

    extras = [Requirement(x) for extra in project["optional-dependencies"].values() for x in extra]
    modules = {"opencv-python-headless": "cv2", "pillow": "PIL", "pyyaml": "yaml"}
    declared = {modules.get(x.name, x.name.replace("-", "_")) for x in needed + extras}
    imported = set()
    for file in (CHECKOUT / "sgg_d2").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
    assert imported - sys.stdlib_module_names - declared == {"detectron2", "sgg_d2"}


def run_without(packages, folder, *arguments):
    """In an environment that has all of this one's packages but those."""
    site = folder / "site"
    if not site.exists():
        site.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if entry.name.partition("-")[0] not in packages:
                (site / entry.name).symlink_to(entry)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(CHECKOUT)])}
    return run(sys.executable, "-S", *arguments, env=environment, cwd=folder)


def test_without_detectron2_the_message_says_how_to_get_it(tmp_path):
    advice = "detectron2 is not installed. Get it with: conda install"
    done = run_without({"detectron2"}, tmp_path, "-m", "sgg_d2", "demo")
    assert (done.returncode, done.stderr.startswith(f"error: {advice}")) == (1, True)
    done = run_without({"detectron2"}, tmp_path, "-c", "from sgg_d2 import add_sgg_config")
    assert advice in done.stderr.splitlines()[-1]


def test_the_doctor_tells_what_works_from_what_does_not(tmp_path):
    absent = {"timm", "onnx", "spacy", "nltk", "huggingface_hub"}
    done = run_without(absent, tmp_path, "-m", "sgg_d2", "doctor")
    rows = [line.split(maxsplit=2) for line in done.stdout.splitlines() if line.startswith(" ")]
    verdicts = {name: rest for name, *rest in rows}
    assert done.returncode == 0, done.stdout
    assert verdicts["operators"][0] == verdicts["CPU"][0] == "ok"
    assert verdicts["built-in"] == ["ok", "cup on table"]
    assert verdicts["timm"] == ["NO", "timm is not installed. Get it with: pip install timm"]
    assert verdicts["onnx"][1].endswith("pip install onnx onnxruntime")


def test_a_missing_extra_is_named_when_it_is_needed(tmp_path):
    command = ["-m", "sgg_d2", "export-onnx", "--weights", "a.pth", "--output", "a.onnx"]
    done = run_without({"onnx"}, tmp_path, *command)
    assert (
        done.stderr == "error: onnx is not installed. Get it with: pip install onnx onnxruntime\n"
    )


def test_help_loads_no_heavy_library(tmp_path):
    heavy = {"torch", "detectron2", "numpy", "PIL", "matplotlib", "yaml"}
    done = run_without(heavy, tmp_path, "-m", "sgg_d2", "--help")
    assert (done.returncode, "doctor" in done.stdout) == (0, True), done.stderr
