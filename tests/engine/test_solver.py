from functools import partial

import pytest
import torch

from sgg_d2 import InputError
from sgg_d2.engine import SceneGraphTrainer, build_optimizer
from sgg_d2.engine.solver import Plateau, build_scheduler, scale_learning_rate
from tests.support import run_config, tiny_config, tiny_model

SGD = ("SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 1, "SOLVER.MOMENTUM", 0)


def test_gradients_are_clipped_together():
    weights = torch.nn.ParameterList([torch.zeros(1), torch.zeros(1)])
    optimizer = build_optimizer(tiny_config("sgdet", *SGD, "SOLVER.MAX_GRADIENT_NORM", 5), weights)
    (6 * weights[0] + 8 * weights[1]).backward()
    optimizer.step()
    assert [weight.item() for weight in weights] == pytest.approx([-3, -4])


def test_every_bias_and_the_frequency_table_are_free_of_decay():
    model = tiny_model()
    opts = (
        "SOLVER.WEIGHT_DECAY",
        0.5,
        "SOLVER.WEIGHT_DECAY_NORM",
        0.5,
        "SOLVER.WEIGHT_DECAY_BIAS",
        0.0,
    )
    groups = build_optimizer(tiny_config("sgdet", *SGD, *opts), model).param_groups
    decay_of = {id(weight): group["weight_decay"] for group in groups for weight in group["params"]}
    decay = {name: decay_of.get(id(weight)) for name, weight in model.named_parameters()}
    predictor = "roi_heads.relation.predictor."
    assert decay[predictor + "frequency.bias"] == 0
    assert decay[predictor + "context_model.edge_encoder.lstm.bias_ih_l0"] == 0
    assert decay[predictor + "context_model.position_embedding.1.weight"] == 0.5
    assert decay[predictor + "context_model.label_embedding.weight"] == 0.5
    assert decay["roi_heads.box_head.fc1.weight"] is None


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    # Adam adds the decay to the gradient of 3, and AdamW takes it off the weight.
    [("Adam", 2 - 0.1 * 4 / (4 + 1)), ("AdamW", 2 * (1 - 0.1 * 0.5) - 0.1 * 3 / (3 + 1))],
)
def test_the_first_step_of_adam_has_its_epsilon(optimizer, expected):
    weights = torch.nn.ParameterList([torch.tensor([2.0])])
    opts = ["SOLVER.OPTIMIZER", optimizer, "SOLVER.EPSILON", 1.0, "SOLVER.BASE_LR", 0.1]
    opts += ["SOLVER.WEIGHT_DECAY", 0.5, "SOLVER.MAX_GRADIENT_NORM", 0]
    (3 * weights[0]).backward()
    build_optimizer(tiny_config("sgdet", *opts), weights).step()
    assert weights[0].item() == pytest.approx(expected)


def test_factors_multiply_the_rates_of_their_weights_all_along_the_schedule():
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1) for name in ("fc1", "fc2", "last")})
    opts = ["SOLVER.LR_FACTORS", [["fc", 0.1], ["fc2.w", 0.5]], "SOLVER.BIAS_LR_FACTOR", 2]
    opts += ["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", "SOLVER.WARMUP_ITERS", 0]
    cfg = tiny_config("sgdet", *SGD, *opts, "SOLVER.STEPS", [1], "SOLVER.WEIGHT_DECAY", 0)
    optimizer = build_optimizer(cfg, layers)
    scheduler = build_scheduler(cfg, optimizer)

    def rates():
        of = {id(x): group["lr"] for group in optimizer.param_groups for x in group["params"]}
        return torch.tensor([of[id(weight)] for weight in layers.parameters()])

    expected = torch.tensor([0.1, 0.2, 0.05, 0.2, 1, 2])
    torch.testing.assert_close(rates(), expected)
    sum(map(torch.sum, layers.parameters())).backward()
    optimizer.step()
    scheduler.step()
    scale_learning_rate(scheduler, 0.5)
    torch.testing.assert_close(rates(), expected * 0.1 * 0.5)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("union_feature.mlp", "no weight has .* nearest parts are 'union_features.mlp'"),
        ("box_head", "only frozen weights have 'box_head'"),
    ],
)
def test_a_factor_for_no_trained_weight_is_refused(part, message):
    with pytest.raises(InputError, match=f"SOLVER.LR_FACTORS: {message}"):
        build_optimizer(tiny_config("sgdet", "SOLVER.LR_FACTORS", [[part, 0.1]]), tiny_model())


def test_plateaus_come_after_two_stalls_and_the_best_is_never_reset():
    plateau = Plateau(threshold=0.1, patience=2)
    figures = [50, 50.05, 51, 40, 51.05, 45, 50, 52, 52]
    assert [i for i, figure in enumerate(figures) if plateau.is_reached(figure)] == [4, 6]


@pytest.fixture
def unwritten_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_skipped_first_step_leaves_no_unwritten_momentum(unwritten_memory_is_nan, is_resumed):
    weights = torch.nn.ParameterList([torch.zeros(1)])
    cfg = tiny_config("sgdet", *SGD, "SOLVER.MOMENTUM", 0.5, "SOLVER.WEIGHT_DECAY", 0)
    optimizer = build_optimizer(cfg, weights)
    if is_resumed:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {}})
    scaler = torch.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-30)
    positions = []
    for _ in range(3):
        optimizer.zero_grad()
        scaler.scale(weights[0].half().float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        positions.append(weights[0].item())
    assert positions == [0, -1, -2.5]


def test_float16_with_sgd_trains_on_after_an_overflow(
    unwritten_memory_is_nan, world, tmp_path, monkeypatch
):
    scaler = partial(torch.GradScaler, init_scale=2.0**40, backoff_factor=2.0**-35)
    monkeypatch.setattr(torch, "GradScaler", scaler)
    opts = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.PRECISION", "float16", "SOLVER.MAX_ITER", 3]
    opts += ["MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0, "SOLVER.IMS_PER_BATCH", 1]
    trainer = SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts))
    trainer.train()
    assert trainer.state_dict()["_trainer"]["grad_scaler"]["scale"] == 2**5
    momenta = [state["momentum_buffer"] for state in trainer.optimizer.state.values()]
    assert 0 < torch.nn.utils.get_total_norm(momenta) < torch.inf
