"""Finding a detector's files: in folders, in the cache, and on a hub that these tests serve."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import DETECTOR_REGISTRY, Detector, build_detector

COMMIT = "1" * 40

# The hub's client reads its address and its cache from the environment once, so it is given a
# process of its own. That loads the names that it is sent, and answers each with one line.
CLIENT = """
import json, sys
from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import build_detector

print(json.dumps("transformers" in sys.modules), flush=True)
for line in sys.stdin:
    name, offline = json.loads(line)
    import huggingface_hub.constants
    huggingface_hub.constants.HF_HUB_OFFLINE = offline
    try:
        answer = type(build_detector(name)).__name__
    except InputError as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
"""


class HubHandler(BaseHTTPRequestHandler):
    """Serves the folders under the server's `root` as the repositories of the owner "me"."""

    def do_GET(self):
        self.server.requests.append(self.path)
        parts = urlparse(self.path).path.removeprefix("/api/models").strip("/").split("/")
        folder = self.server.root / parts[-1 if len(parts) < 2 else 1]
        if not folder.is_dir():
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if parts[2] == "tree":
            files = [{"type": "file", "path": x, "size": 1, "oid": "0"} for x in os.listdir(folder)]
            return self.reply(200, json.dumps(files).encode(), {})
        if not (folder / parts[-1]).is_file():
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        body = (folder / parts[-1]).read_bytes()
        return self.reply(200, body, {"ETag": hashlib.sha256(body).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (
            headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}
        ).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.root, self.requests = root, []
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(root / "home"),
            "NO_PROXY": "127.0.0.1",
        }
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        with open(root / "stderr", "a") as stderr:
            self.client = subprocess.Popen(
                [sys.executable, "-c", CLIENT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=inherited | environment,
                text=True,
            )
        self.imports_transformers_at_once = json.loads(self.client.stdout.readline())

    def load(self, name, offline=False):
        """Gives the name of the detector's class, or the error's message."""
        self.requests.clear()
        (self.root / "stderr").write_text("")
        print(json.dumps([name, offline]), file=self.client.stdin, flush=True)
        answer = self.client.stdout.readline()
        self.stderr = (self.root / "stderr").read_text()
        assert answer, self.stderr
        return json.loads(answer)

    def cached(self, repository):
        return self.root / f"home/hub/models--me--{repository}/snapshots/{COMMIT}"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Hub(tmp_path_factory.mktemp("hub")) as server, server.client:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved("owlvit"), tmp_path / "owl")


