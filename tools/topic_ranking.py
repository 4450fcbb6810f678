"""Measures how early each ranking of `topic predict` lists the relations that captions mention.

Usage: python -m tools.topic_ranking INSTANCES.json CAPTIONS.json [--image-text-model NAME]

Both files are in COCO's format. The captions are only the answer key, and no ranking sees them.
The key is that of `topic build-data`, so it needs spaCy and WordNet.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from sgg_d2.api.selection import Selection
from sgg_d2.batch.inputs import list_requests
from sgg_d2.data.images import read_image
from sgg_d2.evaluation.bootstrap import draw_resamples
from sgg_d2.structures import SceneGraph
from sgg_d2.topic import PretrainedTopicPredictor, TopicPredictor
from sgg_d2.topic.data.preparation import MentionCounter
from sgg_d2.topic.data.sources import CocoCaptions
from sgg_d2.topic.importance import Triplets
from sgg_d2.topic.text.parsers import DependencyParser, NounPair
from sgg_d2.topic.text.wordnet import WordNet
from sgg_d2.utils.progress import progress

CUTOFFS = (1, 3, 5)
NUM_RESAMPLES = 10_000
LIKELIHOOD, WITH_SIZE, IMAGE_TEXT = "Likelihood", "+ size", "+ image-text"


def label_pairs(graph: SceneGraph) -> list[NounPair]:
    """Lists the labels of each relation's subject and object."""
    return [(subject or "", object_ or "") for subject, _, object_ in graph.triplets()]


def recalls(ranked: Sequence[NounPair], mentioned: set[NounPair]) -> list[float]:
    """Gives, for each K, the mentioned pairs among the best K over the most that could be."""
    return [len(mentioned.intersection(ranked[:k])) / min(k, len(mentioned)) for k in CUTOFFS]


def rankings(
    predictor: PretrainedTopicPredictor, graph: SceneGraph, rgb: np.ndarray
) -> Iterator[tuple[str, SceneGraph]]:
    """Yields the graph ranked by likelihood, and then with each further step of the default."""
    triplets = Triplets(graph)
    yield LIKELIHOOD, graph
    yield "+ repeats last", triplets.ranked(triplets.without_repeats(triplets.likelihoods))
    yield WITH_SIZE, triplets.ranked(triplets.without_repeats(triplets.by_size()))
    yield IMAGE_TEXT, predictor.rank(graph, rgb, Selection(max(CUTOFFS)))


def paired_gain(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Gives the mean difference of two (I,) figures in points, with its 95% bootstrap interval."""
    gains = 100 * draw_resamples(len(ours), NUM_RESAMPLES) @ (ours - theirs) / len(ours)
    low, high = np.percentile(gains[1:], [2.5, 97.5])
    return f"{gains[0]:+.1f} ({low:+.1f} to {high:+.1f})"


def format_table(figures: Mapping[str, list[list[float]]]) -> str:
    """Makes a table of each ranking's recalls, which it has for the same photographs."""
    means = {name: np.mean(rows, axis=1) for name, rows in figures.items()}
    rows = [
        [
            name,
            *100 * np.mean(figures[name], axis=0),
            100 * mean.mean(),
            "" if name == LIKELIHOOD else paired_gain(mean, means[LIKELIHOOD]),
        ]
        for name, mean in means.items()
    ]
    header = ["Ranking", *(f"K = {k}" for k in CUTOFFS), "Mean", "Gain over likelihood"]
    last_step = paired_gain(means[IMAGE_TEXT], means[WITH_SIZE])
    return f"{tabulate(rows, header, 'github', '.1f')}\nThe last step alone: {last_step}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--image-text-model", metavar="NAME")
    args = parser.parse_args(argv)

    count_mentions = MentionCounter(DependencyParser(), WordNet().compatible)
    captions = CocoCaptions([args.captions])
    predictor = TopicPredictor.pretrained(
        ranking="image-text", image_text_model=args.image_text_model
    )
    figures: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    requests = list_requests([], args.instances)
    for request in progress(requests, "Measuring", unit="image"):
        assert request.given is not None
        rgb, objects = read_image(request.path, request.exif), request.given.objects
        given = [x.box for x in objects], [x.label or "" for x in objects]
        for setting, (boxes, labels) in (("Given boxes", given), ("From pixels", (None, None))):
            graph = predictor.triplets(request.path, boxes, labels, None, exif=request.exif)
            pairs = sorted(set(label_pairs(graph)))
            counts = count_mentions("", captions.of_file(str(request.path)), pairs)
            if mentioned := {pair for pair, count in zip(pairs, counts, strict=True) if count}:
                for name, ranked in rankings(predictor, graph, rgb):
                    figures[setting][name].append(recalls(label_pairs(ranked), mentioned))
    for setting, by_ranking in sorted(figures.items()):
        count = len(by_ranking[LIKELIHOOD])
        print(f"\n{setting}: {count} of {len(requests)} photographs have a mentioned relation")
        print(format_table(by_ranking))


if __name__ == "__main__":
    main()
