"""Finds the wrong labels of a data set, without knowing what any predicate means.

`labels` reads the set, `layout` learns from it, and `model` asks a trained model. `runs`, `doubts`
and `contradictions` each find one kind of mistake, which `suspects` joins into one ranked list.
`report` shows that list, and `corrections` applies it. Only `model` needs torch.
"""

from sgg_d2.audit.labels import read_labels
from sgg_d2.audit.suspects import Audit, Suspect, audit_labels

__all__ = ["Audit", "Suspect", "audit_labels", "read_labels"]
