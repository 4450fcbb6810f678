"""Debiasing methods, which counter the long tail of the predicates.

A `TrainingMethod` changes what a model learns, and a `Scoring` how its predictions are ranked. In
shapes there are P pairs and K predicates, and background comes last.
"""

# isort: off
# Reports list the scorings in this order.
from sgg_d2.debias.base import (
    Biased,
    DebiasingMethod,
    FittedScoring,
    PairPredictions,
    Scoring,
    TrainingMethod,
    TrainingPairs,
    registered,
)
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.debias.dlfe import DLFE
from sgg_d2.debias.logit_adjustment import LogitAdjustment
from sgg_d2.debias.held_out import FirstSightDLFE, HeldOut
from sgg_d2.debias.train_est import DefectiveTrainEst, TrainEst
from sgg_d2.debias.effects import NIE, TDE, TE
from sgg_d2.debias.collections import Auto, Methods, Scorings, TrainingMethods, training_methods_of

# isort: on
from sgg_d2.debias.distillation import CertaintyDistillation, UniformDistillation
from sgg_d2.debias.pcpl import PCPL
from sgg_d2.debias.rebalancing import ClassBalanced, Focal, Resample, Reweight
from sgg_d2.debias.soft_background import SoftBackground
from sgg_d2.debias.stl import STL

__all__ = [
    "DEBIASING_REGISTRY",
    "DLFE",
    "NIE",
    "PCPL",
    "STL",
    "TDE",
    "TE",
    "Auto",
    "Biased",
    "CertaintyDistillation",
    "ClassBalanced",
    "DebiasingMethod",
    "DefectiveTrainEst",
    "FirstSightDLFE",
    "FittedScoring",
    "Focal",
    "HeldOut",
    "LogitAdjustment",
    "Methods",
    "PairPredictions",
    "Resample",
    "Reweight",
    "Scoring",
    "Scorings",
    "SoftBackground",
    "TrainEst",
    "TrainingMethod",
    "TrainingMethods",
    "TrainingPairs",
    "UniformDistillation",
    "registered",
    "training_methods_of",
]
