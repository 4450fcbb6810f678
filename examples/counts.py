"""An export: it counts the predicates.

An export gets the finished graphs one at a time, and the output folder. `open_export` writes a file
whole or not at all, and first sets aside a file of that name that no run has written.
    sgg-d2 predict photo.jpg --import counts.py --export counts \\
        --weights model_final.pth --output out
"""

import json
from collections import Counter

from sgg_d2.export import EXPORTS
from sgg_d2.export.writers import open_export


def write_counts(graphs, folder):
    counts = Counter(relation.predicate for graph in graphs for relation in graph.relations)
    with open_export(folder, "counts.json") as file:
        json.dump(counts, file)


EXPORTS["counts"] = write_counts
