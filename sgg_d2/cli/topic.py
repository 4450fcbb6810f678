"""Topic scene graphs: relations in words, ranked by what the picture is about."""

import argparse
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgg_d2.cli import predict
from sgg_d2.cli.logged_run import logged_run
from sgg_d2.cli.options import add_opts, positive, speed_opts
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils.ownership import OwnedFolder, output_file, output_path

if TYPE_CHECKING:
    from sgg_d2.api.given import LabelMap
    from sgg_d2.batch.inputs import Request
    from sgg_d2.batch.run import FolderRun
    from sgg_d2.data.formats.dataset_files import DatasetFiles
    from sgg_d2.structures import SceneGraph
    from sgg_d2.topic.api import TopicPredictor
    from sgg_d2.topic.data import MentionCounter

logger = logging.getLogger(__name__)


def add_demo_arguments(parser: argparse.ArgumentParser, output: str = "output/topic_demo") -> None:
    """Adds the options of `topic demo`, with `output` as the default folder."""
    add = parser.add_argument
    add("--output", type=output_path, default=Path(output), metavar="DIR", help="(%(default)s)")
    add("--seed", type=int, default=0, help="of the world and of training (%(default)s)")
    add("--no-meteor", dest="meteor", action="store_false", help="do not start Java for METEOR")


def run_demo(args: argparse.Namespace) -> None:
    """Draw a small world with captions, learn what its pictures are about, and show the graphs."""
    from sgg_d2.topic.demo import run as demo

    with logged_run(args.output):
        results = demo.run_demo(args.output, seed=args.seed, meteor=args.meteor)
    print(demo.format_demo_results(results))
    print("\nThe pictures are ranked by the product of importance and likelihood.")
    print(f"The model, pictures/ and gallery.html are in {args.output}")


def add_tables_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `topic tables`."""
    parser.add_argument(
        "names",
        nargs="*",
        metavar="TABLE",
        help="captions, relations, order, importance, retrieval, downstream or triplets (all)",
    )
    add_demo_arguments(parser, output="output/topic_tables")
    parser.add_argument("--resume", action="store_true", help="keep the finished models in DIR")


def run_tables(args: argparse.Namespace) -> None:
    """Train every system on the demo's world, and print its version of each published table."""
    from sgg_d2.topic.demo.tables import format_tables, make_tables
    from sgg_d2.topic.demo.workshop import WORLD_SIZES, Workshop

    shop = Workshop(args.output, args.seed, resume=args.resume)
    with logged_run(args.output):
        print(format_tables(make_tables(shop, WORLD_SIZES, args.meteor, args.names)), flush=True)
    logger.info("The models, tables.md and tables.json are in %s", args.output)


