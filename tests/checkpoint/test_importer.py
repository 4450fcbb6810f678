"""Importing, on checkpoints with the reference's keys and every width shrunk."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.checkpoint.importer import import_checkpoint
from sgg_d2.checkpoint.reference_keys import PREDICTOR
from sgg_d2.cli import main
from sgg_d2.structures import Vocabulary
from tests.support import write_image, write_lines

MANIFESTS = Path(__file__).parents[1] / "fixtures" / "parity" / "manifests"
NAMES = Vocabulary(("cat", "mat", "hat"), ("on", "near"))
CLASSIFIER = "roi_heads.relation.predictor.rel_compress"
FREQUENCIES = "roi_heads.relation.balanced_norm.running_labeling_prob"
# Powers of two shrink 32 times. These are the sizes that are sums, products or counts.
SMALL = {151: 4, 152: 5, 51: 3, 604: 16, 22801: 16, 200: 6, 12544: 392, 1537: 49}
SMALL |= {4424: 138, 4808: 150, 5136: 160, 4936: 154, 4296: 134, 4224: 132, 300: 10, 4524: 142}


def shrink(key, shape):
    small = [SMALL.get(size, size // 32 if size >= 64 else size) for size in shape]
    if re.search(r"layer\d.*conv2.weight", key):
        small[1] = small[0] // 2  # Two groups.
    return small


def reference_weights(name):
    generator, weights = torch.Generator().manual_seed(0), {}
    for key, entry in json.loads((MANIFESTS / f"{name}.json").read_text())["tensors"].items():
        if "same_as" in entry:
            weights[key] = weights[entry["same_as"]]
        elif "anchors" in key:
            weights[key] = torch.tensor(entry["values"]).float().reshape(4, 4)
        elif "num_batches" in key:
            weights[key] = torch.tensor(5)
        else:
            noise = torch.rand(shrink(key, entry["shape"]), generator=generator)
            weights[key] = 0.5 + noise / 2 if re.search("_var|_prob", key) else (noise - 0.5) / 4
    return weights


@pytest.fixture
def convert(tmp_path):
    def run(weights, task="predcls", names=NAMES, **extras):
        torch.save(
            {"model": weights, **extras},
            tmp_path / "theirs.pth",
            _use_new_zipfile_serialization=False,
        )
        import_checkpoint(tmp_path / "theirs.pth", tmp_path / "ours.pth", task, names)
        return tmp_path / "ours.pth"

    return run


def causal_vctree():
    causal = {k: v for k, v in reference_weights("causal").items() if "context_layer" not in k}
    return causal | {k: v for k, v in reference_weights("vctree").items() if "context_layer" in k}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("motifs", ("MOTIFS", "MotifsContext", "biased")),
        ("dlfe_motifs", ("MOTIFS", "MotifsContext", "dlfe")),
        ("vctree", ("VCTree", "TreeContext", "biased")),
        ("causal", ("Causal", "MotifsContext", "biased")),
        ("causal_vctree", ("Causal", "TreeContext", "biased")),
    ],
)
def test_the_model_and_its_sizes_are_recognised(convert, name, expected):
    weights = causal_vctree() if name == "causal_vctree" else reference_weights(name)
    predictor = SceneGraphPredictor.from_checkpoint(
        convert(weights, "sgdet"), ["INPUT.MIN_SIZE_TEST", 64]
    )
    head = predictor.model.roi_heads.relation
    found = (
        type(head.predictor).__name__,
        type(head.predictor.context_model).__name__,
        head.scoring,
    )
    assert found == expected
    graph = predictor(np.zeros((40, 50, 3), np.uint8), [[0, 0, 20, 20], [5, 5, 30, 30]])
    assert {relation.predicate for relation in graph.relations} <= {"on", "near"}
    assert len(graph.relations) == 2


def with_predictor(name):
    """The detector and the visual features of the MOTIFS checkpoint, under another predictor."""
    published = json.loads((MANIFESTS.parents[1] / "predictors/full_size_keys.json").read_text())
    weights = {k: v for k, v in reference_weights("motifs").items() if PREDICTOR not in k}
    for key, shape in published[name].items():
        noise = torch.rand(shrink(key, shape), generator=torch.Generator().manual_seed(len(key)))
        weights[PREDICTOR + key] = noise.long() if "num_batches" in key else noise / 8
    return weights


def projecting(weights, layers):
    """Adds an `up_dim` to 7, and makes these layers fit it along one axis of their weights."""
    weights |= {
        PREDICTOR + "up_dim.weight": torch.ones(7, 128),
        PREDICTOR + "up_dim.bias": torch.ones(7),
    }
    for key, axis in layers.items():
        weights[PREDICTOR + key] = weights[PREDICTOR + key].narrow(axis, 0, 7).clone()
    return weights


OTHER_PREDICTORS = {
    "transformer": (lambda: with_predictor("transformer"), {"PREDICTOR": "Transformer"}),
    "transformer with up_dim and no table": (
        lambda: projecting(
            {k: v for k, v in with_predictor("transformer").items() if "freq_bias" not in k},
            {"post_cat.weight": 0, "post_cat.bias": 0, "rel_compress.weight": 1},
        ),
        {"PREDICTOR": "Transformer", "UNION_PROJECTION_DIM": 7},
    ),
    "imp with up_dim": (
        lambda: projecting(with_predictor("imp"), {"context_layer.edge_unary.weight": 1}),
        {"PREDICTOR": "IMP", "UNION_PROJECTION_DIM": 7},
    ),
    "vtranse": (
        lambda: with_predictor("vtranse"),
        {"PREDICTOR": "VTransE", "CAUSAL_FUSION": "sum"},
    ),
    "vtranse_gate": (
        lambda: with_predictor("vtranse_gate"),
        {"PREDICTOR": "VTransE", "CAUSAL_FUSION": "gate"},
    ),
    "causal_gate": (
        lambda: (
            {k: v for k, v in with_predictor("vtranse_gate").items() if "gate" in k}
            | reference_weights("causal")
        ),
        {"PREDICTOR": "Causal", "CAUSAL_FUSION": "gate"},
    ),
    "penet": (lambda: with_predictor("penet"), {"PREDICTOR": "PENet", "EMBEDDING_DIM": 10}),
}


@pytest.mark.parametrize("name", OTHER_PREDICTORS)
def test_other_predictors_are_recognised_by_their_keys(convert, name):
    weights, expected = OTHER_PREDICTORS[name]
    predictor = SceneGraphPredictor.from_checkpoint(
        convert(weights(), "sgcls"), ["INPUT.MIN_SIZE_TEST", 64]
    )
    assert {key: predictor.cfg.MODEL.RELATION_HEAD[key] for key in expected} == expected
    graph = predictor(np.zeros((40, 50, 3), np.uint8), [[0, 0, 20, 20], [5, 5, 30, 30]])
    assert len(graph.relations) == 2


def test_float16_prefixes_and_numpy_numbers_are_read(convert):
    weights = reference_weights("dlfe_motifs")
    halved = {f"module.{k}": v.half() if v.is_floating_point() else v for k, v in weights.items()}
    ours = torch.load(convert(halved, best=np.float64(0.5)), weights_only=True)["model"]
    assert {value.dtype for value in ours.values() if value.is_floating_point()} == {torch.float32}
    frequencies = ours["roi_heads.relation.scorings.dlfe.label_frequencies"]
    assert frequencies.tolist() == weights[FREQUENCIES].half()[[1, 2, 0]].tolist()


def test_a_frozen_norm_divides_by_its_variance_without_epsilon(convert):
    weights = reference_weights("motifs")
    weights["backbone.body.stem.bn1.running_var"][0] = 1e-12
    scale, shift, mean = (
        weights[f"backbone.body.stem.bn1.{x}"][0] for x in ("weight", "bias", "running_mean")
    )
    norm = SceneGraphPredictor.from_checkpoint(
        convert(weights)
    ).model.backbone.bottom_up.stem.conv1.norm
    assert norm(torch.ones(1, 2, 1, 1))[0, 0].item() == pytest.approx(
        float(scale * (1 - mean) * 1e6 + shift), rel=1e-5
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda w: [w.pop(f"{CLASSIFIER}.{x}") for x in ("weight", "bias")],
            "missing: .*weight, .*rel_compress.bias",
        ),
        (
            lambda w: w.update({"roi_heads.attribute.x": torch.ones(1)}),
            "left over: roi_heads.attribute.x",
        ),
        (lambda w: w.update({f"{CLASSIFIER}.bias": torch.ones(9)}), r"bias is \(9,\), not \(3,\)"),
        (lambda w: w[f"{CLASSIFIER}.bias"].fill_(torch.inf), "rel_compress.bias is not finite"),
        (
            lambda w: w["rpn.anchor_generator.cell_anchors.1"].add_(1),
            "cell_anchors.1 is not the published",
        ),
        (
            lambda w: w.pop("roi_heads.relation.predictor.post_emb.weight"),
            "missing: .*post_emb.weight",
        ),
        (lambda w: [w.clear(), w.update({"conv1.weight": torch.ones(1)})], "is not a Faster R-CNN"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_its_keys(convert, tmp_path, damage, message):
    weights = reference_weights("motifs")
    damage(weights)
    with pytest.raises(InputError, match=f"(?s)theirs.pth: .*{message}"):
        convert(weights)
    assert not (tmp_path / "ours.pth").exists()


@pytest.mark.parametrize("stored", [None, [1, 0.03, 0.03]])
def test_dlfe_is_refused_without_label_frequencies(convert, stored):
    weights = reference_weights("motifs") | ({FREQUENCIES: torch.tensor(stored)} if stored else {})
    with pytest.raises(InputError, match=r"ours.pth: the weights lack what 'dlfe' scoring needs"):
        SceneGraphPredictor.from_checkpoint(convert(weights), scoring="dlfe")


def test_the_command_asks_for_what_it_cannot_know(tmp_path, capsys):
    source, names = tmp_path / "theirs.pth", tmp_path / "names.json"
    torch.save({"model": reference_weights("motifs")}, source)
    names.write_text(
        json.dumps({"classes": NAMES.classes, "predicates": ["__background__", "on", "near"]})
    )

    def run(*options):
        status = main(
            ["import-checkpoint", str(source), "--output", str(tmp_path / "o.pth"), *options]
        )
        return status, "".join(capsys.readouterr()).splitlines()[-1]

    assert run() == (
        1,
        f"error: {source}: does not record its task; give --task predcls, sgcls or sgdet",
    )
    assert run("--task", "sgcls") == (
        1,
        f"error: {source}: has 3 classes, but VG150 has 150; give theirs with --names",
    )
    assert run("--task", "sgcls", "--names", str(names))[0] == 0
    assert SceneGraphPredictor.from_checkpoint(tmp_path / "o.pth").vocabulary == NAMES
    source.write_bytes(source.read_bytes()[:50_000])
    status, message = run("--task", "sgcls")
    assert (status, "cut short" in message) == (1, True)


def test_a_relation_head_trains_on_an_imported_detector(convert, tmp_path):
    detector = convert(reference_weights("detector"), task=None)
    write_image(tmp_path / "a.png")
    objects = [{"label": "mat", "box": [0, 9, 39, 29]}, {"label": "cat", "box": [5, 2, 20, 12]}]
    relations = [{"subject": 1, "predicate": "sits on", "object": 0}]
    data = write_lines(
        tmp_path / "d.jsonl", [{"file_name": "a.png", "objects": objects, "relations": relations}]
    )
    cfg = model_zoo.get_config(
        "vg150/motifs_predcls_X_101_FPN",
        opts=[
            *("MODEL.WEIGHTS", detector, "DATASETS.TRAIN", str(data), "DATASETS.VAL", str(data)),
            *("DATASETS.TEST", (), "OUTPUT_DIR", tmp_path, "MODEL.RESNETS.NUM_GROUPS", 2),
            *("MODEL.RESNETS.WIDTH_PER_GROUP", 4, "MODEL.RESNETS.STEM_OUT_CHANNELS", 2),
            *("MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.FPN.OUT_CHANNELS", 8),
            *("MODEL.ROI_BOX_HEAD.FC_DIM", 128, "MODEL.RELATION_HEAD.FEATURE_DIM", 128),
        ],
    )
    trainer = SceneGraphTrainer(cfg)
    assert trainer.metadata.vocabulary == Vocabulary(NAMES.classes, ("sits on",))
    theirs = reference_weights("detector")["roi_heads.box.feature_extractor.fc7.weight"]
    assert torch.equal(
        trainer.model.roi_heads.relation.object_features.mlp.fc2.weight.cpu(), theirs
    )
