"""Each predictor's file gives PyTorch's graphs, for numbers of objects that were not traced."""

import pytest

from sgg_d2.structures import statistics
from tests.deploy.exported import Exported, random_checkpoint
from tests.support import HEAD

CAUSAL_TREE = HEAD + "CAUSAL_CONTEXT", "VCTree"
MODELS = {
    "MOTIFS": ("demo/motifs", HEAD + "MULTI_LABEL", True, HEAD + "LAYOUT_PRIOR.ENABLED", True),
    "VCTree": ("demo/vctree",),
    "Causal": ("demo/causal_motifs_gate", *CAUSAL_TREE, HEAD + "SCORING", "tde"),
    "VTransE": ("demo/vtranse", HEAD + "SCORING", "te"),
    "Transformer": ("demo/transformer",),
    "PENet": ("demo/penet", "TEST.RELATION_NMS", True, "TEST.RELATION_NMS_THRESH", 0.2),
    "KERN": ("demo/kern", HEAD + "OVERLAPPING_PAIRS_ONLY", True),
    "REACTpp": ("demo/reactpp",),
    "LayoutNet": ("demo/motifs", HEAD + "PREDICTOR", "LayoutNet"),
    "FREQ": ("demo/freq",),
}
# Each predictor comes once, in a task that runs its twins. REACT is in test_whole.py.
QUICK = [("VCTree", "sgcls"), ("KERN", "sgdet"), ("REACTpp", "predcls"), ("FREQ", "predcls")]
SLOW = [
    *(("MOTIFS", "predcls"), ("VTransE", "predcls"), ("PENet", "sgcls")),
    *(("Transformer", "sgdet"), ("LayoutNet", "predcls")),
]
CASES = [*QUICK, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)]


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
def test_a_causal_model_with_sparse_tables_gives_them_too(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_DENSE_ENTRIES", 10)
    assert_exports("Causal", "sgcls", photo, tmp_path)
