"""Makes the drawn world's version of each table of Wang et al. (2021).

One more table combines their importance with a debiased scene graph model.
"""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tabulate import tabulate

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import list_requests
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.evaluator import Results
from sgg_d2.topic.api import TopicFolderRun, TopicPredictor, TripletRanker
from sgg_d2.topic.api.triplets import rerank
from sgg_d2.topic.demo.workshop import (
    CUTOFFS,
    Workshop,
    caption_figures,
    evaluate,
    exact_sentences,
    relation_figures,
)
from sgg_d2.topic.demo.world import TRIPLETS_SPLIT
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.topic.modeling.ranking import INPUTS, POOLINGS
from sgg_d2.topic.retrieval import GROUP_PREFIX, NUM_SENTENCES, RetrievalEvaluator
from sgg_d2.utils.files import nan_to_none, read_json, write_json
from sgg_d2.utils.ownership import OwnedFolder, begins_like
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


Row = dict[str, Any]


class Variant(NamedTuple):
    """A captioner's architecture, and the weights of its two losses."""

    architecture: str
    image_weight: float
    relation_weight: float


# IC is image captions and RC relational ones. The number is the weight of the latter, lambda.
CAPTIONERS = {
    "TriLSTM": Variant("TriLSTM", 0, 1),
    "UD": Variant("UpDown", 1, 0),
    "UD-RC": Variant("UpDown", 0, 1),
    **{f"UD-ICRC {weight}": Variant("UpDown", 1, weight) for weight in (0.1, 0.7, 3)},
    "Transformer": Variant("Transformer", 1, 0),
    "Transformer-RC": Variant("Transformer", 0, 1),
    "Transformer-ICRC 0.7": Variant("Transformer", 1, 0.7),
}
SHARED = "UD-ICRC 0.7"  # The one under the importance heads.
ALL_PAIRS = "UD-ICRC-attn, all pairs"


class Systems:
    """The models that the tables compare. Each is trained when it is first needed.

    The methods that train a model return the path of its weights, and those that test one return a
    row of figures.
    """

    def __init__(self, shop: Workshop, meteor: bool) -> None:
        self.shop, self.meteor, self.test = shop, meteor, shop.dataset("test")
        self._trained: dict[str, Path] = {}
        self.relations = cache(self._relations)  # Three tables show them.

    def folder(self, name: str) -> Path:
        return self.shop.folder / "models" / name.replace(" ", "_")

    def train(self, name: str, config: str, start: Path, opts: Sequence[Any] = ()) -> Path:
        """Trains the model `name` from the config topic/demo/CONFIG.yaml, unless that is done."""
        if name not in self._trained:
            logger.info("Training %s", name)
            self._trained[name] = self.shop.train(config, self.folder(name), start, opts)
        return self._trained[name]

    def captioner(self, name: str) -> Path:
        """Trains one of `CAPTIONERS`."""
        keys = "TOPIC.CAPTIONER", "TOPIC.IMAGE_WEIGHT", "TOPIC.RELATION_WEIGHT"
        opts = [part for pair in zip(keys, CAPTIONERS[name], strict=True) for part in pair]
        return self.train(name, "captioner", self.shop.detector, opts)

    def head(
        self,
        supervision: str,
        inputs: str = "SOUS",
        pooling: str = "max",
        nouns_only: bool = False,
        captioner: str = SHARED,
        all_pairs: bool = False,
    ) -> Path:
        """Trains an importance head on a captioner, with these keys of TOPIC.IMPORTANCE.

        By default it sees only annotated pairs, as in the paper and unlike in the demo.
        """
        opts = [
            *("TOPIC.CAPTIONER", CAPTIONERS[captioner].architecture),
            *("TOPIC.IMPORTANCE.SUPERVISION", supervision, "TOPIC.IMPORTANCE.INPUT", inputs),
            *("TOPIC.IMPORTANCE.POOLING", pooling, "TOPIC.IMPORTANCE.ALL_PAIRS", all_pairs),
            *("TOPIC.IMPORTANCE.NOUN_TAGGER", "classes" if nouns_only else ""),
        ]
        name = f"{captioner} {supervision} {inputs} {pooling}" + " nouns" * nouns_only
        name += " all pairs" * all_pairs
        return self.train(name, "importance", self.captioner(captioner), opts)

    def captions(self, name: str) -> Row:
        """Tests the image captions of one of `CAPTIONERS`."""
        opts = ["TOPIC.RANKING", "random", "TOPIC.TEST.DECODED_PAIRS", 0]
        _, outputs = self.shop.run(self.captioner(name), "test", opts)
        return as_row(caption_figures(self.test, outputs, self.meteor))

    def best(self, weights: Path, ranking: str = "importance") -> Row:
        """Tests the recalls of a ranking, for which only the best pairs need sentences."""
        opts = ["TOPIC.RANKING", ranking, "TOPIC.TEST.DECODED_PAIRS", max(CUTOFFS)]
        _, outputs = self.shop.run(weights, "test", opts)
        return as_row(relation_figures(self.test, outputs, self.meteor))

    def _relations(self, name: str) -> Row:
        _, outputs = self.shop.run(self.captioner(name), "test")
        exact = {"exact": exact_sentences(outputs)}
        return exact | as_row(relation_figures(self.test, outputs, self.meteor))


