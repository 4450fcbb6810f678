"""What only a real GPU can show. The parity tests also run on one, if there is one."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import SceneGraphPredictor, model_zoo
from sgg_d2.layers import cuda_graphs
from sgg_d2.layers.blocks import freeze
from sgg_d2.layers.cuda_graphs import MAX_RECORDINGS, replayed
from sgg_d2.precision import Shortcuts
from tests.support import ON_GPU, SHRUNK, assert_same_graph, predict, random_input

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
WITH_GRAPHS = Shortcuts(cuda_graphs=True)


class Counted:
    """A frozen network that counts how often Python runs it."""

    def __init__(self):
        layers = torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4, bias=False)
        self.network, self.runs = torch.nn.Sequential(*layers).cuda().eval(), 0
        freeze(self.network)

    def run(self, rows):
        self.runs += 1
        return self.network(rows)

    def check(self, num_rows=3, mode=torch.no_grad):
        """Checks a call on new rows, and returns how often it ran the network."""
        rows, before = torch.randn(num_rows, 8, device="cuda"), self.runs
        with mode(), WITH_GRAPHS.taken():
            torch.testing.assert_close(replayed(self.network, self.run, rows), self.network(rows))
        return self.runs - before


def test_a_shape_is_recorded_when_it_comes_again_and_then_replayed_in_any_mode():
    counted = Counted()
    assert [counted.check(mode=torch.inference_mode) for _ in range(3)] == [1, 2, 0]
    assert (counted.check(), counted.check(4)) == (0, 1)


def test_changed_weights_and_hooks_are_noticed():
    counted = Counted()
    assert [counted.check() for _ in range(3)] == [1, 2, 0]
    counted.network[0].weight.mul_(2)
    assert [counted.check() for _ in range(3)] == [1, 2, 0]
    counted.network[1].register_forward_hook(lambda *call: call[2] + 1)
    assert [counted.check() for _ in range(3)] == [1, 1, 1]


def test_only_so_many_shapes_are_kept():
    counted, sizes = Counted(), range(1, MAX_RECORDINGS + 3)
    *_, last = ([counted.check(size) for size in sizes] for _ in range(3))
    assert last == [0] * MAX_RECORDINGS + [1, 1]


def test_each_format_has_its_own_recording():
    counted = Counted()
    for _ in range(3):
        runs = []
        for dtype in (torch.bfloat16, torch.float16):
            with torch.autocast("cuda", dtype):
                runs.append(counted.check())
            torch.cuda.empty_cache()
    assert runs == [0, 0]


def test_threads_with_streams_of_their_own_share_recordings():
    counted = Counted()

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [counted.check(1 + number % 3) for _ in range(30)][-1]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert counted.runs == 3 * 3


def test_replaying_changes_no_graph_of_the_published_design():
    torch.manual_seed(0)
    opts = [*SHRUNK, *ON_GPU, "MODEL.WEIGHTS", "", "MODEL.PIXEL_STD", [64.0] * 3, "TEST.FAST", True]
    opts += ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0]
    model = build_model(model_zoo.get_config("vg150/motifs_sgdet_X_101_FPN", opts=opts)).eval()
    plain = copy.deepcopy(model)
    plain.shortcuts = Shortcuts()
    for seed in range(4):
        inputs = [{"image": random_input(2, seed)["image"]}]
        assert_same_graph(*(predict(x, inputs)[0].to("cpu") for x in (model, plain)), 1e-4)
    assert cuda_graphs._of_module[model.backbone].by_inputs
    assert plain.backbone not in cuda_graphs._of_module


@pytest.mark.parametrize("model_type", ["owlvit", "owlv2"])
def test_replaying_changes_no_box_of_the_built_in_model(saved, photo, model_type):
    found = []
    for has_graphs in (True, False):
        opts = [*ON_GPU, "TEST.CUDA_GRAPHS", has_graphs]
        predictor = SceneGraphPredictor.pretrained(saved(model_type), fast=True, opts=opts)
        detector = predictor.load_detector().detector
        found.append([detector.candidates(photo // n, ("cat", "dog")) for n in range(1, 5)])
        assert (detector._tower in cuda_graphs._of_module) == has_graphs
    torch.testing.assert_close(*found)
