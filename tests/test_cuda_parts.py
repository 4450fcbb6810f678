"""The parts that take another way on a GPU than on a CPU, and the choice among several GPUs."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from detectron2.modeling import build_model
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, ImageList
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from sgg_d2 import InputError, compat, model_zoo
from sgg_d2.data.loading import derive_seed
from sgg_d2.engine.hooks import StepSeeder
from sgg_d2.engine.settings import checked_for_testing
from sgg_d2.layers import nms
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.layers.pooling import gathering
from sgg_d2.modeling.legacy.boxes import INCLUSIVE
from sgg_d2.modeling.predictors.motifs import run_on_padded
from sgg_d2.modeling.proposals import is_stock_rpn, propose
from sgg_d2.modeling.relation.sampling import PairSampler
from sgg_d2.precision import without_tensor_float
from tests.pretended_gpu import pretended_gpu
from tests.support import ON_GPU, SHRUNK, predict, random_input, tiny_config, tiny_model
from tests.uneven_ranks import in_two_ranks


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def random_boxes(*shape, reach=200):
    corners = torch.rand(*shape, 2) * reach
    return torch.cat([corners, corners + torch.rand(*shape, 2) * 700], dim=-1)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("kind", [ROIPooler, INCLUSIVE.pooler_class])
@pytest.mark.parametrize(("name", "ratio"), [("ROIAlign", 2), ("ROIAlignV2", 0), ("ROIPool", 0)])
def test_each_box_is_pooled_from_its_own_level(kind, name, ratio):
    pooler = kind(3, [1 / 8, 1 / 16, 1 / 32], ratio, name)
    maps = [torch.randn(2, 2, side, side, requires_grad=True) for side in (64, 32, 16)]
    boxes = [Boxes(random_boxes(count)) for count in (40, 15)]
    expected = pooler(maps, boxes)
    pooled = gathering(pooler)([x.cuda() for x in maps], [x.to("cuda") for x in boxes])
    assert set(pooler.levels_of(boxes).tolist()) == {0, 1, 2}
    torch.testing.assert_close(pooled.cpu(), expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(x.cpu().sum(), maps) for x in (pooled, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.usefixtures("gpu")
def test_maps_are_laid_out_as_the_pooling_of_their_device_reads_them():
    for device, layout in (("cpu", torch.channels_last), ("cuda", torch.contiguous_format)):
        heads = tiny_model("predcls", "MODEL.DEVICE", device).roi_heads
        maps = torch.rand(1, 48, 8, 12, device=device).to(memory_format=torch.channels_last)
        given = heads.reveal(random_input(2)["instances"]).to(device)
        (image,) = heads.describe({"res3": maps}, [given])
        assert image.feature_maps["res3"].is_contiguous(memory_format=layout)


@pytest.mark.usefixtures("gpu")
def test_the_proposals_are_those_of_detectron2():
    opts = [*SHRUNK, "MODEL.RPN.POST_NMS_TOPK_TEST", 60, "MODEL.RPN.PRE_NMS_TOPK_TEST", 40]
    opts += ["MODEL.PROPOSAL_GENERATOR.MIN_SIZE", 12]
    rpn = build_model(model_zoo.get_config("vg150/faster_rcnn_R_50_FPN", opts=opts))
    rpn = rpn.proposal_generator.eval()
    maps = {f"p{n}": 300 * torch.randn(2, 8, 128 >> n, 192 >> n) for n in range(2, 7)}
    rpn.rpn_head.anchor_deltas.bias.data[0] = torch.nan  # For one shape of anchor.
    images = ImageList(torch.zeros(2, 3, 128, 192), [(128, 192), (90, 100)])
    expected, _ = rpn(images, maps)
    with without_tensor_float():
        found = propose(rpn.cuda(), images, {name: x.cuda() for name, x in maps.items()})
    for ours, stock in zip(found, expected, strict=True):
        assert len(ours) > 10
        boxes = ours.proposal_boxes.tensor.cpu(), stock.proposal_boxes.tensor
        torch.testing.assert_close(*boxes, atol=1e-2, rtol=0)


@pytest.mark.usefixtures("gpu")
def test_a_hook_on_the_rpn_is_not_passed_over():
    model, proposals = tiny_model("sgdet", "MODEL.DEVICE", "cuda"), []
    assert is_stock_rpn(model.proposal_generator)
    model.proposal_generator.register_forward_hook(lambda *call: proposals.extend(call[-1][0]))
    predict(model, [{"image": random_input(2)["image"]}])
    assert [x.has("proposal_boxes") for x in proposals] == [True]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("limit", [0, 10**6])
def test_nms_chooses_as_on_the_cpu_on_either_side_of_its_limits(limit, monkeypatch):
    monkeypatch.setattr(nms, "_MOST_OVERLAPS_AT_ONCE", limit)
    monkeypatch.setattr(nms, "_MOST_BOXES_AT_ONCE", limit)
    logits, boxes = torch.randn(40, 7), random_boxes(40, 6, reach=20)
    keep = nms.OnePerProposalFilter(ContinuousBoxes(), 0.1, 0.3, 12)

    def choices(device):
        scores, class_boxes = logits.to(device), boxes.to(device)
        labels = nms.assign_labels(scores, class_boxes, ContinuousBoxes(), 0.3)
        return [x.tolist() for x in (labels, *keep(scores.softmax(dim=1), class_boxes))]

    assert choices("cuda") == choices("cpu")
    assert choices("cpu")[0] != logits[:, :-1].argmax(dim=1).tolist()


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_small_gradients_pass_through_an_rnn_in_bfloat16(kind):
    """1e-10 is zero in float16, which CUDA's autocast would use for the RNN."""
    rnn, lengths = kind(4, 4).cuda(), torch.tensor([2, 3, 1])
    padded = torch.randn(3, 3, 4, device="cuda", requires_grad=True)
    with torch.autocast("cuda", torch.bfloat16):
        states = run_on_padded(rnn, padded.bfloat16(), lengths)
    (1e-10 * states.float().sum()).backward()
    assert padded.grad.any(dim=2).sum(dim=0).tolist() == [2, 3, 1]


