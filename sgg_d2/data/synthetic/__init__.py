"""A drawn world in which every true relation, and the share of them that is labelled, is known."""

from sgg_d2.data.synthetic.dataset import LABEL_FREQUENCIES, write_world
from sgg_d2.data.synthetic.sprites import CLASSES

__all__ = ["CLASSES", "LABEL_FREQUENCIES", "write_world"]