def as_row(results: Results) -> Row:
    """Joins all groups of figures into one row.

    The names lose "important-", since every recall here is one of important relations.
    """
    return {
        name.replace("important-", ""): value
        for group in results.values()
        for name, value in group.items()
    }


_WEIGHTS_TO_TRY = (0.5, 1, 2, 4, 8, 16)


class Applications:
    """Makes the tables in which other models put the topic scene graphs to use."""

    def __init__(self, systems: Systems) -> None:
        self.systems, self.shop = systems, systems.shop

    def retrieval(self) -> Iterator[Row]:
        """Yields how well one SCAN model finds the test scenes by each system's relations."""
        systems = self.systems
        scan = systems.train("SCAN", "scan", self.shop.detector)
        model, outputs = self.shop.run(scan, "test", head="SCAN")
        sources = {
            "TriLSTM": systems.captioner("TriLSTM"),
            "UD-ICRC": systems.captioner(SHARED),
            "UD-ICRC-attn": systems.head("attention"),
            ALL_PAIRS: systems.head("attention", all_pairs=True),
            "UD-ICRC-label": systems.head("labels"),
        }
        for name, weights in sources.items():
            graphs = PredictedGraphs([self._write_graphs(name, TopicPredictor(weights), ["test"])])
            evaluator = RetrievalEvaluator(
                systems.test, model.head.score, graphs, cutoffs=(*CUTOFFS, 10)
            )
            results = evaluate(evaluator, outputs)
            for query in ("top-1", "top-5", "top-5-joined"):
                yield {"model": name, "query": query, **results[GROUP_PREFIX + query]}
        yield {"model": "(annotated)", "query": "a caption", **results[GROUP_PREFIX + "captions"]}

    def downstream(self) -> Iterator[Row]:
        """Yields how good the captions are that a model writes from each system's top relations."""
        systems = self.systems
        predictors: dict[str, TopicPredictor | SceneGraphPredictor] = {
            "random": TopicPredictor.from_checkpoint(systems.captioner(SHARED), ranking="random"),
            "MOTIFS": SceneGraphPredictor.from_checkpoint(self._motifs, scoring="biased"),
            "topic": TopicPredictor(systems.head("attention", all_pairs=True)),
        }
        files = {x: self._write_graphs(x, predictors[x], ["train", "test"]) for x in predictors}
        for k in CUTOFFS:
            for source, file in files.items():
                opts = ["TOPIC.GRAPHS", [str(file)], "TOPIC.TOP_K", k]
                name = f"captioner from top {k} {source}"
                weights = systems.train(name, "top_relations", self.shop.detector, opts)
                _, outputs = self.shop.run(weights, "test", head="TopRelationsCaptioner")
                results = caption_figures(systems.test, outputs, systems.meteor)
                yield {"k": k, "source": source} | as_row(results)

    def triplets(self) -> Iterator[Row]:
        """Yields the recalls of MOTIFS' triplets at three weights of importance.

        They are 0, infinity, and the one that is best on the validation scenes.
        """
        for scoring in ("biased", "dlfe"):
            motifs = SceneGraphPredictor.from_checkpoint(self._motifs, scoring=scoring)
            head = self.systems.head("attention", "SOU", all_pairs=True)
            ranker = TripletRanker(head, triplets=motifs, weight=0)
            validation = self._score_weights(ranker, "val", _WEIGHTS_TO_TRY)
            best = max(validation, key=lambda row: fmean(row[f"triplet-R@{k}"] for k in CUTOFFS))
            for row in self._score_weights(ranker, "test", [0, best["weight"], math.inf]):
                yield row | {"scoring": scoring, "weight": str(row["weight"])}

    @cached_property
    def _motifs(self) -> Path:
        logger.info("Training MOTIFS")
        opts = [
            *("MODEL.WEIGHTS", self.shop.detector, "MODEL.RELATION_HEAD.TASK", "predcls"),
            *("DATASETS.TRAIN", [self.shop.path(TRIPLETS_SPLIT)]),
        ]
        return self.shop.train_plain("motifs", self.systems.folder("MOTIFS"), opts)

    def _write_graphs(
        self, name: str, predictor: TopicPredictor | SceneGraphPredictor, splits: Sequence[str]
    ) -> Path:
        requests = [x for split in splits for x in list_requests([], Path(self.shop.path(split)))]
        settings = RunSettings(Selection(NUM_SENTENCES), pictures=False)
        run_class = TopicFolderRun if isinstance(predictor, TopicPredictor) else FolderRun
        job = run_class(predictor, requests, self.shop.folder / "graphs" / name, settings)
        job.run()
        return job.graphs_file

    def _score_weights(
        self, ranker: TripletRanker, split: str, weights: Sequence[float]
    ) -> list[Row]:
        dataset, explained = self.shop.dataset(split), []
        for record in progress(dataset.records, "Predicting", unit="image", leave=False):
            boxes = [item["bbox"] for item in record["annotations"]]
            labels = [dataset.vocabulary.classes[x["category_id"]] for x in record["annotations"]]
            explained.append((record, ranker.explain(record["file_name"], boxes, labels, None)))
        rows = []
        for weight in weights:
            outputs = [(record, {"graph": rerank(*both, weight)}) for record, both in explained]
            results = relation_figures(dataset, outputs, triplets=True)
            rows.append({"weight": weight} | as_row(results))
        return rows


