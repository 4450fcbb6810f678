"""Defines the cases that the benchmark times, and lists them in `GROUPS`."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from torch import nn

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.batch.inputs import list_requests
from sgg_d2.batch.run import FolderRun
from sgg_d2.benchmark import baseline
from sgg_d2.benchmark.base import Case, Setting
from sgg_d2.benchmark.built_in import BuiltInDetector, BuiltInRelations, FromPixels, PlainDetector
from sgg_d2.benchmark.folder import ModelAlone, WholeFolder
from sgg_d2.benchmark.timing import Measurement, median_seconds, median_stages, peak_gib, seconds_of
from sgg_d2.benchmark.workload import write_scenes
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import stored_config
from sgg_d2.data.images import read_image
from sgg_d2.engine import SceneGraphTrainer
from sgg_d2.engine.caching import detector_cache
from sgg_d2.modeling.features.visual import distinct_enclosures


class Baseline(Case):
    """Times the reference implementation's operations, as `baseline.stage_seconds` models them."""

    def measure(self, setting: Setting) -> Measurement:
        with torch.device(setting.device):
            count, detect = self.num_boxes or 80, self.num_boxes is None
            return Measurement(baseline.stage_seconds(count, detect, setting.repeats), peak_gib())


class Inference(Case):
    """Times a loaded `SceneGraphPredictor` from a decoded image to its graph."""

    def measure(self, setting: Setting) -> Measurement:
        weights = setting.weights(str(self.predictor))
        predictor = SceneGraphPredictor.from_checkpoint(weights, self.all_opts(setting))
        (scene,) = write_scenes(setting.folder, 1, self.num_boxes or 0)
        boxes, labels = [x.box for x in scene.objects], [str(x.label) for x in scene.objects]
        given: Any = (boxes, labels) if boxes else ()
        bgr, outputs = read_image(str(scene.file_name))[:, :, ::-1].copy(), []
        predictor.model.register_forward_hook(lambda *call: outputs.append(call[2][0]["instances"]))
        stages = median_stages(
            lambda: predictor(bgr, *given),
            _parts(predictor.model),
            setting.repeats,
        )
        found, pairs = outputs[0].pred_boxes.tensor, outputs[0].relations.pairs
        enclosures, _ = distinct_enclosures(found, pairs)
        facts = {"objects": len(found), "pairs": len(pairs), "enclosing boxes": len(enclosures)}
        return Measurement(stages, peak_gib(), facts)


@dataclass(frozen=True)
class Stream(Case):
    """Times `predict_many` on decoded images, for one of them. Only a GPU takes them in batches."""

    num_images: int = 32

    def measure(self, setting: Setting) -> Measurement:
        weights = setting.weights(str(self.predictor))
        predictor = SceneGraphPredictor.from_checkpoint(weights, self.all_opts(setting))
        scenes = write_scenes(setting.folder, self.num_images, 0)
        images = [read_image(str(scene.file_name))[:, :, ::-1].copy() for scene in scenes]
        seconds = median_seconds(lambda: list(predictor.predict_many(images)), setting.repeats)
        return Measurement({"rest": seconds / len(images)}, peak_gib(), {"images": len(images)})


class Command(Case):
    """Times what `sgg-d2 predict` does for one image, once and including the model's loading."""

    def measure(self, setting: Setting) -> Measurement:
        folder, weights = setting.folder, setting.weights(str(self.predictor))
        write_scenes(folder, 1, self.num_boxes or 0)

        def predict() -> None:
            predictor = SceneGraphPredictor.from_checkpoint(weights, self.all_opts(setting))
            requests = list_requests([], folder / "scenes.jsonl")
            FolderRun(predictor, requests, folder / "graphs").run()

        return Measurement({"rest": seconds_of(predict)}, peak_gib())


