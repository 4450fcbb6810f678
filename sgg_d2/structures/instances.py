"""What goes into a relation head, `Detections` and `CallOptions`, and what comes out of it.

A model's `Instances` have the field `relations`, which is a `Relations`. Its `pairs` index those
instances, and its `predicates` the model's names, with the best triplet first.

The functions at the end carry these between the host and a GPU. A plain `Tensor.to` makes the host
wait until the GPU has done all that it was given, after which the GPU waits for more. So uploads
go by way of pinned memory, for which nobody waits, and downloads are made many at a time.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, TypeVar

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from sgg_d2 import compat
from sgg_d2.structures.relation_nms import Rivalry
from sgg_d2.structures.vocabulary import Vocabulary

_Value = TypeVar("_Value")
_HOST = torch.device("cpu")
_MOST_VALUES_TO_JOIN = 2**14  # Larger tensors are worth an upload of their own.
_host_copies = WeakTensorKeyDictionary()  # For each buffer, its state and what it then held.


@dataclass(frozen=True)
class CallOptions:
    """The options of one prediction, which a model takes under the input key "options".

    Whatever is None is taken from the model's attribute of the same name. The model is not
    changed, so threads with different options may share it.

    Attributes:
        scoring: the name of the scoring that ranks, such as "biased" or "dlfe".
        strength: of that scoring's correction. The model's applies only to the model's scoring.
        other_scorings: the names of those to compute as well, for `Relations.predicate_scores`.
        precision: the number format of the detector and of the visual features.
        screen: the `PairScreen` that chooses the pairs to score. `PairScreen(0)` takes all.
        relation_nms: whether rival pairs get different predicates; see `Relations.rivalry`.
        pairs: the positions of subject and object of the only pairs to score, among given boxes.
            They are taken to be related, so a pair's scores sum to 1 without the background.
    """

    scoring: str | None = None
    strength: float | None = None
    other_scorings: Sequence[str] | None = None
    precision: torch.dtype | None = None
    screen: Any = None
    relation_nms: bool | None = None
    pairs: Sequence[Sequence[int]] | None = None


@dataclass(eq=False)
class Detections:
    """The N objects of one image, found or given, in pixels of the resized image.

    Attributes:
        image_size: height and width, without padding.
        feature_maps: (1, channels, H, W) for each backbone output that the relation head reads.
        boxes: (N, 4) where features are pooled.
        given_labels: (N,) if the model is told them, as in PredCls.
        class_logits: (N, C + 1) from the box head, if there is one and labels are not given.
        class_boxes: (N, C, 4) the box that each class would have, if the boxes were found.
        proposal_boxes: (N, 4) the boxes before regression, if the boxes were found.
        classes: (N,) the classes that the detector found them as, if it did.
        scores: (N,) how sure another detector is of each box and its label, from 0 to 1. Triplet
            scores are multiplied by them.
        vocabulary: the names that the labels index and the predicates to score, where they are
            not the ones that the model was built with. Without predicates, its own are scored.
        options: those of this prediction, where they are not the model's defaults.
    """

    image_size: tuple[int, int]
    feature_maps: dict[str, Tensor]
    boxes: Tensor
    given_labels: Tensor | None = None
    class_logits: Tensor | None = None
    class_boxes: Tensor | None = None
    proposal_boxes: Tensor | None = None
    classes: Tensor | None = None
    scores: Tensor | None = None
    vocabulary: Vocabulary | None = None
    options: CallOptions | None = None

    def __len__(self) -> int:
        return len(self.boxes)


@dataclass(eq=False)
class Relations:
    """R directed edges between the N instances of one image.

    `Instances` wants every field to have length N and indexes them all alike. So the length of
    this field is N, not R, and indexing it selects *instances*: edges that lose an end are dropped
    and the others renumbered.

    Attributes:
        pairs: (R, 2) positions of subject and object.
        predicates: (R,) predicate labels.
        scores: (R,) triplet scores, in predictions, which are sorted by them.
        predicate_scores: in predictions, (R, K + 1) scores with background last, under the name of
            each scoring that the model offers.
        vocabulary: the names of the instances' classes and of these predicates, where they came
            with the call. A part of it that is empty stands for the model's own.
        rivalry: in predictions with relation NMS, which instances are boxes of one object. It has
            chosen `predicates` and `scores`, and is for whoever ranks `predicate_scores` anew.
    """

    num_instances: int
    pairs: Tensor
    predicates: Tensor
    scores: Tensor | None = None
    predicate_scores: dict[str, Tensor] = field(default_factory=dict)
    vocabulary: Vocabulary | None = None
    rivalry: Rivalry | None = None

    def __post_init__(self) -> None:
        if self.pairs.shape != (len(self.predicates), 2):
            raise ValueError(
                f"{len(self.predicates)} predicates need pairs of shape "
                f"({len(self.predicates)}, 2), not {tuple(self.pairs.shape)}"
            )

    @classmethod
    def from_rows(cls, num_instances: int, rows: Any) -> "Relations":
        """Makes relations from (R, 3) rows of subject, object and predicate."""
        table = torch.as_tensor(rows, dtype=torch.int64).reshape(-1, 3)
        return cls(num_instances, table[:, :2], table[:, 2])

    def __len__(self) -> int:
        return self.num_instances

    def __getitem__(self, instances: Any) -> "Relations":
        indices = torch.arange(self.num_instances, device=self.pairs.device)
        kept = indices[instances].reshape(-1)
        if len(kept.unique()) != len(kept):
            raise IndexError("an instance is selected twice, so its relations would be ambiguous")
        new_position = torch.full_like(indices, -1)
        new_position[kept] = indices[: len(kept)]
        renumbered = replace(self, num_instances=len(kept), pairs=new_position[self.pairs])
        renumbered.rivalry = self.rivalry and self.rivalry.selected(kept.cpu().numpy())
        return renumbered.select_edges((renumbered.pairs >= 0).all(dim=1))

    def select_edges(self, edges: Any) -> "Relations":
        """Keeps the edges that a slice, a mask or indices select, and all instances."""
        return self._map(lambda values: values[edges])

    def to(self, *args: Any, **kwargs: Any) -> "Relations":
        """Applies `Tensor.to` to every tensor."""
        return self._map(lambda values: values.to(*args, **kwargs))

    @staticmethod
    def cat(parts: Sequence["Relations"]) -> "Relations":
        """Joins the relations of instances that `Instances.cat` puts one after another."""
        *offsets, total = accumulate(map(len, parts), initial=0)
        if len({part.vocabulary for part in parts}) > 1:
            raise ValueError("relations under different names cannot be joined")
        if len({part.rivalry and part.rivalry.settings for part in parts}) > 1:
            raise ValueError("relations that differ in relation NMS cannot be joined")
        rivalries = [part.rivalry for part in parts if part.rivalry]
        scores = [part.scores for part in parts if part.scores is not None]
        return Relations(
            total,
            torch.cat([part.pairs + offset for part, offset in zip(parts, offsets, strict=True)]),
            torch.cat([part.predicates for part in parts]),
            torch.cat(scores) if len(scores) == len(parts) else None,
            {
                name: torch.cat([part.predicate_scores[name] for part in parts])
                for name in parts[0].predicate_scores
            },
            parts[0].vocabulary,
            Rivalry.cat(rivalries) if rivalries else None,
        )

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Relations":
        return Relations(
            self.num_instances,
            function(self.pairs),
            function(self.predicates),
            None if self.scores is None else function(self.scores),
            {name: function(values) for name, values in self.predicate_scores.items()},
            self.vocabulary,
            self.rivalry,
        )

    def __repr__(self) -> str:
        return f"Relations(num_instances={self.num_instances}, num_edges={len(self.pairs)})"


def upload(value: _Value, device: torch.device) -> _Value:
    """Puts a value's tensors on a device, in one copy for each type of number, and does not wait.

    Args:
        value: a tensor, `Boxes`, `Instances`, `Relations` or `Detections`, or any list, tuple or
            dictionary of those. Whatever else it holds is left as it is.
        device: where they go. Tensors that are there already are not copied.
    """
    if device.type != "cuda":
        return _map_tensors(value, lambda tensor: tensor.to(device), device)
    moved: dict[int, Tensor] = {}
    by_type: dict[torch.dtype, list[Tensor]] = {}
    for tensor in _tensors_in(value):
        if tensor.is_cpu and tensor.numel() <= _MOST_VALUES_TO_JOIN:
            by_type.setdefault(tensor.dtype, []).append(tensor)
        else:
            moved[id(tensor)] = _send(tensor, device)
    for tensors in by_type.values():
        joined = _send(torch.cat([tensor.reshape(-1) for tensor in tensors]), device)
        parts = joined.split([tensor.numel() for tensor in tensors])
        moved |= {id(x): part.view(x.shape) for x, part in zip(tensors, parts, strict=True)}
    return _map_tensors(value, lambda tensor: moved[id(tensor)], device)


def download(value: _Value) -> _Value:
    """Brings the tensors of a value, such as `upload` takes, to the host with a single wait.

    They come without gradients. Those that are on the host already are left as they are.
    """
    away = [tensor for tensor in _tensors_in(value) if not tensor.is_cpu]
    if not away:
        return _map_tensors(value, lambda tensor: tensor, _HOST)
    # As bytes they can be joined whatever their types.
    flat = [x.detach().contiguous().as_strided([x.numel()], [1]).view(torch.uint8) for x in away]
    parts = torch.cat(flat).cpu().split([len(part) for part in flat])
    arrived = {
        id(tensor): part.clone().view(tensor.dtype).view(tensor.shape)
        for tensor, part in zip(away, parts, strict=True)
    }
    return _map_tensors(value, lambda tensor: arrived.get(id(tensor), tensor), _HOST)


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """Does as `like.new_tensor(values)`, without waiting for a GPU."""
    if not like.is_cuda:
        return like.new_tensor(values)
    return _send(torch.tensor(values, dtype=like.dtype), like.device)


def host_copy(buffer: Tensor) -> Tensor:
    """Gives a module's buffer on the host, to be read. It is downloaded only if it has changed."""
    if buffer.is_cpu or buffer.is_inference():  # The latter does not count its changes.
        return buffer.cpu()
    state, values = _host_copies.get(buffer, (None, buffer))
    if state != (current := compat.state_of(buffer)):
        _host_copies[buffer] = current, (values := buffer.cpu())
    return values


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    if not tensor.numel():
        return torch.empty_like(tensor, device=device)
    if not tensor.is_cpu:
        return tensor.to(device)
    # Memory with gaps or repeats cannot be copied as it is. Once the copy has begun, torch keeps
    # the pinned memory from other uses until it is done.
    is_dense = tensor.is_contiguous(memory_format=torch.channels_last)
    return (tensor if is_dense else tensor.contiguous()).pin_memory().to(device, non_blocking=True)


def _tensors_in(value: Any) -> list[Tensor]:
    found: dict[int, Tensor] = {}
    _map_tensors(value, lambda tensor: found.setdefault(id(tensor), tensor))
    return list(found.values())


def _map_tensors(
    value: Any, function: Callable[[Tensor], Tensor], device: torch.device | None = None
) -> Any:
    """Returns a copy of a value in which each tensor is replaced by the function's result.

    A field of `Instances` whose tensors it cannot find goes to `device` by its own `to`.
    """
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Relations):
        return value._map(function)
    if isinstance(value, dict):
        return {key: _map_tensors(part, function, device) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(part, function, device) for part in value)
    if isinstance(value, Instances):
        fields = _map_tensors(value.get_fields(), function)
        for name, field in fields.items():
            if device is not None and field is value.get(name) and hasattr(field, "to"):
                fields[name] = field.to(device)
        return Instances(value.image_size, **fields)
    # Boxes, masks and keypoints each wrap one tensor.
    if isinstance(value, Detections) or isinstance(getattr(value, "tensor", None), Tensor):
        mapped = copy(value)
        vars(mapped).update(_map_tensors(vars(value), function))
        return mapped
    return value