Tables = dict[str, list[Row]]

_OF_CAPTIONS = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D")
_RECALLS = tuple(f"{name}@{k}" for k in CUTOFFS for name in ("R", "R-ns"))
# The title of each table, and the columns that are printed. tables.json has the others too.
_LAYOUTS = {
    "captions": ("Image captions", ("model", *_OF_CAPTIONS)),
    "relations": (
        "Relational captions, ranked by likelihood",
        ("model", "exact", "mAP", "METEOR", "image-recall", *_RECALLS),
    ),
    "order": ("Random order against likelihood", ("model", "order", *_RECALLS)),
    "importance": (
        "Importance heads",
        ("model", "input", "pooling", "nouns only", *_RECALLS, "mean"),
    ),
    "retrieval": ("Retrieval", ("model", "query", "R@1", "R@3", "R@5", "R@10", "median-rank")),
    "downstream": ("Captions from the top k relations", ("k", "source", *_OF_CAPTIONS)),
    "triplets": (
        "MOTIFS' triplets, ranked with importance",
        ("scoring", "weight", *(f"{name}@{k}" for name in ("R-ns", "triplet-R") for k in CUTOFFS)),
    ),
}


def make_tables(
    shop: Workshop, sizes: Mapping[str, int], meteor: bool = True, names: Sequence[str] = ()
) -> Tables:
    """Trains the systems of the tables, and writes tables.json and tables.md after each table.

    Args:
        shop: where the models are trained. If it resumes, the tables that it has are kept.
        sizes: the number of scenes in each split.
        meteor: whether to start Java for METEOR.
        names: the tables to make. The default is all.

    Returns:
        The rows of each table.
    """
    for name in names:
        if name not in _LAYOUTS:
            raise unknown_name("table", name, _LAYOUTS)
    titles = "|".join(re.escape(title) for title, _ in _LAYOUTS.values())
    forms = {
        "tables.json": begins_like(rf'\{{\n  "({"|".join(_LAYOUTS)})": \[\n    \{{\n'),
        "tables.md": begins_like(rf"## ({titles})\n\n\| "),
    }
    with OwnedFolder(shop.folder, forms).held(forms) as folder:
        return _make_tables(folder, shop, sizes, meteor, names)


