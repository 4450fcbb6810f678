"""Compares the predictors with the outputs of their original implementations.

SGG_D2_PREDICTOR_FIXTURES may name another folder of such files. Every size is read from the arrays.
"""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torch import nn

from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.debias import Scorings
from sgg_d2.layers.boxes import build_box_convention
from sgg_d2.modeling import RELATION_PREDICTOR_REGISTRY, RelationHead
from sgg_d2.modeling.predictors.reactpp import LOSS_WEIGHTS
from sgg_d2.modeling.relation.ranking import ImagePairs
from sgg_d2.modeling.relation.sampling import PairSampler, SampledPairs
from sgg_d2.structures.instances import Detections
from tests.modeling.predictors import originals
from tests.modeling.predictors.originals import background_last

OUR_COPY = Path(__file__).parents[2] / "fixtures" / "predictors"
FOLDER = Path(os.getenv("SGG_D2_PREDICTOR_FIXTURES") or OUR_COPY)
# What each loss is called here.
LOSSES = {"node_priority": "object"} | {
    x: f"{x}_branch" for x in ("context", "visual", "frequency")
}


@cache
def arrays(name, group):
    with np.load(FOLDER / f"{name}.npz") as file:
        found = {
            key.removeprefix(f"{group}/"): file[key] for key in file if key.startswith(f"{group}/")
        }
    tensors = {key: torch.from_numpy(value) for key, value in found.items()}
    return {key: x.float() if x.is_floating_point() else x for key, x in tensors.items()}


