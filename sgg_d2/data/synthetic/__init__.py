"""Draws a toy data set in which every true relation, and the share that is labelled, is known."""

from sgg_d2.data.synthetic.dataset import LABEL_FREQUENCIES, write_world
from sgg_d2.data.synthetic.sprites import CLASSES

__all__ = ["CLASSES", "LABEL_FREQUENCIES", "write_world"]
