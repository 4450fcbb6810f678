"""Give a data set captions, relational sentences and importance, and write it as JSONL."""

import argparse
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.errors import InputError, abridged

if TYPE_CHECKING:
    from sgg_d2.data.formats.dataset_files import DatasetFiles
    from sgg_d2.structures import SceneGraph
    from sgg_d2.topic.data import MentionCounter

logger = logging.getLogger(__name__)

_Splits = dict[str, list["SceneGraph"]]
_MakeCounter = Callable[[Iterable[str]], "MentionCounter"]
_FOR_VISUAL_GENOME = ("karpathy", "vg150", "count_all_splits", "hdf5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="PATH", help="Visual Genome's folder, or a data set of any format")
    add("--output", required=True, type=Path, metavar="DIR", help="gets a .jsonl file per split")
    add("--captions", nargs="+", default=[], metavar="FILE", help="in COCO's caption format")
    add("--images", metavar="DIR", help="the images' folder, if they are not found")

    rule = parser.add_argument_group("importance")
    add = rule.add_mutually_exclusive_group().add_argument
    add("--parser", choices=("dependency", "nouns"), help="spaCy's parse (default), or noun order")
    add("--triples", metavar="FILE", help="another parser's triples for each caption")
    add = rule.add_mutually_exclusive_group().add_argument
    add("--wordnet", metavar="DIR", help="WordNet 3.0, if it is not found")
    add("--no-wordnet", action="store_true", help="a caption must use the class name itself")

    add = parser.add_argument_group("for Visual Genome").add_argument
    add("--karpathy", type=Path, metavar="FILE", help="dataset_coco.json: what not to train on")
    add("--vg150", type=Path, metavar="FILE", help="VG-SGG.h5, for its train and test flags")
    add("--count-all-splits", action="store_true", help="when classes and words are chosen")
    add("--hdf5", action="store_true", help="also write the authors' layout, in DIR/hdf5")


def run(args: argparse.Namespace) -> int:
    from tabulate import tabulate

    from sgg_d2.data.formats import open_dataset, visual_genome
    from sgg_d2.topic.data.building.writing import write_splits

    raw = Path(args.source, "relationships.json").expanduser()  # VG150 often shares its folder.
    dataset = open_dataset(raw if raw.is_file() else args.source, images=args.images)
    if args.output.exists() and any(args.output.samefile(p.path.parent) for p in dataset.parts):
        raise InputError(f"{args.output}: is the data set's own folder; name another")
    make_counter = _importance_rule(args)
    args.output.mkdir(parents=True, exist_ok=True)  # Any failure comes before the long work.
    build = _from_visual_genome if dataset.format is visual_genome.FORMAT else _from_any_format
    splits = build(dataset, make_counter, args)
    write_splits(splits, args.output)
    rows = [[args.output / f"{split}.jsonl", *_count(own)] for split, own in splits.items()]
    print(tabulate(rows, ["", "images", "captions", "relations", "important"], intfmt=","))
    return 0


def _importance_rule(args: argparse.Namespace) -> _MakeCounter:
    """Loads what is optional at once, so that nothing is found missing after the long work."""
    from sgg_d2.topic.data.importance import MentionCounter, same_head_word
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
    dataset: "DatasetFiles", make_counter: _MakeCounter, args: argparse.Namespace
) -> _Splits:
    from sgg_d2.topic.data.building.visual_genome import build_visual_genome
    from sgg_d2.topic.data.building.writing import write_vggn
    from sgg_d2.topic.data.coco_captions import CocoCaptions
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
    write_json(args.output / "vocabulary.json", names)
    if args.hdf5:
        write_vggn(built, args.output / "hdf5")
    for what, count in (built.counts | {kind: len(own) for kind, own in names.items()}).items():
        print(f"{count:9,}  {what}")
    return {split: [image.graph for image in own] for split, own in built.splits.items()}


def _from_any_format(
    dataset: "DatasetFiles", make_counter: _MakeCounter, args: argparse.Namespace
) -> _Splits:
    from sgg_d2.data.findings import Dropped
    from sgg_d2.topic.data.building.other_sources import describe_dataset
    from sgg_d2.topic.data.coco_captions import CocoCaptions, caption_files_beside

    for option in filter(vars(args).get, _FOR_VISUAL_GENOME):
        flag = "--" + option.replace("_", "-")
        raise InputError(f"{flag} is for Visual Genome, but {args.source} is {dataset.format.name}")
    files = args.captions or caption_files_beside(part.path for part in dataset.parts)
    if not args.captions and dataset.findings.counts[Dropped.OTHER_FILE] == len(files):
        del dataset.findings.counts[Dropped.OTHER_FILE]  # Those are the captions, which are read.
    splits = describe_dataset(dataset, CocoCaptions(files), make_counter)
    if not any(graph.captions for own in splits.values() for graph in own):
        if files:
            raise InputError(f"{abridged(files)}: has no caption for any of the images' file names")
        logger.warning("No image has a caption, so no relation is important; see --captions")
    return splits


def _count(graphs: list["SceneGraph"]) -> list[int]:
    relations = [each for graph in graphs for each in graph.relations]
    important = sum(bool(each.importance) for each in relations)
    return [len(graphs), sum(len(graph.captions) for graph in graphs), len(relations), important]
