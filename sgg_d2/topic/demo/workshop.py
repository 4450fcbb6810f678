"""Trains and tests many models on one drawn world, which it reads only once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.agreement import refuse_changes
from sgg_d2.config import load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS
from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.engine import SceneGraphTrainer
from sgg_d2.engine.datasets import Datasets
from sgg_d2.topic.checkpoints import load_topic_model
from sgg_d2.topic.config import add_topic_config
from sgg_d2.topic.data import load_topic_dataset
from sgg_d2.topic.demo.memory import SharedWork
from sgg_d2.topic.demo.world import write_topic_world
from sgg_d2.topic.engine import TopicTrainer
from sgg_d2.topic.engine.datasets import top_relations_for, with_classes
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

FINAL = "model_final.pth"
WORLD_SIZES = {"train": 2000, "val": 200, "test": 200}
Output = tuple[Record, dict[str, Any]]


class Workshop:
    """All its models stand on one frozen detector, and no image is augmented."""

    def __init__(
        self, folder: Path, seed: int, opts: Sequence[Any] = (), resume: bool = False
    ) -> None:
        """`opts` change every config. With `resume`, a model that is finished is kept."""
        self.folder, self.seed = folder.resolve(), checks.as_integer(seed, "the seed", minimum=0)
        self.opts, self.resume = opts, resume
        self.detector = self.folder / "detector" / FINAL
        self._datasets: Datasets = {}
        self.shared = SharedWork(self.folder)

    def lay_foundations(self, sizes: Mapping[str, int]) -> None:
        """Draws the world and trains its detector."""
        write_topic_world(self.folder / "data", sizes, self.seed)
        self.train_plain("detector", self.detector.parent)

    def path(self, split: str) -> str:
        return str(self.folder / "data" / f"{split}.jsonl")

    def dataset(self, split: str) -> Annotations:
        if split not in self._datasets:
            self._datasets[split] = load_topic_dataset(self.path(split))
        return self._datasets[split]

    def train_plain(self, name: str, output: Path, opts: Sequence[Any] = ()) -> Path:
        """The detector, or a scene graph model, of the other demo."""
        file = SHIPPED_CONFIGS / "demo" / f"{name}.yaml"
        return self._train(SceneGraphTrainer, load_config(file, self._opts(output, opts)))

    def train(self, name: str, output: Path, weights: Path, opts: Sequence[Any] = ()) -> Path:
        file = SHIPPED_CONFIGS / "topic" / "demo" / f"{name}.yaml"
        own = ["MODEL.WEIGHTS", weights, "DATASETS.TEST", [self.path("test")], *opts]
        cfg = load_config(file, self._opts(output, own), add_keys=add_topic_config)
        return self._train(partial(_Trainer, workshop=self), cfg)

    def run(
        self, weights: Path, split: str, opts: Sequence[Any] = (), head: str = "TopicGraphHead"
    ) -> tuple[Any, list[Output]]:
        """The model, and its output for each record."""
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

    def _opts(self, output: Path, own: Sequence[Any]) -> list[Any]:
        data = ["DATASETS.TRAIN", [self.path("train")]]
        return ["SEED", self.seed, *data, *own, *self.opts, "OUTPUT_DIR", output]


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