def _make_tables(
    folder: OwnedFolder,
    shop: Workshop,
    sizes: Mapping[str, int],
    meteor: bool,
    names: Sequence[str],
) -> Tables:
    shop.lay_foundations(sizes)
    systems = Systems(shop, meteor)
    applications = Applications(systems)
    makers = {
        "captions": _captions(systems),
        "relations": _relations(systems),
        "order": _order(systems),
        "importance": _importance(systems),
        "retrieval": applications.retrieval(),
        "downstream": applications.downstream(),
        "triplets": applications.triplets(),
    }
    file = shop.folder / "tables.json"
    tables: Tables = read_json(file) if shop.resume and file.exists() else {}
    for number, name in enumerate(wanted := dict.fromkeys(names or makers), start=1):
        logger.info("Table %d/%d: %s", number, len(wanted), _LAYOUTS[name][0])
        tables[name] = list(map(nan_to_none, makers[name]))
        folder.make_room([file.name])
        write_json(file, tables)
        folder.write("tables.md", format_tables(tables) + "\n")
    return tables


def format_tables(tables: Tables) -> str:
    """Returns the tables as Markdown."""
    parts = []
    for name, rows in tables.items():
        title, columns = _LAYOUTS[name]
        cells = [[_cell(row.get(column, "")) for column in columns] for row in rows]
        parts.append(f"## {title}\n\n{tabulate(cells, columns, 'github', disable_numparse=True)}")
    return "\n\n".join(parts)


def _cell(value: object) -> str:
    if value is None:
        return "n/a"
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _captions(systems: Systems) -> Iterator[Row]:
    for name, captioner in CAPTIONERS.items():
        if captioner.image_weight:
            yield {"model": name} | systems.captions(name)


def _relations(systems: Systems) -> Iterator[Row]:
    for name, captioner in CAPTIONERS.items():
        if captioner.relation_weight:
            yield {"model": name} | systems.relations(name)


def _order(systems: Systems) -> Iterator[Row]:
    for name in ("TriLSTM", "UD-RC"):
        yield {"model": name, "order": "random"} | systems.best(systems.captioner(name), "random")
        yield {"model": name, "order": "likelihood"} | systems.relations(name)


def _importance(systems: Systems) -> Iterator[Row]:
    for name in ("TriLSTM", SHARED):
        yield {"model": name} | systems.relations(name)
    for inputs, pooling, nouns_only in product(INPUTS, POOLINGS, (True, False)):
        head = systems.head("attention", inputs, pooling, nouns_only)
        settings = {
            "input": inputs,
            "pooling": pooling,
            "nouns only": "yes" if nouns_only else "no",
        }
        yield {"model": "UD-ICRC-attn"} | settings | systems.best(head)
    for inputs in INPUTS:
        head = systems.head("labels", inputs)
        yield {"model": "UD-ICRC-label", "input": inputs} | systems.best(head)
    settings = {"input": "SOUS", "pooling": "max", "nouns only": "no"}
    head = systems.head("attention", captioner="Transformer-ICRC 0.7")
    yield {"model": "Transformer-ICRC-attn"} | settings | systems.best(head)
    yield {"model": ALL_PAIRS} | settings | systems.best(systems.head("attention", all_pairs=True))
