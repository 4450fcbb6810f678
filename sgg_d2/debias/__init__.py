"""Ways to score predicates with one trained model."""

from sgg_d2.debias.base import Biased, Scoring
from sgg_d2.debias.dlfe import DLFE

SCORINGS: dict[str, type[Scoring]] = {"biased": Biased, "dlfe": DLFE}

__all__ = ["DLFE", "SCORINGS", "Biased", "Scoring"]
