"""The parts of the predictors that pass messages over a graph: IMP, GPS-Net, KERN and GB-Net.

In IMP, GPS-Net and GB-Net, every pair affects all others of its image, or in training all that were
sampled. So --fast leaves out none of their pairs, and an image's pairs times the width of a state
may not pass `MAX_STATE_ENTRIES`. OVERLAPPING_PAIRS_ONLY makes the pairs fewer, but changes the
results. KERN's pairs are independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.predictors.base import Context, ObjectBatch, PairBatch

# Of the states of one image's pairs. A round holds about a dozen such tensors.
MAX_STATE_ENTRIES = 2**26


@dataclass(eq=False, kw_only=True)
class MessageContext(Context):
    """A `Context` with what `encode` has kept of the P pairs of `ObjectBatch.pairs`.

    Attributes:
        pair_features: (P, D).
        pair_logits: (P, K + 1).
    """

    pair_features: Tensor
    pair_logits: Tensor

    def of_pairs(self, pairs: PairBatch) -> tuple[Tensor, Tensor]:
        """Returns the logits and the features of some of those pairs."""
        return self.pair_logits[pairs.positions], self.pair_features[pairs.positions]


def listed_ends(objects: ObjectBatch) -> tuple[Tensor, Tensor]:
    """Returns the (P,) subjects and the (P,) objects of all chunks of `objects.pairs`."""
    subjects, others = zip(*((x.subjects, x.objects) for x in objects.pairs), strict=True)
    return torch.cat(subjects), torch.cat(others)


def check_crowding(objects: ObjectBatch, width: int) -> None:
    """Refuses images whose pairs would need too much memory, with states of this width."""
    limit = MAX_STATE_ENTRIES // width
    if max(objects.counts) ** 2 > limit and _most_pairs(objects) > limit:
        raise InputError(
            f"{max(objects.counts):,} boxes are too many for this predictor, which passes messages "
            f"along at most {limit:,} pairs of an image. Use fewer boxes, or "
            "set MODEL.RELATION_HEAD.OVERLAPPING_PAIRS_ONLY True"
        )


def _most_pairs(objects: ObjectBatch) -> int:
    return int(objects.image_indices[listed_ends(objects)[0]].bincount(minlength=1).max())


class GatedCell(nn.Module):
    """The update of a gated graph network (Li et al., 2016), as KERN and GB-Net have it.

    Unlike in `nn.GRUCell`, the reset gate acts before the layer on the state, and the update gate
    weighs the new value.

    Args:
        message_dim, dim: the widths of a message and of a state.
        shares_gate: whether both gates read the state through one layer, as in KERN's code.
    """

    def __init__(self, message_dim: int, dim: int, shares_gate: bool = False) -> None:
        super().__init__()
        # For the update gate, the reset gate and the candidate.
        self.from_message = nn.ModuleList(nn.Linear(message_dim, dim) for _ in range(3))
        self.update_from_state = nn.Linear(dim, dim)
        self.reset_from_state = None if shares_gate else nn.Linear(dim, dim)
        self.candidate_from_state = nn.Linear(dim, dim)

    def forward(self, messages: Tensor, states: Tensor) -> Tensor:
        """Returns the next (..., dim) states, for (..., message_dim) messages."""
        return self.step([layer(messages) for layer in self.from_message], states)

    def step(self, terms: Sequence[Tensor], states: Tensor) -> Tensor:
        """Does as `forward`, given what the layers `from_message` make of the messages."""
        for_update = self.update_from_state(states)
        for_reset = for_update if self.reset_from_state is None else self.reset_from_state(states)
        update, reset = (terms[0] + for_update).sigmoid(), (terms[1] + for_reset).sigmoid()
        candidate = (terms[2] + self.candidate_from_state(reset * states)).tanh()
        return states + update * (candidate - states)
