"""Trains and scores many models on one drawn world, and runs their frozen detector only once."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from torch import Tensor, nn

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import refuse_changes
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.datasets import Datasets
from sgg_d2.engine import SceneGraphTrainer
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.modeling.cache import DetectorCache
from sgg_d2.structures.instances import Detections
from sgg_d2.topic.checkpoints import load_topic_model
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.data import load_topic_dataset
from sgg_d2.topic.demo.world import write_topic_world
from sgg_d2.topic.engine import TopicMapper, TopicTrainer
from sgg_d2.topic.engine.datasets import top_relations_for, with_classes
from sgg_d2.topic.evaluation import CaptionEvaluator, RelationalCaptionEvaluator
from sgg_d2.utils import checks
from sgg_d2.utils.ownership import output_path
from sgg_d2.utils.progress import progress

Inputs = dict[str, Any]
# For a feature map, the features of each box.
Regions = defaultdict[Tensor, dict[tuple[float, ...], Tensor]]


class SharedWork:
    """Keeps each image's input, feature maps and pooled boxes in memory. No result changes."""

    def __init__(self, folder: Path) -> None:
        self.cache = _MemoryCache(folder)
        self._images: dict[str, Inputs] = {}
        self._regions: dict[Any, Regions] = {}

    def make_mapper(self, *args: Any, **kwargs: Any) -> TopicMapper:
        """Returns a `TopicMapper` that reads no image which another has read before."""
        return _RememberingMapper(self._images, *args, **kwargs)

    def serve_training(self, model: Any) -> None:
        """Gives a model that is to be trained the shared feature maps and pooled boxes.

        Testing pools every pair only once, so there the boxes are not worth keeping.
        """
        model.cache = self.cache
        for parent in list(model.modules()):
            for name, pooler in parent.named_children():
                if isinstance(pooler, RegionPooler):
                    kind = *pooler.in_features, pooler.resolution
                    regions = self._regions.setdefault(kind, defaultdict(dict))
                    setattr(parent, name, _RememberingPooler(pooler, regions))


class _RememberingMapper(TopicMapper):
    def __init__(self, images: dict[str, Inputs], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._images = images
        self._with_text: dict[str, Inputs] = {}

    def __call__(self, record: Record) -> Inputs:
        if record["file_name"] not in self._with_text:
            self._with_text[record["file_name"]] = super().__call__(record)
        return dict(self._with_text[record["file_name"]])

    def read_image(self, record: Record) -> Inputs:
        if record["file_name"] not in self._images:
            self._images[record["file_name"]] = super().read_image(record)
        return dict(self._images[record["file_name"]])


class _MemoryCache(DetectorCache):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, max_bytes=0, weights={}, settings="")
        self._entries: dict[Path, Detections] = {}

    def load(self, entry: Path, device: torch.device) -> Detections | None:
        return self._entries.get(entry)

    def store(self, entry: Path, detections: Detections) -> None:
        self._entries[entry] = detections


class _RememberingPooler(nn.Module):
    def __init__(self, pooler: RegionPooler, regions: Regions) -> None:
        super().__init__()
        self.pooler, self._regions = pooler, regions

    def forward(self, maps: Mapping[str, Tensor], boxes: Tensor) -> Tensor:
        if not len(boxes):
            return self.pooler(maps, boxes)
        known = self._regions[maps[self.pooler.in_features[0]]]
        wanted = list(map(tuple, boxes.tolist()))
        if new := [box for box in wanted if box not in known]:
            pooled = self.pooler(maps, boxes.new_tensor(new)).contiguous()
            known.update(zip(new, pooled, strict=True))
        return torch.stack([known[box] for box in wanted])


FINAL = "model_final.pth"
WORLD_SIZES = {"train": 2000, "val": 200, "test": 200}
Output = tuple[Record, dict[str, Any]]