def cut_short(path):
    contents = path.read_bytes()
    path.write_bytes(contents[: len(contents) // 2])


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_transformers_is_imported_on_use(hub):
    assert not hub.imports_transformers_at_once


def test_only_the_first_load_needs_the_hub_or_prints(hub, saved):
    served = shutil.copytree(saved("owlvit"), hub.root / "owl")
    needed = set(os.listdir(served))
    for name in ("pytorch_model.bin", "README.md", "modeling.py"):
        (served / name).write_text("not needed")
    assert hub.load("me/owl") == "OwlDetector"
    assert set(os.listdir(hub.cached("owl"))) == needed
    assert "model.safetensors" in hub.stderr
    assert "100%" in hub.stderr
    assert hub.load("me/owl") == "OwlDetector"
    assert (hub.requests, hub.stderr) == ([], "")


def test_the_hub_is_not_asked_about_a_timm_backbone(hub, saved):
    # As published before transformers described backbones by a config of their own.
    folder = shutil.copytree(saved("omdet-turbo"), hub.root / "omdet")
    old_keys = {"backbone": "test_resnet", "backbone_kwargs": {"out_indices": [2, 3, 4]}}
    edit_config(folder, backbone_config=None, use_timm_backbone=True, **old_keys)
    assert hub.load(str(folder)) == "OmDetTurboDetector"
    assert (hub.requests, hub.stderr) == ([], "")


def test_weights_in_several_files_are_fetched(hub, saved):
    served = shutil.copytree(saved("yolos"), hub.root / "shards")
    (served / "model.safetensors").unlink()
    model = tf.AutoModelForObjectDetection.from_pretrained(saved("yolos"))
    model.save_pretrained(served, max_shard_size="40KB")
    assert len(list(served.glob("*.safetensors"))) > 1
    assert hub.load("me/shards") == "ClosedDetector"


def test_a_half_finished_download_is_finished_or_explained(hub, saved):
    shutil.copytree(saved("owlvit"), hub.root / "half")
    hub.load("me/half")
    for name in ("model.safetensors", "tokenizer.json"):
        (hub.cached("half") / name).unlink()
        assert "hf download me/half --local-dir half" in hub.load("me/half", offline=True)
        assert hub.load("me/half") == "OwlDetector"
    cut_short(hub.cached("half") / "model.safetensors")
    message = hub.load("me/half")
    assert "model.safetensors is cut short" in message
    assert "hf download me/half --force-download" in message


def test_offline_the_message_says_what_to_fetch(hub):
    message = hub.load("me/far-away", offline=True)
    assert "hf download me/far-away --local-dir far-away" in message
    assert "--detector far-away" in message


def test_a_hub_name_that_is_no_detector_costs_no_weights(hub):
    tf.BertConfig().save_pretrained(hub.root / "bert")
    (hub.root / "bert/model.safetensors").write_text("large")
    assert "'bert' model, which is no object detector" in hub.load("me/bert")
    assert not any("safetensors" in request for request in hub.requests)
    (hub.root / "empty").mkdir()
    assert "has no config.json on the hub" in hub.load("me/empty")
    assert "the hub offers no such model" in hub.load("me/nothing")


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("config.json", os.remove, "has no config.json"),
        ("config.json", cut_short, "config.json is cut short"),
        ("model.safetensors", os.remove, "lacks model.safetensors"),
        ("model.safetensors", cut_short, "model.safetensors is cut short"),
        ("tokenizer.json", os.remove, "lacks the tokenizer's vocabulary"),
        ("tokenizer.json", cut_short, "cannot be loaded"),
        ("processor_config.json", os.remove, "lacks preprocessor_config.json"),
    ],
)
def test_an_incomplete_folder_is_refused(folder, file, spoil, message):
    spoil(folder / file)
    with pytest.raises(InputError, match=message):
        build_detector(folder)


def test_weights_in_torchs_format_load_unless_cut_short(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert build_detector(folder).classes is None
    cut_short(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot be loaded"):
        build_detector(folder)


def test_weights_without_the_detection_head_are_refused(folder):
    weights = load_file(folder / "model.safetensors")
    headless = {key: value.clone() for key, value in weights.items() if "box_head" not in key}
    save_file(headless, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"no whole detector.*box_head"):
        build_detector(folder)


def test_code_that_comes_with_a_model_is_not_run(folder):
    (folder / "own.py").write_text("raise SystemExit('it was run')")
    classes = ("AutoConfig", "AutoProcessor", "AutoModelForZeroShotObjectDetection")
    edit_config(folder, auto_map=dict.fromkeys(classes, "own.Model"))
    assert build_detector(folder).classes is None


def test_names_that_are_no_folder_are_refused(folder):
    for name, message in [
        ("", "is empty"),
        (folder / "typo", "no such folder"),
        (folder / "model.safetensors", "name the folder"),
    ]:
        with pytest.raises(InputError, match=message):
            build_detector(name)


def test_a_class_that_is_registered_later_is_asked_first(folder):
    @DETECTOR_REGISTRY.register()
    class OneFolderDetector(Detector):
        @classmethod
        def load(cls, name, device, precision):
            return cls(name, ["cat"]) if name == str(folder) else None

    assert isinstance(build_detector(folder), OneFolderDetector)
