"""Computes what the layout of two boxes says about their relation, whatever their labels are.

Nothing here depends on the image's size or on the unit of the boxes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

NUM_LAYOUT_FEATURES = 23
# A network has an output for each of these: the log of how much likelier a layout is among the
# pairs that have that relation than among all pairs.
LEARNT_CUES = (
    *("has", "with", "wearing", "in", "on top of", "on a", "near", "behind", "occludes"),
    *("hold", "carry", "look", "sit", "lay", "ride", "board", "reach", "eat", "work"),
)
# These are logarithms of soft tests, from 0 for "true" downwards. Only "closer" is learnt.
GATES = (
    *("closer", "higher", "upright", "level", "left"),
    *("overlap", "within", "apart", "taller", "larger"),
)
CUES = (*LEARNT_CUES, *GATES)


def layout_features(subjects: Tensor, objects: Tensor) -> Tensor:
    """Describes (P, 4) subject boxes against (P, 4) object boxes, the same way in a mirror.

    Returns:
        (P, 23): overlaps, ratios of sizes, and offsets over the size of either box.
    """
    layout = _Layout(subjects, objects)
    sizes = layout.sizes
    widths, heights = sizes.unbind(dim=2)
    tops, bottoms = (subjects - objects)[:, 1::2].split(1, dim=1)
    offsets = [
        layout.offset[:, :1].abs() / widths,
        layout.offset[:, 1:] / heights,
        layout.gap[:, :1] / widths,
        layout.gap[:, 1:] / heights,
        tops / heights,
        bottoms / heights,
        (subjects[:, 3:] - objects[:, 1:2]) / heights[:, :1],
        (objects[:, 3:] - subjects[:, 1:2]) / heights[:, 1:],
    ]
    areas = sizes.prod(dim=2)
    overlaps = [
        layout.shared / areas,
        layout.shared / (areas.sum(dim=1, keepdim=True) - layout.shared),
        (layout.shared > 0).float(),
        areas.amax(dim=1, keepdim=True) / layout.extent.prod(dim=1, keepdim=True),
    ]
    shapes = [(sizes[:, 0] / sizes[:, 1]).log(), (widths / heights).log()]
    return torch.cat([torch.cat(overlaps, 1) * 2, *shapes, (2 * torch.cat(offsets, 1)).asinh()], 1)


class LayoutCues(nn.Module):
    """Turns pairs of boxes into the log likelihood ratios and log gates that `CUES` names."""

    def __init__(self, hidden_dim: int = 64) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(NUM_LAYOUT_FEATURES, hidden_dim),
            nn.SiLU(),
            nn.Linear(hidden_dim, hidden_dim),
            nn.SiLU(),
            nn.Linear(hidden_dim, len(LEARNT_CUES) + 1),  # The last is how close the subject is.
        )

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Computes the cues of (P, 4) subject and (P, 4) object boxes, in both directions.

        Returns:
            (P, 2, len(CUES)) the cues from subject to object, and from object to subject.
        """
        firsts, seconds = torch.cat([subjects, objects]), torch.cat([objects, subjects])
        outputs = self.network(layout_features(firsts, seconds))
        closer = outputs[:, -1] - outputs[:, -1].roll(len(subjects))
        tests = torch.stack([closer, *_tests(_Layout(firsts, seconds))], dim=1)
        cues = torch.cat([outputs[:, :-1], F.logsigmoid(tests)], dim=1)
        return cues.view(2, len(subjects), len(CUES)).transpose(0, 1).clamp(min=-12)


class _Layout:
    """Measures P pairs of boxes.

    Attributes:
        extent: (P, 2) the width and height of the box around both.
        sizes: (P, 2, 2) the width and height of subject and of object, which are never zero.
        offset: (P, 2) from the object's centre to the subject's.
        gap: (P, 2) between the boxes along each axis, negative where they overlap.
        shared: (P, 1) the area that both cover.
    """

    def __init__(self, subjects: Tensor, objects: Tensor) -> None:
        starts, ends = torch.stack([subjects, objects], dim=1).split(2, dim=2)
        extent = ends.amax(dim=1) - starts.amin(dim=1)
        least = 1e-3 * extent.amax(dim=1, keepdim=True) + 1e-9
        self.extent = extent.maximum(least)
        self.sizes = (ends - starts).maximum(least[:, None])
        self.offset = -(starts + ends).diff(dim=1)[:, 0] / 2
        self.gap = starts.amax(dim=1) - ends.amin(dim=1)
        self.shared = self.gap.clamp(max=0).prod(dim=1, keepdim=True)


def _tests(layout: _Layout) -> Sequence[Tensor]:
    """Returns the (P,) logits of each of the `GATES` but the first, which is learnt."""
    right, down = (layout.offset / layout.sizes.mean(dim=1)).unbind(dim=1)
    gap = (layout.gap / layout.sizes.amin(dim=1)).amax(dim=1)
    wider, taller = (layout.sizes[:, 0] / layout.sizes[:, 1]).log().unbind(dim=1)
    within = layout.shared[:, 0] / layout.sizes[:, 0].prod(dim=1)
    return (
        -8 * down,
        4 * (down.abs() - right.abs()) + 1,
        4 * (right.abs() - down.abs()),
        -8 * (right + 0.4),
        -20 * gap,
        10 * (within - 0.5),
        2 * (torch.hypot(right, down) - 3),
        8 * (taller - 0.15),
        4 * (wider + taller - 0.4),
    )