class Workshop:
    """The folder of one drawn world, in which models are trained on one frozen detector.

    No image is augmented, so that all models can share the detector's work.

    Args:
        folder: gets the data and the models.
        seed: that of the world and of training.
        opts: KEY VALUE pairs that change every config.
        resume: keep any model that is already finished.
    """

    def __init__(
        self, folder: Path, seed: int, opts: Sequence[Any] = (), resume: bool = False
    ) -> None:
        self.folder = output_path(folder).resolve()
        self.seed = checks.as_integer(seed, "the seed", minimum=0)
        self.opts, self.resume = opts, resume
        self.detector = self.folder / "detector" / FINAL
        self._datasets: Datasets = {}
        self.shared = SharedWork(self.folder)

    def lay_foundations(self, sizes: Mapping[str, int]) -> None:
        """Draws the world and trains its detector."""
        write_topic_world(self.folder / "data", sizes, self.seed)
        self.train_plain("detector", self.detector.parent)

    def path(self, split: str) -> str:
        """Returns the JSONL file of a split."""
        return str(self.folder / "data" / f"{split}.jsonl")

    def dataset(self, split: str) -> Annotations:
        """Returns the annotations of a split, which are read only once."""
        if split not in self._datasets:
            self._datasets[split] = load_topic_dataset(self.path(split))
        return self._datasets[split]

    def train_plain(self, name: str, output: Path, opts: Sequence[Any] = ()) -> Path:
        """Trains the detector or a scene graph model from demo/NAME.yaml. Returns its weights."""
        file = SHIPPED_CONFIGS / "demo" / f"{name}.yaml"
        return self._train(SceneGraphTrainer, load_config(file, self._opts(output, opts)))

    def train(self, name: str, output: Path, weights: Path, opts: Sequence[Any] = ()) -> Path:
        """Trains a model from topic/demo/NAME.yaml, starting at `weights`. Returns its weights."""
        file = SHIPPED_CONFIGS / "topic" / "demo" / f"{name}.yaml"
        changes = ["MODEL.WEIGHTS", weights, "DATASETS.TEST", [self.path("test")], *opts]
        cfg = load_config(file, self._opts(output, changes), add_keys=add_topic_config)
        return self._train(partial(_Trainer, workshop=self), cfg)

    def run(
        self, weights: Path, split: str, opts: Sequence[Any] = (), head: str = "TopicGraphHead"
    ) -> tuple[Any, list[Output]]:
        """Loads a model, and returns it together with a (record, output) for each image."""
        cfg, model, names = load_topic_model(weights, opts, head=head)
        model.cache = self.shared.cache
        (dataset,) = with_classes({split: self.dataset(split)}, names.classes).values()
        graphs = top_relations_for(cfg, [dataset])
        mapper = self.shared.make_mapper(cfg, is_train=False, graphs=graphs)
        records = progress(dataset.records, "Predicting", unit="image", leave=False)
        return model, [(record, model([mapper(record)])[0]) for record in records]

    def _train(self, make_trainer: Callable[[CfgNode], SceneGraphTrainer], cfg: CfgNode) -> Path:
        weights = Path(cfg.OUTPUT_DIR, FINAL)
        if self.resume and weights.exists():
            refuse_changes(cfg, Checkpoint.read(weights), ["SEED"])
        else:
            make_trainer(cfg).train()
        return weights

    def _opts(self, output: Path, changes: Sequence[Any]) -> list[Any]:
        data = ["DATASETS.TRAIN", [self.path("train")]]
        return ["SEED", self.seed, *data, *changes, *self.opts, "OUTPUT_DIR", output]


class _Trainer(TopicTrainer):
    def __init__(self, cfg: CfgNode, workshop: Workshop) -> None:
        self._workshop, self.make_mapper = workshop, workshop.shared.make_mapper
        super().__init__(cfg)

    def read_datasets(self, cfg: CfgNode) -> Datasets:
        return {self._workshop.path(x): self._workshop.dataset(x) for x in ("train", "test")}

    def build_model(self, training: Annotations, start: Checkpoint | None, is_resumed: bool) -> Any:
        model = super().build_model(training, start, is_resumed)
        self._workshop.shared.serve_training(model)
        return model


CUTOFFS = (1, 3, 5)


def evaluate(evaluator: DatasetEvaluator, outputs: Sequence[Output]) -> Results:
    """Returns the evaluator's results for the (record, output) pairs of `Workshop.run`."""
    evaluator.process(*zip(*outputs, strict=True))
    return dict(evaluator.evaluate())


def caption_figures(dataset: Annotations, outputs: Sequence[Output], meteor: bool) -> Results:
    """Scores the captions of the outputs, without SPICE."""
    return evaluate(CaptionEvaluator(dataset, meteor, spice=False), outputs)


def relation_figures(
    dataset: Annotations, outputs: Sequence[Output], meteor: bool = False, triplets: bool = False
) -> Results:
    """Scores the ranked relations of the outputs, at `CUTOFFS`."""
    return evaluate(RelationalCaptionEvaluator(dataset, CUTOFFS, meteor, None, triplets), outputs)


def exact_sentences(outputs: Sequence[Output]) -> float:
    """Returns the percentage of annotated pairs that get their sentence word for word."""
    hits = []
    for record, output in outputs:
        written = {(x.subject, x.object): x.sentence for x in output["graph"].relations}
        annotated = zip(record["relations"], record["sentences"], strict=True)
        hits += [written[subject, object_] == true for (subject, object_, _), true in annotated]
    return 100 * fmean(hits)


def chance(dataset: Annotations, k: int) -> float:
    """Returns the expected recall of important pairs, in percent, of k random ordered pairs."""
    return 100 * fmean(
        min(k / (len(record["annotations"]) * (len(record["annotations"]) - 1)), 1)
        for record in dataset.records
        for count in record["importance"]
        if count
    )
