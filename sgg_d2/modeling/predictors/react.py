"""REACT (Neau et al., 2025): PE-Net made cheap, with the detector's labels and no union pixels.

It has PE-Net's keys under MODEL.RELATION_HEAD, and REACT.UNIONS. As it labels no objects, it has no
SGCls unless a box classifier does that, and its PredCls weights also serve SGDet. Objects are
pooled by ROIAlign here, where the original reads the cells of a YOLO.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.predictors.base import ObjectBatch
from sgg_d2.modeling.predictors.labelling import ContextSizes, known_labels, known_logits
from sgg_d2.modeling.predictors.penet import PrototypeEmbedding
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task


@RELATION_PREDICTOR_REGISTRY.register()
class REACT(PrototypeEmbedding):
    """A `PrototypeEmbedding` that joins two objects by a linear layer, and classifies none.

    Args:
        sizes, num_predicates, dim, dropout: see `PrototypeEmbedding`.
        unions: what a union feature, which is `dim` wide, is made of: the two boxes' "masks",
            their "pixels" too, or "none".
    """

    tasks = (Task.PREDCLS, Task.SGDET)
    classifies_objects = False

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        dim: int = 1024,
        dropout: float = 0.2,
        unions: str = "masks",
    ) -> None:
        self.reads_unions, self.reads_union_pixels = unions != "none", unions == "pixels"
        super().__init__(sizes, num_predicates, dim, dropout)
        self.union_dim = dim
        self.pair_input = nn.Linear(2 * dim, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "dim": head.PROTOTYPES.DIM or max(head.FEATURE_DIM // 2, 1),
            "dropout": head.PROTOTYPES.DROPOUT,
            "unions": head.REACT.UNIONS,
        }

    def label(self, objects: ObjectBatch) -> tuple[Tensor, Tensor]:
        return known_logits(objects), known_labels(objects)

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return self.pair_input(torch.cat([subjects, objects], dim=1)).relu()
