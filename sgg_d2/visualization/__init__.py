"""Draws scene graphs, as pictures or as an HTML gallery, and plots label frequencies."""

from sgg_d2.visualization.charts import plot_label_frequencies
from sgg_d2.visualization.gallery import write_gallery
from sgg_d2.visualization.picture import draw_scene_graph

__all__ = ["draw_scene_graph", "plot_label_frequencies", "write_gallery"]