def test_a_step_seeds_the_gpu_that_the_model_is_on():
    with pretended_gpu(index=1):
        seeder = StepSeeder(7)
        seeder.trainer = SimpleNamespace(iter=3, model=torch.nn.Linear(1, 1).to("cuda:1"))
        seeder.before_step()
        assert torch.cuda.default_generators[1].initial_seed() == derive_seed(7, 3, 0, 0)


def share_gpus(rank):
    compat.create_local_process_group(2)
    compat.gather_with_timeout(timedelta(seconds=77))
    group = comm._get_global_gloo_group()
    assert group is not dist.group.WORLD
    outcomes = [group._get_backend(torch.device("cpu")).options._timeout.seconds]
    with pretended_gpu(index=1):
        for device in ("cuda:0", "cuda", f"cuda:{rank}"):
            try:
                outcomes.append(
                    checked_for_testing(tiny_config("sgdet", "MODEL.DEVICE", device)).MODEL.DEVICE
                )
            except InputError as error:
                outcomes.append(str(error))
    return outcomes


def test_ranks_gather_with_our_timeout_and_may_not_name_the_same_gpu(tmp_path):
    for rank, (timeout, refusal, *accepted) in enumerate(in_two_ranks(share_gpus, tmp_path)):
        assert timeout == 77
        assert "each of several processes needs its own GPU" in refusal
        assert accepted == ["cuda", f"cuda:{rank}"]


def test_a_sampler_of_your_own_still_sees_the_feature_maps(gpu):
    model, seen = tiny_model("sgdet", *ON_GPU).train(), []

    class Looking(PairSampler):
        def sample(self, image, *others):
            seen.extend(maps.is_cuda for maps in image.feature_maps.values())
            return super().sample(image, *others)

    object.__setattr__(model.roi_heads.relation.sampler, "__class__", Looking)
    with EventStorage():
        assert model([random_input(4)])["loss_predicate"].isfinite()
    assert set(seen) == {True}
