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
from sgg_d2.modeling.predictors.gbnet import GBNet
from sgg_d2.modeling.predictors.gpsnet import GPSNet
from sgg_d2.modeling.predictors.imp import IMP
from sgg_d2.modeling.predictors.kern import KERN
from sgg_d2.modeling.predictors.layoutnet import LayoutNet
from sgg_d2.modeling.predictors.motifs import MOTIFS
from sgg_d2.modeling.predictors.open_prior import OpenPrior
from sgg_d2.modeling.predictors.penet import PENet
from sgg_d2.modeling.predictors.react import REACT
from sgg_d2.modeling.predictors.reactpp import REACTpp
from sgg_d2.modeling.predictors.transformer import Transformer
from sgg_d2.modeling.predictors.vctree import VCTree
from sgg_d2.modeling.predictors.vtranse import VTransE
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY

__all__ = [
    "FREQ",
    "IMP",
    "KERN",
    "MOTIFS",
    "REACT",
    "RELATION_PREDICTOR_REGISTRY",
    "Causal",
    "Context",
    "DataPrior",
    "GBNet",
    "GPSNet",
    "LayoutNet",
    "ObjectBatch",
    "OpenPrior",
    "PENet",
    "PairBatch",
    "PairScores",
    "REACTpp",
    "RelationPredictor",
    "Transformer",
    "VCTree",
    "VTransE",
]
