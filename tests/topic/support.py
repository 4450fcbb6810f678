"""Builders that several test modules share."""

import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from sgg_d2 import model_zoo
from sgg_d2.topic.structures import ImageText, pad_sentences

WORDS = ["a", "the", "cat", "mat", "on", "near", "is"]
IMPORTANCE = "TOPIC.IMPORTANCE."
CAPTIONERS = {
    "UpDown": (),
    "Transformer": ("TOPIC.CAPTIONER", "Transformer", "TOPIC.TRANSFORMER.NUM_HEADS", 2),
    "PerPair": ("TOPIC.CAPTIONER", "Transformer", "TOPIC.TRANSFORMER.ENCODE_EACH_PAIR", True),
    "TriLSTM": ("TOPIC.CAPTIONER", "TriLSTM", "TOPIC.IMAGE_WEIGHT", 0),
}


def tiny_config(name, *opts):
    """One of the demo's configs, in which any proposal is a detection."""
    small = [
        *("MODEL.DEVICE", "cpu", "TOPIC.TEST.METEOR", False, "TOPIC.MIN_WORD_COUNT", 1),
        *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "TEST.DETECTIONS_PER_IMAGE", 4),
        *("SOLVER.MAX_ITER", 3, "SOLVER.WARMUP_ITERS", 1, "SOLVER.IMS_PER_BATCH", 2, "SEED", 1),
    ]
    return model_zoo.get_config(f"topic/demo/{name}", opts=[*small, *opts])


def run_opts(world, output, weights=""):
    data = (
        "DATASETS.TRAIN",
        str(world / "train.jsonl"),
        "DATASETS.TEST",
        str(world / "test.jsonl"),
    )
    return [*data, "MODEL.WEIGHTS", str(weights), "OUTPUT_DIR", str(output)]


def tiny_model(name="captioner", *opts):
    torch.manual_seed(0)
    sizes = ("TOPIC.WORDS", WORDS, "TOPIC.MAX_WORDS", 6, "MODEL.ROI_HEADS.NUM_CLASSES", 5)
    return build_model(tiny_config(name, *sizes, *opts))


def random_input(num_objects, seed=0, num_captions=1):
    """Its objects form a chain of relations, of which the first is important."""
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(num_objects, 2, generator=generator) * 35
    sides = 8 + torch.rand(num_objects, 2, generator=generator) * 20
    objects = Instances((64, 96), pred_boxes=Boxes(torch.cat([corners, corners + sides], dim=1)))
    objects.pred_classes = torch.randint(5, (num_objects,), generator=generator)
    chain = torch.arange(max(num_objects - 1, 0))
    text = ImageText(
        captions=pad_sentences([[1, 3, 5, 1, 4][: 5 - seed]] * num_captions, 6),
        is_noun=pad_sentences([[0, 1]] * num_captions, 6).bool(),
        pairs=torch.stack([chain, chain + 1], dim=1),
        sentences=pad_sentences([[2, 3, 7, 5 + row % 2, 4] for row in chain.tolist()], 6),
        is_important=chain == 0,
    )
    image = torch.randint(256, (3, 64, 96), generator=generator, dtype=torch.uint8)
    return {"image": image, "given_objects": objects, "text": text}


def describe(model, inputs):
    with torch.no_grad():
        return model.eval()([inputs])[0]["description"]