def cases_of(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        return sorted({key.partition("/")[0] for key in file} - {"weights", "input", "table"})


class Given(nn.Module):
    """Stands where the head computes visual features, and hands out those of the file."""

    def __init__(self, features_of):
        super().__init__()
        self.forward = features_of


class Case:
    """One case of one file: a relation head with the file's weights, and its inputs."""

    def __init__(self, name, case):
        self.name, self.case, self.given = name, case, arrays(name, "input")
        given, tables = self.given, arrays(name, "table")
        self.weights = arrays(name, "weights") | {f"table/{key}": x for key, x in tables.items()}
        self.task = case.partition("_")[0].replace("given", "predcls")
        settings = originals.settings(name, self.weights)
        settings |= {"TASK": self.task, "FEATURE_DIM": given["features"].shape[1]}
        settings |= {"FREQUENCY_BIAS.ENABLED": False} if "no_frequency" in case else {}
        settings |= {"ATTENTION_HEADS": int(given["heads"])} if "heads" in given else {}
        logits = arrays(name, case).get("object_logits", given.get("detector_logits"))
        if logits is None:
            logits = self.weights.get("obj_embed.weight").T
        self.num_labels, self.num_predicates = logits.shape[1], settings["NUM_PREDICATES"]
        cfg = originals.config(name, self.num_labels - 1, settings)

        self.counts = given["counts"].tolist()
        self.starts = np.cumsum([0, *self.counts]).tolist()
        self.images = list(map(self._image, range(len(self.counts))))
        self.rows = given["subset"] if "subset" in case else torch.arange(len(given["pairs"]))
        self.image_of_pair = torch.repeat_interleave(given["counts"])[given["pairs"][self.rows, 0]]
        # The head takes pairs image by image.
        self.order = self.image_of_pair.argsort(stable=True)
        self.pairs = [
            given["pairs"][self.rows[self.image_of_pair == index]] - self.starts[index]
            for index in range(len(self.counts))
        ]
        self.predictor = originals.load(name, cfg, self.weights)
        self.head = RelationHead(
            num_classes=self.num_labels - 1,
            convention=build_box_convention(cfg),
            object_features=Given(lambda images: given["features"]),
            union_features=Given(self._unions) if self.predictor.reads_unions else None,
            scene_tokens=Given(lambda images: given.get("scene_tokens")),
            predictor=self.predictor,
            sampler=self,
            scorings=Scorings.build(cfg, self.predictor.has_branches),
            scoring="biased",
            pairs_per_chunk=7,
        ).eval()

    overlapping_only = PairSampler.overlapping_only

    def sample(self, image, target, convention, num_classes):
        """Draws the file's pairs, as the head's sampler."""
        index = self.images.index(image)
        labels = self.given["predicate_labels"][self.rows[self.image_of_pair == index]]
        predicates = (labels - 1) % (self.num_predicates + 1)
        return target.gt_classes, SampledPairs(self.pairs[index], predicates, None, 1)

    def _image(self, index):
        given, rows = self.given, slice(self.starts[index], self.starts[index + 1])
        width, height = given["image_sizes"][index].tolist() if "image_sizes" in given else (9, 9)
        boxes = given["boxes"][rows] if "boxes" in given else torch.ones(self.counts[index], 4)
        image = Detections((int(height), int(width)), {}, boxes)
        if self.task == "predcls":
            image.given_labels = given["labels"][rows] - 1
        elif "detector_logits" in given:
            image.class_logits = background_last(given["detector_logits"][rows], 1)
        if self.task == "sgdet":
            image.class_boxes = given["class_boxes"][rows, 1:]
        return image

    def _unions(self, images, pairs):
        listed = {tuple(pair): row for row, pair in enumerate(self.given["pairs"].tolist())}
        ends = [x + self.starts[self.images.index(y)] for x, y in zip(pairs, images, strict=True)]
        return self.given["union_features"][[listed[tuple(x)] for x in torch.cat(ends).tolist()]]

    def outputs(self):
        """Runs the head, and returns all that the original reports, in the original's layout."""
        head, seen = self.head, {}
        watched = {
            "transformer": {"object_context": "object_encoder", "edge_context": "edge_encoder"},
            "vtranse": {"edge_context": "context_model"},
            "gpsnet": {"object_context": "messages"},
        }
        for name, layer in watched.get(self.name.partition("_")[0], {}).items():
            module = self.predictor.get_submodule(layer)
            module.forward = _recording(module.forward, seen, name)
        for step in ("encode", "score"):
            setattr(self.predictor, step, _recording(getattr(self.predictor, step), seen, step))
        with torch.no_grad():
            logits = head.logits_of(self.images, self.pairs)
        context, features = seen.pop("encode"), seen.pop("score").features
        of_pairs = {"predicate_logits": logits.roll(1, 1), "pair_state": features}
        of_pairs |= {"pair_vectors": features, **self._effects(context)}
        seen |= {name: values[self.order.argsort()] for name, values in of_pairs.items()}
        seen["object_logits"] = context.object_logits.roll(1, 1)
        seen["labels"] = (context.labels + 1) % self.num_labels
        if hasattr(context, "prototypes"):
            seen["prototypes"] = context.prototypes.roll(1, 0)
        return seen

    @torch.no_grad()
    def _effects(self, context):
        if not self.predictor.has_branches:
            return {}
        predictions = [
            ImagePairs(
                image,
                self.predictor,
                context,
                start,
                lambda x, image=image: self._unions([image], [x]),
                None,
                7,
            ).predictions(pairs)
            for image, start, pairs in zip(self.images, self.starts, self.pairs, strict=False)
        ]
        return {
            f"{name}_logits": torch.cat(
                list(map(self.head.scorings[name].logits, predictions))
            ).roll(1, 1)
            for name in ("tde", "te", "nie")
        }

    def losses(self):
        """Takes a training pass with dropout off and batch norms on their stored statistics."""
        self.predictor.training = self.case.endswith("_train")
        targets = [
            Instances(image.image_size, gt_boxes=Boxes(image.boxes), gt_classes=labels - 1)
            for image, labels in zip(
                self.images, self.given["labels"].split(self.counts), strict=True
            )
        ]
        seen = {}
        self.predictor.encode = _recording(self.predictor.encode, seen, "context")
        losses = self.head.losses(self.images, targets)
        weights = LOSS_WEIGHTS if self.name == "reactpp" else {}
        return {name: loss / weights.get(name, 1) for name, loss in losses.items()}, seen["context"]

    def ours(self, key, original):
        """Returns our tensor for one of the original's keys, and the original's in our layout."""
        state = self.predictor.state_dict(keep_vars=True)
        (our_key,) = (x for x in state if originals.original_key(self.name, x) == key)
        layout = originals.layout(self.name, our_key)
        return state[our_key], layout.convert(original, state[our_key].shape)


def _recording(function, seen, name):
    def record(*arguments):
        result = function(*arguments)
        seen.setdefault(name, result)
        return result

    return record


def assert_close(found, expected, name):
    exact = not found.is_floating_point()
    tolerance = {"atol": 0, "rtol": 0} if exact else {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(
        found, expected, check_dtype=False, **tolerance, msg=lambda text: f"{name}: {text}"
    )


CASES = [(name, case) for name in originals.NAMES for case in cases_of(name)]


@pytest.mark.parametrize(("name", "case"), CASES)
def test_every_array_is_reproduced(name, case):
    expected = arrays(name, case)
    of_training = {
        key: x for key, x in expected.items() if key.startswith(("loss_", "grad_", "after/"))
    }
    outputs = Case(name, case).outputs()
    for key in expected.keys() - of_training.keys():
        assert_close(outputs[key], expected[key], key)
    if not of_training:
        return
    run = Case(name, case)
    losses, context = run.losses()
    for key, value in of_training.items():
        kind, _, weight_key = key.partition("/")
        loss_name = kind.partition("_")[2]
        loss = losses.get(f"loss_{LOSSES.get(loss_name, loss_name)}")
        if kind.startswith("loss_"):
            assert_close(loss, value, key)
            continue
        if weight_key == "object_logits":
            ours, value = context.object_logits, background_last(value, 1)
        else:
            ours, value = run.ours(weight_key, value)
        if kind != "after":
            (ours,) = torch.autograd.grad(loss, ours, retain_graph=True, materialize_grads=True)
        assert_close(ours, value, key)


@pytest.mark.parametrize(
    ("name", "case"), [x for x in CASES if not x[1].endswith(("_train", "_subset"))]
)
def test_prediction_in_chunks_gives_the_originals_probabilities(name, case):
    run = Case(name, case)
    with torch.no_grad():
        results = run.head.predict(run.images)
    expected = background_last(arrays(name, case)["predicate_logits"], 1).softmax(dim=1)
    found = {
        (subject + start, other + start): scores
        for result, start in zip(results, run.starts, strict=False)
        for (subject, other), scores in zip(
            result.relations.pairs.tolist(),
            result.relations.predicate_scores["biased"],
            strict=True,
        )
    }
    in_order = torch.stack([found[tuple(pair)] for pair in run.given["pairs"].tolist()])
    assert_close(in_order, expected, "probabilities")


@pytest.mark.parametrize("name", originals.NAMES)
def test_the_vg150_configs_have_the_published_keys_and_shapes(name):
    file = FOLDER / "full_size_keys.json"
    published = json.loads((file if file.exists() else OUR_COPY / file.name).read_text())[name]
    cfg = load_config(SHIPPED_CONFIGS / "vg150" / f"{name}_predcls_X_101_FPN.yaml")
    with torch.device("meta"):
        predictor = RELATION_PREDICTOR_REGISTRY.get(cfg.MODEL.RELATION_HEAD.PREDICTOR)(cfg)
    ours = {
        originals.original_key(name, key): list(originals.layout(name, key).their_shape(x.shape))
        for key, x in predictor.state_dict().items()
        if key not in originals.TABLES and not key.endswith("num_updates")
    }
    assert ours == {
        key: shape
        for key, shape in published.items()
        if key in ours or not originals.is_dead(name, key)
    }
