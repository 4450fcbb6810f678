"""Models to export, and an exported file as its user sees it."""

import json

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from sgg_d2 import SceneGraphPredictor
from sgg_d2.checkpoint import METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.deploy import export_onnx
from sgg_d2.deploy.checking import open_session
from sgg_d2.modeling.predictors.pair_table import PairTableModule
from sgg_d2.structures import Vocabulary
from tests.support import HEAD, tiny_config

NAMES = Vocabulary(("cat", "dog", "hat", "man", "mat"), ("has", "near", "on", "under"))
SMALL = (
    *("MODEL.TINY_BACKBONE.CHANNELS", [4, 8, 8], "INPUT.MIN_SIZE_TEST", 96),
    *("INPUT.MAX_SIZE_TEST", 160, HEAD + "PAIRS_PER_CHUNK", 16, "TEST.DETECTIONS_PER_IMAGE", 9),
)


def random_checkpoint(path, config, task, *opts):
    """A model in which no layer or table is left at a start that would hide a mistake."""
    torch.manual_seed(0)
    cfg = tiny_config(task, *SMALL, *opts, file=SHIPPED_CONFIGS / f"{config}.yaml")
    model = build_model(cfg)
    with torch.no_grad():
        for part in model.modules():
            if isinstance(part, PairTableModule) and part.seen_pairs is not None:
                part.fill(np.array([1, 8, 15, 20, 35]), lambda x, p=part: ones_for(p, len(x)))
        for name, values in model.state_dict().items():
            if name.endswith((".counts", ".shares", ".cooccurrence")) and values.ndim > 1:
                values.copy_(torch.rand_like(values) * (torch.rand_like(values) < 0.4))
                values[..., -1] += 0.1
            elif name.endswith(".mean"):
                values.normal_(std=0.3)
        for values in model.roi_heads.parameters():
            values += torch.randn_like(values) * (0.02 if values.any() else 0.3)
    metadata = Metadata(cfg.dump(), NAMES).state_dict()
    save_checkpoint(path, {"model": model.state_dict(), METADATA_KEY: metadata})
    return path


def ones_for(table, count):
    return np.ones((count, *table._table.shape[1:]), np.float32)


class Exported:
    """A whole model's file beside the predictor that it has to equal."""

    def __init__(self, weights, file, **options):
        export_onnx(weights, file, whole=True, **options)
        self.file = file
        self.session = open_session(file)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.facts = {key: json.loads(value) for key, value in metadata.items()}
        self.predictor = SceneGraphPredictor.from_checkpoint(weights, **options)

    def assert_same_graph(self, rgb, num_boxes=0):
        """Compares all objects, the top 20 and the scores of all pairs, and returns the graph."""
        random, classes = np.random.default_rng(num_boxes), self.facts["classes"]
        corners = random.random((num_boxes, 2, 2)) * rgb.shape[1::-1] * 0.9
        boxes = np.float32(np.hstack([corners.min(axis=1), corners.max(axis=1) + 4]))
        given = {"photo": rgb, "boxes": boxes, "labels": random.integers(3, size=num_boxes)}
        inputs = {tensor.name: given[tensor.name] for tensor in self.session.get_inputs()}
        relations, scores, by_predicate, labels, object_scores, found = self.session.run(
            None, inputs
        )
        names = [classes[label] for label in given["labels"]] if "labels" in inputs else None
        graph = self.predictor(rgb[:, :, ::-1], inputs.get("boxes"), names, top_k=None)

        assert [classes[label] for label in labels] == [x.label for x in graph.objects]
        assert object_scores.tolist() == pytest.approx([x.score for x in graph.objects], rel=1e-3)
        expected_boxes = np.reshape([x.box for x in graph.objects], (-1, 4))
        np.testing.assert_allclose(found, expected_boxes, atol=1e-4 * max(rgb.shape))
        triplets = [(s, self.facts["predicates"][p], o) for s, o, p in relations.tolist()]
        expected = {(x.subject, x.predicate, x.object): x.score for x in graph.relations}
        assert dict(zip(triplets, scores, strict=True)) == pytest.approx(expected, 1e-3, 1e-7)
        # Triplets may change places only where PyTorch's scores of them all but tie.
        ranked = [expected[triplet] for triplet in triplets[:20]]
        assert ranked == pytest.approx(list(expected.values())[:20], rel=1e-4)
        assert by_predicate.shape == (len(triplets), len(self.facts["predicates"]))
        return graph