_WITHOUT_WEIGHTS = (
    *("captions", "image_text_model", "short", "detector", "classes", "predicates"),
    *("predicate_map", "box_scores", "drop_unknown_labels"),
)


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `topic predict`: those of `predict`, and the choice of a ranking."""
    predict.add_folder_arguments(parser, has_built_in_model=True)
    add = parser.add_argument_group("ranking").add_argument
    add(
        "--ranking",
        metavar="NAME",
        help="importance (the default), captions, image-text or likelihood; "
        "with --weights: importance, likelihood, product or random",
    )
    add("--triplets", metavar="W", help="rank this scene graph model's triplets; see --scoring")
    add(
        "--importance-weight",
        type=float,
        metavar="X",
        help="for --triplets: 0 keeps their order, and inf goes by importance alone (1)",
    )

    add = parser.add_argument_group(
        "without --weights",
        "The built-in model's relations are ranked by your captions, or else by an image-text "
        "model. That is not the paper's trained head. The detector and names below are also for "
        "this case alone.",
    ).add_argument
    captions_help = (
        "COCO's captions, or JSON from file names to captions; JSONL records with file_name and "
        "captions; or a CSV with the columns file_name and caption"
    )
    add("--captions", type=Path, metavar="FILE", help=captions_help)
    add("--image-text-model", metavar="NAME", help="a SigLIP or CLIP, on the hub or in a folder")
    predict.add_name_arguments(parser)


def run_predict(args: argparse.Namespace) -> int:
    """Write topic scene graphs, most important relation first, and their pictures."""
    from sgg_d2.topic.api import TopicFolderRun

    if "custom-prediction" in args.export:
        raise InputError("the custom-prediction export has no place for topic scene graphs")
    if args.weights is not None:
        _check_options(args)
        return predict.run_folder(args, _load, TopicFolderRun)
    if args.importance_weight is not None:
        raise InputError("--importance-weight needs --triplets and --weights")
    predict.check_name_options(args)
    options = {key: getattr(args, key) for key in ("captions", "ranking", "image_text_model")}
    load = partial(predict.load_predictor, args.triplets)
    return predict.run_folder(args, load, partial(_pretrained_run, **options))


def _pretrained_run(
    predictor: Any, requests: Sequence["Request"], *others: Any, **options: Any
) -> "FolderRun":
    from sgg_d2.batch.run import FolderRun
    from sgg_d2.topic.api import PretrainedTopicRun

    if not requests:  # An empty shard has nothing to rank, and no image for any caption.
        return FolderRun(predictor, requests, *others)
    return PretrainedTopicRun(predictor, requests, *others, **options)


def _load(args: argparse.Namespace, label_map: "LabelMap | None") -> "TopicPredictor":
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.topic.api import TopicPredictor, TripletRanker

    speed = speed_opts(args)
    opts = [*args.opts, *speed]
    if args.triplets is None:
        return TopicPredictor.from_checkpoint(
            args.weights, opts, ranking=args.ranking, label_map=label_map
        )
    triplets = SceneGraphPredictor.from_checkpoint(
        args.triplets, speed, scoring=args.scoring, strength=args.strength, label_map=label_map
    )
    weight = 1.0 if args.importance_weight is None else args.importance_weight
    return TripletRanker(args.weights, opts, triplets=triplets, weight=weight)


def _check_options(args: argparse.Namespace) -> None:
    """Refuses combinations of options that a trained topic model cannot follow."""
    for option in filter(vars(args).get, _WITHOUT_WEIGHTS):
        raise InputError(f"--{option.replace('_', '-')} is for `topic predict` without --weights")
    if args.label_map is not None and args.boxes is None:
        raise InputError("--label-map needs --boxes")
    if args.triplets is not None:
        if args.ranking is not None:
            raise InputError("with --triplets, --importance-weight takes the place of --ranking")
        return
    for option in ("importance_weight", "scoring", "strength"):
        if getattr(args, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} needs --triplets")
    if not args.graph_constraint:
        raise InputError("--no-graph-constraint needs --triplets")


def add_score_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options of `topic score`."""
    add = parser.add_argument
    add("--ground-truth", required=True, metavar="G", help="a data set's name or path")
    add("--predictions", required=True, type=Path, metavar="P.jsonl", help="relations best first")
    add(
        "--cutoffs",
        nargs="+",
        type=positive,
        default=[20, 50, 100],
        metavar="K",
        help="(20 50 100)",
    )
    add("--no-meteor", dest="meteor", action="store_false", help="do not start Java")
    add("--json", action="store_true", help="print the figures as JSON")


def run_score(args: argparse.Namespace) -> None:
    """Score any model's captions, sentences and ranking against annotations."""
    from sgg_d2.topic.data import load_topic_dataset
    from sgg_d2.topic.evaluation import format_results
    from sgg_d2.topic.graphs import PredictedGraphs, score_graphs
    from sgg_d2.utils.files import nan_to_none

    dataset, graphs = load_topic_dataset(args.ground_truth), PredictedGraphs([args.predictions])
    results = score_graphs(dataset, graphs, args.cutoffs, args.meteor)
    print(json.dumps(nan_to_none(results), indent=2) if args.json else format_results(results))


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `topic search`."""
    add = parser.add_argument
    add("sentence", metavar="SENTENCE")
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="images, videos, folders or lists")
    add("--weights", required=True, metavar="W", help="a path, a URL or hf://OWNER/REPO")
    add("--boxes", type=Path, metavar="FILE", help="JSONL with your boxes; INPUT is then optional")
    add("--top-k", type=positive, default=10, metavar="N", help="images to list (10)")
    add_opts(parser)


def run_search(args: argparse.Namespace) -> int:
    """Search images by a sentence, with a trained SCAN model."""
    from sgg_d2.batch.inputs import list_requests
    from sgg_d2.topic.api import ImageSearch
    from sgg_d2.visualization.content import one_line

    requests = list_requests(args.inputs, args.boxes)
    index = ImageSearch(args.weights, args.opts)
    index.check_sentence(args.sentence)
    num_failed = index.add_files(requests)
    for name, score in index.search(args.sentence, args.top_k):
        print(f"{score:.3f}\t{name if name.isprintable() else one_line(name)}")
    return int(num_failed > 0)


def add_caption_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `topic caption`."""
    add = parser.add_argument
    add("graphs", type=Path, metavar="GRAPHS", help="graphs.jsonl of `topic predict` or `predict`")
    add("--weights", required=True, metavar="W", help="a trained TopRelationsCaptioner")
    add("--output", required=True, type=Path, metavar="FILE.jsonl", help="the same, with captions")
    add_opts(parser)


