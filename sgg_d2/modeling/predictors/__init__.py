"""Predictors: from object and union features to object and predicate logits."""

from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.causal import Causal
from sgg_d2.modeling.predictors.freq import FREQ
from sgg_d2.modeling.predictors.motifs import MOTIFS
from sgg_d2.modeling.predictors.open_prior import OpenPrior
from sgg_d2.modeling.predictors.vctree import VCTree
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

__all__ = [
    "FREQ",
    "MOTIFS",
    "RELATION_PREDICTOR_REGISTRY",
    "Causal",
    "Context",
    "DataPrior",
    "ObjectBatch",
    "OpenPrior",
    "PairBatch",
    "PairScores",
    "RelationPredictor",
    "VCTree",
]
