"""Two ranks whose batches give different losses. Their processes have to be able to import this."""

from datetime import timedelta

import torch
import torch.distributed as dist
from detectron2.utils.events import EventStorage

from sgg_d2.engine.stepping import Stepper
from sgg_d2.utils.ranks import wrap_for_ranks
from tests.processes import _CONTEXT
from tests.topic import support as topic


class Branches(torch.nn.Module):
    """Has the weights a and b. An input names those that it returns as losses."""

    def __init__(self):
        super().__init__()
        self.a, self.b = (torch.nn.Parameter(torch.ones(())) for _ in "ab")

    def forward(self, batch):
        return {name: 1 * getattr(self, name) for name in batch[0]}


def step_uneven_ranks(rank):
    batches = [[["a", "a"], ["ab", ""], ["", ""]], [["b", "b"], ["", ""], ["b", ""]]][rank]
    model, weights = Branches(), []
    optimizer = torch.optim.SGD(model.parameters(), 1)
    stepper = Stepper(wrap_for_ranks(model), batches, optimizer, num_passes=2)
    with EventStorage() as storage:
        for _ in batches:
            stepper.step()
            weights.append([model.a.item(), model.b.item()])
    totals = [loss for loss, _ in storage.history("total_loss").values()]

    model, batch = topic.tiny_model(), [topic.random_input(0 if rank else 3)]
    optimizer = torch.optim.SGD(model.head.parameters(), 0.1)
    stepper = Stepper(wrap_for_ranks(model), [batch, batch], optimizer)
    with EventStorage() as storage:
        stepper.step()
        losses = {name: value for name, (value, _) in storage.latest().items() if "loss" in name}
        stepper.step()
    head = [weight.detach() for weight in model.head.parameters()]
    return {"weights": weights, "totals": totals, "topic_losses": losses, "topic_weights": head}


def in_two_ranks(job, folder):
    """What `job` returns in each rank. A rank that is left waiting fails after a minute."""
    ranks = [_CONTEXT.Process(target=_run, args=(job, rank, folder)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    return [torch.load(folder / f"{rank}.pth") for rank in range(2)]


def _run(job, rank, folder):
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), timedelta(minutes=1), 2, rank)
    torch.save(job(rank), folder / f"{rank}.pth")
    dist.destroy_process_group()
