"""Ways to score predicates with one trained model."""

from detectron2.config import CfgNode

from sgg_d2.debias.base import Biased, PairPredictions, Scoring
from sgg_d2.debias.dlfe import DLFE
from sgg_d2.debias.effects import NIE, TDE, TE
from sgg_d2.errors import InputError

SCORINGS: dict[str, type[Scoring]] = {
    "biased": Biased,
    "dlfe": DLFE,
    "tde": TDE,
    "te": TE,
    "nie": NIE,
}


def build_scorings(cfg: CfgNode, has_branches: bool) -> dict[str, Scoring]:
    """All scorings that suit the predictor."""
    scorings = {
        name: scoring.build(cfg)
        for name, scoring in SCORINGS.items()
        if has_branches or not scoring.needs_branches
    }
    head = cfg.MODEL.RELATION_HEAD
    if head.SCORING not in scorings:
        raise InputError(
            f"{head.SCORING!r} scoring needs the Causal predictor, not {head.PREDICTOR}; "
            f"choose from {list(scorings)}"
        )
    return scorings


__all__ = [
    "DLFE",
    "NIE",
    "SCORINGS",
    "TDE",
    "TE",
    "Biased",
    "PairPredictions",
    "Scoring",
    "build_scorings",
]
