"""The tables in which other models put the topic scene graphs to use."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import list_requests
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.topic.api import TopicFolderRun, TopicPredictor, TripletRanker
from sgg_d2.topic.api.triplets import rerank
from sgg_d2.topic.demo import figures
from sgg_d2.topic.demo.figures import CUTOFFS
from sgg_d2.topic.demo.systems import ALL_PAIRS, SHARED, Row, Systems, as_row
from sgg_d2.topic.demo.world import TRIPLETS_SPLIT
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.topic.retrieval import GROUP_PREFIX, NUM_SENTENCES, RetrievalEvaluator
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_WEIGHTS_TO_TRY = (0.5, 1, 2, 4, 8, 16)


class Applications:
    def __init__(self, systems: Systems) -> None:
        self.systems, self.shop = systems, systems.shop

    def retrieval(self) -> Iterator[Row]:
        """One SCAN searches all test scenes."""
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
            results = figures.evaluate(evaluator, outputs)
            for query in ("top-1", "top-5", "top-5-joined"):
                yield {"model": name, "query": query, **results[GROUP_PREFIX + query]}
        yield {"model": "(annotated)", "query": "a caption", **results[GROUP_PREFIX + "captions"]}

    def downstream(self) -> Iterator[Row]:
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
                results = figures.caption_figures(systems.test, outputs, systems.meteor)
                yield {"k": k, "source": source} | as_row(results)

    def triplets(self) -> Iterator[Row]:
        """The weight between 0 and infinity is the best on the validation scenes."""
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
            results = figures.relation_figures(dataset, outputs, triplets=True)
            rows.append({"weight": weight} | as_row(results))
        return rows
