"""How often the host waits for a GPU. The pretended one counts, also where there is a real one."""

from collections import Counter

import pytest
import torch
from detectron2.engine import CallbackHook
from detectron2.structures import Boxes, Instances

from sgg_d2 import SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.data.loading import EvaluationLoader
from sgg_d2.modeling.predictors.trees import Forest
from sgg_d2.structures.instances import download, host_copy, upload
from tests.support import HEAD, ON_GPU, SHRUNK, random_input, read_lines, tiny_model

CUDA = torch.device("cuda")
# The most waits in a training step of four images, and in predicting one image without and with
# --fast.
CAPS = {
    "motifs_predcls_X_101_FPN": (3, 2, 4),
    "motifs_sgdet_X_101_FPN": (19, 7, 9),
    "motifs_sgdet_R_50_FPN": (20, 8, 10),
    "vctree_sgdet_X_101_FPN": (20, 8, 10),
}


def waits_in(device, work):
    device.waits.clear()
    work()
    return Counter(device.waits)


@pytest.mark.parametrize("name", CAPS)
def test_training_and_prediction_wait_seldom(name, pretended, world, tmp_path):
    opts = [*SHRUNK, *ON_GPU, "DATASETS.TRAIN", str(world / "train.jsonl"), "OUTPUT_DIR", tmp_path]
    opts += ["DATASETS.VAL", [], "DATASETS.TEST", [], "SOLVER.PLATEAU.ENABLED", False, "SEED", 1]
    opts += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.ACCUMULATION_STEPS", 1, "SOLVER.MAX_ITER", 3]
    opts += ["DATALOADER.NUM_WORKERS", 0, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0]
    opts += [HEAD + "WORD_VECTORS", "", "MODEL.RPN.POST_NMS_TOPK_TEST", 10]
    opts += ["MODEL.RPN.PRE_NMS_TOPK_TEST", 12]  # So few that NMS needs no second try.
    # So that the random detector finds annotated objects, and the scorings have pairs to observe.
    opts += ["TEST.DETECTIONS_PER_IMAGE", 30, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.9]
    trainer = SceneGraphTrainer(model_zoo.get_config(f"vg150/{name}", opts=opts))
    steps = []
    counter = CallbackHook(
        before_step=lambda _: pretended.waits.clear(),
        after_step=lambda _: steps.append(Counter(pretended.waits)),
    )
    trainer.register_hooks([counter])
    trainer.train()
    counted = [steps[1]]  # The first step starts the optimiser, and the last saves a checkpoint.

    record = read_lines(world / "test.jsonl")[0]
    given = [[x[key] for x in record["objects"]] for key in ("box", "label")]
    arguments = world / record["file_name"], *(given if "predcls" in name else ())
    for is_fast in (False, True):
        opts = [*ON_GPU, "TEST.FAST", is_fast, "TEST.FAST_PAIRS", 10]
        predictor = SceneGraphPredictor.from_checkpoint(tmp_path / "model_final.pth", opts)
        assert predictor(*arguments).relations  # The first call also prepares weights.
        counted.append(waits_in(pretended, lambda call=predictor: call(*arguments)))
    for waits, cap in zip(counted, CAPS[name], strict=True):
        assert 0 < waits.total() <= cap, waits


def test_a_forest_takes_one_wait_however_deep_it_is(pretended):
    chain = torch.eye(30).roll(1, dims=1)
    forest = Forest(upload([chain, chain[:0, :0], chain[:9, :9]], CUDA))
    assert len(forest.levels) == 30
    assert pretended.waits.total() == 1
    assert len({level.nodes.untyped_storage().data_ptr() for level in forest.levels}) == 1


def test_values_go_up_without_a_wait_and_come_down_with_one(pretended):
    instances = random_input(3)["instances"]
    tensors = {
        "large": torch.rand(1, 8, 64, 64).contiguous(memory_format=torch.channels_last),
        "with gaps": torch.arange(12).view(3, 4)[:, 1],
        "one with a stride": torch.arange(12.0).view(3, 4)[:1, 1],
        "repeated": torch.ones(1).expand(20_000),
        "three bytes": torch.tensor([True, False, True]),
        "after odd bytes": torch.tensor(2.5, dtype=torch.float64),
        "narrow": torch.tensor([1.5], dtype=torch.bfloat16),
        "empty": torch.zeros(0, 4),
    }
    there = upload((tensors, [instances, None, "name"]), CUDA)
    assert all(tensor.is_cuda for tensor in (*there[0].values(), there[1][0].relations.pairs))
    assert there[0]["large"].is_contiguous(memory_format=torch.channels_last)
    assert not instances.gt_boxes.tensor.is_cuda
    assert pretended.waits.total() == 0

    back, (returned, *others) = download(there)
    assert pretended.waits.total() == 1
    torch.testing.assert_close(back, tensors, atol=0, rtol=0)
    assert others == [None, "name"]
    assert isinstance(returned.gt_boxes, Boxes)
    assert torch.equal(returned.gt_boxes.tensor, instances.gt_boxes.tensor)
    assert torch.equal(returned.relations.pairs, instances.relations.pairs)


def test_a_buffer_is_read_again_only_once_it_has_changed(pretended):
    scorings = tiny_model("predcls", *ON_GPU).roi_heads.relation.scorings
    assert scorings.ready == ["biased"]
    assert not waits_in(pretended, lambda: scorings.ready)
    scorings.load_state_dict(scorings.state_dict() | {"dlfe.num_updates": torch.tensor(1)})
    assert scorings.ready == ["biased", "dlfe"]
    with torch.inference_mode():
        uncounted = torch.zeros(1, device="cuda")
        assert [host_copy(uncounted.add_(1)).item() for _ in range(2)] == [1, 2]


@pytest.mark.usefixtures("pretended")
@pytest.mark.parametrize("pin_memory", [False, True])
def test_a_loader_pins_images_if_asked(pin_memory):
    loader = EvaluationLoader([{}], lambda _: random_input(2), pin_memory=pin_memory)
    assert [image["image"].is_pinned() for (image,) in loader] == [pin_memory]


def test_a_field_of_another_kind_moves_by_its_own_method(pretended):
    class Depths(list):
        def to(self, device):
            return Depths(depth.to(device) for depth in self)

    there = upload(Instances((1, 1), depths=Depths([torch.ones(2)])), CUDA)
    assert there.depths[0].is_cuda
    assert download(there).depths[0].is_cpu