def run_caption(args: argparse.Namespace) -> None:
    """Caption images from the best relations of their graphs."""
    from sgg_d2.data.formats.jsonl import read_graphs, write_graphs
    from sgg_d2.topic.api import RelationsCaptioner
    from sgg_d2.utils.progress import progress

    output = output_file(args.output, [args.graphs, args.weights])
    graphs, captioned = list(read_graphs(args.graphs)), []
    output_file(output, (graph.file_name for _, graph in graphs))
    captioner = RelationsCaptioner(args.weights, args.opts)
    for place, graph in progress(graphs, "Captioning", unit="image"):
        with located(place):
            caption = captioner(graph.file_name, graph)
        captioned.append(replace(graph, captions=[caption] if caption else []))
    write_graphs(output, captioned)
    print(f"Wrote {len(captioned):,} records to {output}")


_Splits = dict[str, list["SceneGraph"]]
_MakeCounter = Callable[[Iterable[str]], "MentionCounter"]
_FOR_VISUAL_GENOME = ("karpathy", "vg150", "count_all_splits", "hdf5")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `topic build-data`."""
    add = parser.add_argument
    add("source", metavar="PATH", help="Visual Genome's folder, or a data set of any format")
    add("--output", required=True, type=output_path, metavar="DIR", help="gets each SPLIT.jsonl")
    add("--captions", nargs="+", default=[], metavar="FILE", help="in COCO's caption format")
    add("--images", metavar="DIR", help="the images' folder, if they are not found")

    rule = parser.add_argument_group("importance")
    add = rule.add_mutually_exclusive_group().add_argument
    add("--parser", choices=("dependency", "nouns"), help="spaCy's parse (default), or noun order")
    triples_help = 'another parser\'s, for each caption: {"IMAGE ID": [[["man", "on", "horse"]]]}'
    add("--triples", metavar="FILE", help=triples_help)
    add = rule.add_mutually_exclusive_group().add_argument
    add("--wordnet", metavar="DIR", help="WordNet 3.0, if it is not found")
    add("--no-wordnet", action="store_true", help="a caption must use the class name itself")

    add = parser.add_argument_group("for Visual Genome").add_argument
    add("--karpathy", type=Path, metavar="FILE", help="dataset_coco.json: what not to train on")
    add("--vg150", type=Path, metavar="FILE", help="VG-SGG.h5, for its train and test flags")
    add("--count-all-splits", action="store_true", help="when classes and words are chosen")
    add("--hdf5", action="store_true", help="also write the authors' layout, in DIR/hdf5")


def run_data(args: argparse.Namespace) -> int:
    """Give a data set captions, relational sentences and importance, and write it as JSONL."""
    from tabulate import tabulate

    from sgg_d2.data.formats import open_dataset, visual_genome
    from sgg_d2.topic.data.building.writing import dataset_folder, write_splits

    raw = Path(args.source, "relationships.json").expanduser()  # VG150 often shares its folder.
    dataset = open_dataset(raw if raw.is_file() else args.source, images=args.images)
    if args.output.exists() and any(args.output.samefile(p.path.parent) for p in dataset.parts):
        raise InputError(f"{args.output}: is the data set's own folder; name another")
    make_counter = _importance_rule(args)
    is_genome = dataset.format is visual_genome.FORMAT
    names = ["train", "val", "test"] if is_genome else [part.split for part in dataset.parts]
    inputs = [part.path for part in dataset.parts]
    inputs += [*args.captions, args.triples, args.karpathy, args.vg150]
    with dataset_folder(args.output, names, inputs, vocabulary=is_genome, hdf5=args.hdf5) as folder:
        if is_genome:
            splits = _from_visual_genome(dataset, make_counter, args, folder)
        else:
            splits = _from_any_format(dataset, make_counter, args)
        write_splits(splits, args.output)
    rows = [[args.output / f"{split}.jsonl", *_count(graphs)] for split, graphs in splits.items()]
    print(
        tabulate(rows, ["", "images", "captions", "relations", "important"], intfmt=","), flush=True
    )
    logger.info("The data set is in %s", args.output)
    return 0


def _importance_rule(args: argparse.Namespace) -> _MakeCounter:
    """Returns what builds the `MentionCounter` that the options ask for.

    Optional libraries and files are loaded now, so that none is found missing after the long work.
    """
    from sgg_d2.topic.data.preparation import MentionCounter, same_head_word
    from sgg_d2.topic.text import parsers
    from sgg_d2.topic.text.wordnet import WordNet
    from sgg_d2.utils.imports import MissingDependencyError

    try:
        parser: parsers.CaptionParser | None = None
        if args.triples:
            parser = parsers.FileParser(args.triples)
        elif args.parser != "nouns":
            parser = parsers.DependencyParser()
        compatible = same_head_word if args.no_wordnet else WordNet(args.wordnet).compatible
    except MissingDependencyError as error:
        hint = "With --parser nouns --no-wordnet, a rougher rule needs nothing installed."
        raise MissingDependencyError(f"{error}\n{hint}") from None
    return lambda classes: MentionCounter(parser or parsers.NounOrderParser(classes), compatible)


def _from_visual_genome(
    dataset: "DatasetFiles",
    make_counter: _MakeCounter,
    args: argparse.Namespace,
    folder: OwnedFolder,
) -> _Splits:
    from tabulate import tabulate

    from sgg_d2.topic.data.building.visual_genome import build_visual_genome
    from sgg_d2.topic.data.building.writing import HDF5_FOLDER, VOCABULARY_FILE, write_vggn
    from sgg_d2.topic.data.sources import CocoCaptions
    from sgg_d2.utils.files import write_json

    if not args.captions:
        raise InputError("Visual Genome needs --captions, such as captions_train2014.json")
    built = build_visual_genome(
        dataset.parts[0].path.parent,
        CocoCaptions(args.captions),
        make_counter,
        images=dataset.images,
        vg150=args.vg150,
        karpathy=args.karpathy,
        count_all_splits=args.count_all_splits,
    )
    names = {"classes": built.classes, "attributes": built.attributes, "words": built.words.words}
    folder.make_room([VOCABULARY_FILE])
    write_json(folder.path / VOCABULARY_FILE, names)
    if args.hdf5:
        write_vggn(built, folder.path / HDF5_FOLDER)
    counts = built.counts | {kind: len(listed) for kind, listed in names.items()}
    print(tabulate([(count, what) for what, count in counts.items()], tablefmt="plain", intfmt=","))
    return {split: [image.graph for image in images] for split, images in built.splits.items()}


def _from_any_format(
    dataset: "DatasetFiles", make_counter: _MakeCounter, args: argparse.Namespace
) -> _Splits:
    from sgg_d2.data.findings import Dropped
    from sgg_d2.topic.data.sources import CocoCaptions, caption_files_beside, describe_dataset

    for option in filter(vars(args).get, _FOR_VISUAL_GENOME):
        flag = "--" + option.replace("_", "-")
        raise InputError(f"{flag} is for Visual Genome, but {args.source} is {dataset.format.name}")
    files = args.captions or caption_files_beside(part.path for part in dataset.parts)
    if not args.captions and dataset.findings.counts[Dropped.OTHER_FILE] == len(files):
        del dataset.findings.counts[Dropped.OTHER_FILE]  # Those are the captions, which are read.
    splits = describe_dataset(dataset, CocoCaptions(files), make_counter)
    if not any(graph.captions for graphs in splits.values() for graph in graphs):
        if files:
            raise InputError(f"{abridged(files)}: has no caption for any of the images' file names")
        logger.warning("No image has a caption, so no relation is important; see --captions")
    return splits


def _count(graphs: list["SceneGraph"]) -> list[int]:
    """Returns the numbers of images, captions, relations and important relations."""
    relations = [relation for graph in graphs for relation in graph.relations]
    important = sum(bool(relation.importance) for relation in relations)
    return [len(graphs), sum(len(graph.captions) for graph in graphs), len(relations), important]


_ACTIONS: dict[str, tuple[Callable[..., None], Callable[..., int | None]]] = {
    "demo": (add_demo_arguments, run_demo),
    "tables": (add_tables_arguments, run_tables),
    "predict": (add_predict_arguments, run_predict),
    "score": (add_score_arguments, run_score),
    "search": (add_search_arguments, run_search),
    "caption": (add_caption_arguments, run_caption),
    "build-data": (add_data_arguments, run_data),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a subcommand for each action, whose help is the docstring of its function."""
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, (add_options, act) in _ACTIONS.items():
        action = actions.add_parser(name, help=act.__doc__, description=act.__doc__)
        add_options(action)
        action.set_defaults(action=act)


def run(args: argparse.Namespace) -> int | None:
    """Runs the chosen action, and returns its exit status if it has one."""
    return args.action(args)
