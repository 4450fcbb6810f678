"""Each predictor's file gives PyTorch's graphs, for numbers of objects that were not traced."""

import pytest

from sgg_d2.structures import statistics
from tests.deploy.exported import Exported, random_checkpoint
from tests.support import HEAD, TASKS

CAUSAL_TREE = HEAD + "CAUSAL_CONTEXT", "VCTree"
MODELS = {
    "MOTIFS": ("demo/motifs", HEAD + "MULTI_LABEL", True, HEAD + "LAYOUT_PRIOR.ENABLED", True),
    "VCTree": ("demo/vctree",),
    "Causal": ("demo/causal_motifs_gate", HEAD + "SCORING", "tde"),
    "CausalVCTree": ("demo/causal_motifs", *CAUSAL_TREE, HEAD + "SCORING", "te"),
    "VTransE": ("demo/vtranse", HEAD + "SCORING", "te"),
    "Transformer": ("demo/transformer",),
    "PENet": ("demo/penet", "TEST.RELATION_NMS", True, "TEST.RELATION_NMS_THRESH", 0.2),
    "KERN": ("demo/kern", HEAD + "OVERLAPPING_PAIRS_ONLY", True),
    "REACT": ("demo/react",),
    "REACTpp": ("demo/reactpp",),
    "LayoutNet": ("demo/motifs", HEAD + "PREDICTOR", "LayoutNet"),
    "FREQ": ("demo/freq",),
}
# With test_whole.py, these run the twins. The other combinations are slow tests.
QUICK = {
    *(("VCTree", "sgcls"), ("VTransE", "predcls"), ("PENet", "predcls"), ("KERN", "sgdet")),
    *(("REACTpp", "predcls"), ("LayoutNet", "predcls"), ("FREQ", "predcls")),
}
CASES = [
    pytest.param(name, task, marks=() if (name, task) in QUICK else pytest.mark.slow)
    for name in MODELS
    for task in TASKS
    if not (name.startswith("REACT") and task == "sgcls")
]


def assert_exports(name, task, photo, folder):
    config, *opts = MODELS[name]
    weights = random_checkpoint(folder / "model.pth", config, task, *opts)
    exported = Exported(weights, folder / "model.onnx")
    for count in (0, 1, 3, 13) if task != "sgdet" else (0, 13):
        graph = exported.assert_same_graph(photo[:, : 50 + 4 * count], count)
    assert len(graph.relations) > 16  # More than one chunk.


@pytest.mark.parametrize(("name", "task"), CASES)
def test_a_file_gives_pytorchs_graphs(name, task, photo, tmp_path):
    assert_exports(name, task, photo, tmp_path)


@pytest.mark.slow
def test_so_it_does_with_sparse_tables(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_DENSE_ENTRIES", 10)
    assert_exports("CausalVCTree", "sgcls", photo, tmp_path)
