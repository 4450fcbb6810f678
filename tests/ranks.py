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
