"""Fits `LayoutCues`: for each relation, how much likelier a layout is with it than in general.

Every output sets the pairs of its relation against one shared background, all pairs of Visual
Genome's boxes. The two sides weigh the same, so the logit is the log of a likelihood ratio.
"""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.modeling.features.layout import LEARNT_CUES, LayoutCues, layout_features
from sgg_d2.utils.progress import progress

FILES = ("vg_geometry/relations", "vcoco/train", "vcoco/val", "depth_order/val")
STEPS, EXAMPLES, BACKGROUND, NOISE = 3000, 48, 512, 0.1
# The predicates that a cue learns from, if not only its name. "~" turns a pair round.
SOURCES = {
    "has": ["has", "~of"],
    "near": ["near", "~near"],
    "behind": ["behind", "~in front of"],
    "hold": ["hold obj", "hit instr", "cut instr", "eat instr"],
    "carry": ["carry obj"],
    "look": ["look obj"],
    "sit": ["sit instr"],
    "lay": ["lay instr"],
    "ride": ["ride instr"],
    "board": ["surf instr", "ski instr", "snowboard instr", "skateboard instr", "jump instr"],
    "reach": ["hit obj", "throw obj", "catch obj", "kick obj"],
    "eat": ["eat obj", "drink instr", "talk on phone instr"],
    "work": ["work on computer instr", "read obj", "cut obj"],
}


def fit_cues(data: Path, steps: int = STEPS) -> LayoutCues:
    torch.manual_seed(0)
    pairs, everything = _read_pairs(data)
    examples = [
        torch.cat([_features(pairs[x.lstrip("~")], x[0] == "~") for x in SOURCES.get(cue, [cue])])
        for cue in LEARNT_CUES
    ]
    background = _features(everything)
    in_order = torch.stack([_features(pairs["closer than"], turn) for turn in (False, True)], dim=1)

    model = LayoutCues()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)

    def outputs(features: Tensor) -> Tensor:
        return model.network(features + NOISE * torch.randn_like(features))

    for _ in progress(range(steps), "Fitting the layout cues", unit="step"):
        own = outputs(torch.stack([_draw(each, EXAMPLES) for each in examples], dim=1))
        others = outputs(_draw(background, BACKGROUND))[:, :-1]
        nearer, farther = outputs(_draw(in_order, 2 * EXAMPLES))[..., -1].unbind(dim=1)
        loss = F.softplus(-own.diagonal(dim1=1, dim2=2)).mean() + F.softplus(others).mean()
        loss = loss + F.softplus(farther - nearer).mean() / 5
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


def _read_pairs(data: Path) -> tuple[dict[str, list], list]:
    """The pairs of boxes that have each predicate, and all pairs of the first file."""
    by_predicate, everything = defaultdict(list), []
    for name in FILES:
        for _, graph in read_graphs(data / f"{name}.jsonl"):
            boxes = [item.box for item in graph.objects]
            for each in graph.relations:
                by_predicate[each.predicate].append((boxes[each.subject], boxes[each.object]))
            if name == FILES[0]:
                everything += permutations(boxes, 2)
    return by_predicate, everything


def _features(pairs: list, turned: bool = False) -> Tensor:
    boxes = torch.tensor(pairs)
    return layout_features(*(boxes.flip(1) if turned else boxes).unbind(dim=1))


def _draw(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]
