"""1,800 classes and 400 predicates train, test and predict in 4 GiB."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.support import HEAD, read_lines, write_image, write_lines

NUM_CLASSES, NUM_PREDICATES = 1800, 400
NUM_OBJECTS, NUM_RELATIONS = 20, 15
IMAGES = {"train": 5000, "val": 50, "test": 50}
# Not `ru_maxrss`, which a new process inherits from the one that runs the tests.
MEASURING = (
    "from sgg_d2.cli import main; status = main(); "
    "print(open('/proc/self/status').read()); raise SystemExit(status)"
)


def write_data(folder):
    """Random scenes with a long tail of names, in which the first images use each name."""
    random = np.random.default_rng(0)
    picture = write_image(folder / "noise.jpg", 320, 240).read_bytes()

    def draw(count, shape):
        chances = 1 / np.arange(10, count + 10)
        drawn = random.choice(count, shape, p=chances / chances.sum())
        drawn.flat[:count] = np.arange(count)[: drawn.size]
        return drawn.tolist()

    def scene(name, labels, predicates):
        (folder / name).write_bytes(picture)
        corners = random.uniform(0, 100, (NUM_OBJECTS, 2))
        boxes = np.hstack([corners, corners + random.uniform(60, 140, corners.shape)]).tolist()
        ends = [random.choice(NUM_OBJECTS, 2, replace=False).tolist() for _ in predicates]
        objects = [{"label": f"c{x}", "box": box} for x, box in zip(labels, boxes, strict=True)]
        relations = [
            {"subject": first, "predicate": f"p{predicate}", "object": second}
            for (first, second), predicate in zip(ends, predicates, strict=True)
        ]
        return {"file_name": name, "objects": objects, "relations": relations}

    for split, size in IMAGES.items():
        names = [f"{split}{number}.jpg" for number in range(size)]
        labels = draw(NUM_CLASSES, (size, NUM_OBJECTS))
        predicates = draw(NUM_PREDICATES, (size, NUM_RELATIONS))
        write_lines(folder / f"{split}.jsonl", map(scene, names, labels, predicates))
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("many"))


def peak_gib(*arguments):
    """Runs a command, and returns the most memory that it had resident."""
    command = [sys.executable, "-c", MEASURING, *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+) kB", output)[-1]) / 2**20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "opts"),
    [
        ("demo/motifs", (HEAD + "TASK", "predcls")),
        (
            "custom/motifs_predcls_R_18",
            ("MODEL.TIMM.PRETRAINED", False, HEAD + "LAYOUT_PRIOR.STEPS", 20),
        ),
        ("custom/open_prior", ()),
    ],
)
def test_thousands_of_classes_train_in_4_gib(data, tmp_path, config, opts):
    for split in IMAGES:
        opts += (f"DATASETS.{split.upper()}", data / f"{split}.jsonl")
    opts += ("SOLVER.MAX_ITER", 5, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 20, "MODEL.DEVICE", "cpu")
    assert peak_gib("train", "--config-file", config, *opts, "OUTPUT_DIR", tmp_path / "run") < 4

    weights = tmp_path / "run" / "model_final.pth"
    stored = torch.load(weights, mmap=True)["sgg_d2"]
    assert (len(stored["classes"]), len(stored["predicates"])) == (NUM_CLASSES, NUM_PREDICATES)
    assert len(stored["triplets"][:, [0, 2]].unique(dim=0)) > 50_000
    given = ("--boxes", data / "test.jsonl", "--output", tmp_path / "graphs", "--no-pictures")
    assert peak_gib("predict", "--weights", weights, *given) < 4
    graphs = read_lines(tmp_path / "graphs" / "graphs.jsonl")
    assert len(graphs) == IMAGES["test"]
    assert all(graph["relations"] for graph in graphs)
