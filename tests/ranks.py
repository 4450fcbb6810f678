"""What the processes that a test launches run. They have to be able to import it."""

import os
import signal

import torch
from detectron2.utils import comm

from sgg_d2 import SceneGraphTrainer
from sgg_d2.utils.ranks import unwrap
from tests.support import run_config


def kill_the_second():
    if comm.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


def train_recording(world, folder):
    """Three steps of two passes, in the second of which rank 1 has one object to an image."""
    opts = ["SOLVER.MAX_ITER", 3, "SOLVER.IMS_PER_BATCH", 4, "SOLVER.ACCUMULATION_STEPS", 2]
    trainer = SceneGraphTrainer(run_config(world, folder, "sgcls", *opts))
    model, steps = unwrap(trainer.model), [[], [], []]
    dlfe = model.roi_heads.relation.scorings["dlfe"]
    observe = dlfe.observe

    def record(batch):
        steps[trainer.iter].append((batch.logits.detach(), batch.labels))
        return observe(batch)

    def drop_objects(_, arguments):
        if model.training and (comm.get_rank(), trainer.iter) == (1, 1):
            return ([x | {"instances": x["instances"][:1]} for x in arguments[0]],)
        return None

    dlfe.observe = record
    model.register_forward_pre_hook(drop_objects)
    trainer.train()
    torch.save({"steps": steps, "dlfe": dict(dlfe.state_dict())}, folder / f"{comm.get_rank()}.pth")


def train_a_sparse_table_under_a_stock_trainer(world, folder):
    """Two steps, with a model that is wrapped and an optimiser that is built before the table."""
    from detectron2.engine import SimpleTrainer
    from detectron2.modeling import build_model

    from sgg_d2.data.catalog import load_dataset
    from sgg_d2.data.loading import TrainLoader
    from sgg_d2.data.mapper import SceneGraphMapper
    from sgg_d2.engine.hooks import DLFEHook
    from sgg_d2.engine.solver import build_optimizer
    from sgg_d2.structures import statistics
    from sgg_d2.utils.ranks import wrap_for_ranks
    from tests.modeling.predictors.test_pair_table import config_for, started, table_of

    statistics.MAX_DENSE_ENTRIES = 0
    name = str(world / "train.jsonl")
    data = load_dataset(name)
    cfg = config_for(data, "predcls", "SOLVER.OPTIMIZER", "SGD")
    model, mapper = build_model(cfg), SceneGraphMapper(cfg, True, vocabulary=data.vocabulary)
    loader = TrainLoader(data.records, mapper, total_batch_size=2, seed=0)
    optimizer = build_optimizer(cfg, model)
    trainer = SimpleTrainer(wrap_for_ranks(model), loader, optimizer)
    trainer.register_hooks([DLFEHook(name)])
    trainer.train(0, 2)
    table = table_of(model).bias
    assert optimizer.state[table]["momentum_buffer"].shape == table.shape
    torch.save((table - table_of(started(data)).bias).detach(), folder / f"{comm.get_rank()}.pth")