class TrainingStep(Case):
    """Times a training step on two images. Warming up also fills the cache, if there is one."""

    def measure(self, setting: Setting) -> Measurement:
        folder = setting.folder
        write_scenes(folder, 2, self.num_boxes or 0)
        opts = ["DATASETS.TRAIN", str(folder / "scenes.jsonl"), "OUTPUT_DIR", folder / "run"]
        opts += ["DATASETS.VAL", [], "DATASETS.TEST", [], "SOLVER.PLATEAU.ENABLED", False]
        opts += ["SOLVER.IMS_PER_BATCH", 2, "SOLVER.BASE_LR", 0.001, "INPUT.RANDOM_FLIP", "none"]
        opts += ["DATALOADER.NUM_WORKERS", 0, "SEED", 0, *self.all_opts(setting)]
        cfg = stored_config(Checkpoint.read(setting.weights(str(self.predictor))), opts)
        trainer = SceneGraphTrainer(cfg)
        with EventStorage(), detector_cache(trainer.cfg, trainer.model):
            trainer.run_step()  # The first two steps each set up memory for the optimiser.
            stages = median_stages(trainer.run_step, _parts(trainer.model), setting.repeats)
        return Measurement(stages, peak_gib())


def _parts(model: Any) -> dict[str, nn.Module]:
    """Returns the module whose forward time counts as each stage."""
    if model.device.type == "cuda":
        return {}  # Stopping the clock between stages would keep host and GPU from overlapping.
    heads = model.roi_heads
    parts = {
        "backbone": model.backbone,
        "rpn": model.proposal_generator,
        "boxes": heads.box_head,
        "pairs": heads.relation.union_features,
    }
    return {stage: part for stage, part in parts.items() if part is not None}


_BFLOAT16 = ("TEST.PRECISION", "bfloat16")
_FAST = ("TEST.FAST", True)
_FLOAT32 = ("SOLVER.PRECISION", "float32")  # The config would choose float16 on a GPU.
_R50 = "vg150/motifs_sgdet_R_50_FPN"
_CACHED = ("DETECTOR_CACHE.MAX_GIB", 1)

# The first case of a group is the one that the others' ratios refer to.
GROUPS: dict[str, list[Case]] = {
    "sgdet": [
        Baseline("baseline", predictor=None),
        Inference("MOTIFS"),
        Inference("MOTIFS, bfloat16", opts=_BFLOAT16),
        Inference("MOTIFS, fast", opts=_FAST),
        Inference("MOTIFS, fast in bfloat16", opts=(*_FAST, *_BFLOAT16)),
        Inference("MOTIFS, fast in float32", opts=(*_FAST, "TEST.PRECISION", "float32")),
        Stream("MOTIFS, fast, in batches", opts=_FAST),
        Inference("VCTree", predictor="VCTree"),
        Inference("VCTree, fast", predictor="VCTree", opts=_FAST),
    ],
    "predcls": [
        Baseline("baseline, 30 boxes", 30, predictor=None),
        Inference("MOTIFS", 30),
        Inference("MOTIFS, bfloat16", 30, opts=_BFLOAT16),
    ],
    "r50": [
        Inference("MOTIFS, SGDet", predictor=_R50),
        Inference("MOTIFS, SGDet, fast", predictor=_R50, opts=_FAST),
    ],
    "custom": [
        Inference("R-18, SGDet", predictor="custom/motifs_sgdet_R_18_FPN"),
        Inference("R-18, PredCls", 30, predictor="custom/motifs_predcls_R_18"),
    ],
    "pixels": [
        PlainDetector("transformers' detector alone"),
        FromPixels("built-in model"),
        FromPixels("built-in model, fast", opts=_FAST),
    ],
    "built-in": [BuiltInDetector("detector"), BuiltInRelations("relating 40 boxes", 40)],
    "folder": [ModelAlone("model alone"), WholeFolder("predict, no pictures")],
    "fast-folder": [
        ModelAlone("model alone", opts=_FAST),
        WholeFolder("predict, no pictures", opts=_FAST),
    ],
    "memory": [Command("predict, 150 boxes", 150)],
    "training": [
        TrainingStep("step, 2 x 12 boxes", 12, opts=_FLOAT32),
        TrainingStep("cached", 12, opts=(*_CACHED, *_FLOAT32)),
        TrainingStep("cached, bfloat16", 12, opts=(*_CACHED, "SOLVER.PRECISION", "bfloat16")),
        TrainingStep("step, bfloat16", 12, opts=("SOLVER.PRECISION", "bfloat16")),
        TrainingStep("step, float16", 12, opts=("SOLVER.PRECISION", "float16")),
    ],
}
