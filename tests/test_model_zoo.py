import hashlib
import json
import math
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.cli import main
from sgg_d2.config import predicts_relations
from sgg_d2.data.formats.vg150 import VG150
from tests.support import SHRUNK, TASKS, read_lines, write_vg150

# The tests of sgg_d2.topic train its own configs.
CONFIGS = [name for name in model_zoo.list_configs() if not name.startswith("topic/")]


@pytest.fixture(scope="module")
def tiny_vg(tmp_path_factory):
    image = {
        "size": (96, 64),
        "boxes": [[300, 300, 400, 400], [600, 400, 500, 300], [800, 200, 200, 200]],
        "labels": [78, 64, 150],
        "relations": [[0, 1, 38], [2, 1, 29]],
    }
    images = [image | {"id": number, "split": split} for number, split in enumerate([0, 0, 1, 2])]
    return write_vg150(tmp_path_factory.mktemp("vg"), images, VG150.classes, VG150.predicates)


def train_briefly(name, folder, output, *opts):
    for split in ("train", "val", "test"):
        opts = (f"DATASETS.{split.upper()}", f"{folder}:{split}", *opts)
    short = ("SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2, "DATALOADER.NUM_WORKERS", 0)
    trainer = SceneGraphTrainer(
        model_zoo.get_config(name, opts=[*short, "SEED", 0, "OUTPUT_DIR", output, *opts])
    )
    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    before = weights[-1].clone()
    trainer.train()
    assert math.isfinite(read_lines(output / "metrics.json")[-1]["total_loss"])
    assert all(weight.grad is not None for weight in weights)
    assert not torch.equal(weights[-1], before)
    return trainer


def test_the_published_models_are_all_there():
    models = ["motifs", "vctree", "penet", "transformer", "imp", "gpsnet", "kern", "gbnet"]
    fused = ("vtranse", "causal_motifs", "causal_vctree")
    models += [*fused, *(f"{model}_gate" for model in fused)]
    names = [*product(models, TASKS), *product(("react", "reactpp"), ("predcls", "sgdet"))]
    assert {f"vg150/{model}_{task}_X_101_FPN.yaml" for model, task in names} < set(CONFIGS)


@pytest.mark.parametrize(
    ("name", "epochs", "epochs_at_decays"),
    [
        ("kern_predcls", 20, []),
        ("gbnet_predcls", 10, [5]),
        ("gbnet_sgcls", 15, []),
        ("reactpp_sgdet", 20, []),
    ],
)
def test_schedules_have_the_published_epochs(name, epochs, epochs_at_decays):
    solver = model_zoo.get_config(f"vg150/{name}_X_101_FPN").SOLVER
    steps_per_epoch = 57_723 / solver.IMS_PER_BATCH
    expected = [round(epoch * steps_per_epoch) for epoch in (*epochs_at_decays, epochs)]
    assert [*solver.STEPS, solver.MAX_ITER] == expected
    assert not solver.PLATEAU.ENABLED


@pytest.mark.parametrize(
    ("name", "count"),
    [("motifs", 205_436_509), ("vctree", 196_694_768), ("causal_motifs", 207_763_600)],
)
def test_heads_have_the_published_number_of_parameters(name, count):
    with torch.device("meta"):
        model = model_zoo.get(f"vg150/{name}_sgdet_X_101_FPN", device="meta")
    assert sum(weight.numel() for weight in model.roi_heads.relation.parameters()) == count


@pytest.mark.parametrize("name", [name for name in CONFIGS if "freq" in name])
def test_a_config_that_only_counts_takes_no_step(name, tiny_vg, tmp_path):
    data = "DATASETS.TRAIN", f"{tiny_vg}:train", "DATASETS.VAL", (), "DATASETS.TEST", ()
    trainer = SceneGraphTrainer(
        model_zoo.get_config(name, opts=[*SHRUNK, *data, "OUTPUT_DIR", tmp_path])
    )
    # Two images, each with two relations.
    assert (
        trainer.max_iter,
        trainer.model.roi_heads.relation.predictor.counts[..., :-1].sum(),
    ) == (0, 4)


@pytest.mark.parametrize("name", [name for name in CONFIGS if "freq" not in name])
def test_every_config_builds_and_trains(name, tiny_vg, tmp_path):
    # Many configs share the published detector, and a model's three tasks share their sizes. What
    # takes longest is therefore done only once for each.
    is_repeat = "X_101" in name and "faster_rcnn" not in name and "/motifs_sgdet" not in name
    one_step = ("SOLVER.MAX_ITER", 1, "MODEL.DEBIAS.AUTO.ENABLED", False) if is_repeat else ()
    few_patches = ("INPUT.PATCHES.COUNT", 12) if "dinov2" in name else ()
    trainer = train_briefly(name, tiny_vg, tmp_path, *SHRUNK, *one_step, *few_patches)
    is_variant = name.startswith(("demo/", "vrd/")) and not re.search("/motifs|detector", name)
    if is_variant or (is_repeat and "sgdet" not in name):
        return
    shallow = ("MODEL.RESNETS.DEPTH", 50) if is_repeat else ()
    with torch.device("meta"):
        model_zoo.get(name, device="meta", opts=["MODEL.TIMM.PRETRAINED", False, *shallow])
    (results,) = trainer.test().values()
    assert ("biased" in results) == predicts_relations(trainer.cfg)
    assert ("tde" in results) == ("causal" in name or "vtranse" in name)


def test_the_published_learning_rates(tiny_vg, tmp_path):
    data = [
        "DATASETS.TRAIN",
        f"{tiny_vg}:train",
        "DATASETS.VAL",
        f"{tiny_vg}:val",
        "DATASETS.TEST",
        (),
    ]
    cfg = model_zoo.get_config(
        "vg150/motifs_predcls_X_101_FPN", opts=[*SHRUNK, *data, "OUTPUT_DIR", tmp_path]
    )
    trainer, rates = SceneGraphTrainer(cfg), []
    for _ in range(600):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        trainer.optimizer.step()
        trainer.scheduler.step()
    assert rates == pytest.approx([0.48 * min(0.1 + 0.9 * t / 500, 1) for t in range(1, 601)])


def test_there_are_no_hosted_weights_and_names_are_checked():
    with pytest.raises(InputError, match="no hosted weights"):
        model_zoo.get("vg150/motifs_sgdet_X_101_FPN.yaml", trained=True)
    with pytest.raises(InputError, match="nearest are 'vg150/motifs_sgdet_X_101_FPN"):
        model_zoo.get_config("vg150/motif_sgdet_X_101_FPN")


def test_a_stripped_checkpoint_is_named_by_its_hash_and_gives_the_same_graph(
    trained, world, tmp_path
):
    source, image = trained("sgdet") / "model_final.pth", world / "images" / "test_00000.png"
    assert main(["strip-checkpoint", str(source), "--output", str(tmp_path)]) == 0
    (path,) = tmp_path.iterdir()
    assert path.name == f"model_final_{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth"
    assert set(torch.load(path, weights_only=True)) == {"model", "sgg_d2"}
    assert str(world.parent).encode() not in path.read_bytes()
    load = SceneGraphPredictor.from_checkpoint
    assert load(path)(image) == load(source)(image)


class Hub(SimpleHTTPRequestHandler):
    """Serves a folder, and the same folder as the Hub repository lab/model."""

    def do_GET(self):
        if not self.path.startswith("/api/models/lab/model/tree"):
            return super().do_GET()
        files = [
            {"type": "file", "path": x, "size": 1, "oid": "0"} for x in ("model_final.pth", "a.md")
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(files).encode())

    def translate_path(self, path):
        return super().translate_path(path.removeprefix("/lab/model/resolve/main"))

    def end_headers(self):
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"1"')
        super().end_headers()

    def log_message(self, *_):
        pass


def test_weights_come_from_a_url_or_a_hub_repository(trained, tmp_path):
    code = """
import sys
from sgg_d2 import InputError, SceneGraphPredictor
for source in sys.argv[1:]:
    try:
        print(SceneGraphPredictor.from_checkpoint(source).task.value)
    except InputError as error:
        print(str(error).partition(": cannot be fetched")[0])
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=trained("sgcls"))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        good = [
            f"{address}/model_final.pth",
            "hf://lab/model",
            "hf://lab/model@main/model_final.pth",
        ]
        bad = [f"{address}/gone.pth", "hf://lab/model/gone.pth", "hf://lab"]
        settings = {"HF_ENDPOINT": address, "HF_HUB_CACHE": tmp_path, "FVCORE_CACHE": tmp_path}
        settings |= {
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", code, *good, *bad]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        server.shutdown()
    assert done.stdout.splitlines() == ["sgcls"] * 3 + bad, done.stderr
