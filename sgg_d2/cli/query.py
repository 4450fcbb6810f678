"""Find the images and relations that fit a pattern such as "* on box"."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.errors import InputError
from sgg_d2.utils import checks
from sgg_d2.utils.ownership import output_path

if TYPE_CHECKING:
    from sgg_d2.structures import SceneGraph

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 query`."""
    parser.epilog = (
        "Names may have several words, in any letter case. Where the words could be divided in "
        'several ways, all count, unless commas or quotes settle it: "*, parked on, street". Each '
        "line has an image, a relation and its score, with tabs between them, and an image's best "
        "relation comes first. The exit status is 0 even if nothing fits."
    )
    add_graphs_argument(parser)
    add = parser.add_argument
    add("pattern", metavar="PATTERN", help="a subject, a predicate and an object; * is any")
    add("--min-score", type=float, metavar="S", help="leave out relations that score less")
    add("--count", action="store_true", help="print only how many lines there would be")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--files", action="store_true", help="print only the names of the files, each once")
    add("--json", action="store_true", help="print records, with only the relations that fit")


def add_graphs_argument(parser: argparse.ArgumentParser) -> None:
    """Adds the argument that `named_files` reads."""
    graphs_help = "JSONL files, output folders of predict, or - for standard input"
    parser.add_argument("graphs", nargs="+", metavar="GRAPHS", help=graphs_help)


def named_files(args: argparse.Namespace) -> list[Path]:
    """Returns the files of graphs that the command line names, once all are known to exist."""
    from sgg_d2.data.graph_files import graphs_file

    files = [graphs_file("/dev/stdin" if x == "-" else output_path(x)) for x in args.graphs]
    seen: set[Path] = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file}: is named twice, so its graphs would count twice")
        seen.add(file.resolve())
    return files


def run(args: argparse.Namespace) -> None:
    """Runs `sgg-d2 query`."""
    lines = _lines(_matches(args), args)
    if args.count:
        print(sum(1 for _ in lines))
        return
    try:
        for line in lines:
            # A file name that is not Unicode has lone surrogates; escaped, they are valid JSON.
            print(line.encode(errors="backslashreplace").decode(), flush=True)
    except BrokenPipeError:  # A reader such as `head` has had enough. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _matches(args: argparse.Namespace) -> Iterator[tuple[str, "SceneGraph", "SceneGraph"]]:
    """Yields a graph's place, the graph, and a copy with only the relations that fit, if any do.

    In the end it logs how many there were, or why there may have been none.
    """
    from sgg_d2.data.graph_files import placed_graphs
    from sgg_d2.structures.pattern import TripletPattern
    from sgg_d2.utils.progress import progress
    from sgg_d2.visualization.picture import count_in_words

    pattern = TripletPattern(args.pattern)
    if args.min_score is not None:
        checks.as_number(args.min_score, "--min-score")
    graphs = placed_graphs(*named_files(args))
    labels: set[str] = set()
    predicates: set[str] = set()
    num_graphs = num_fitting = num_relations = 0
    prints_over_bar = sys.stdout.isatty() and not args.count
    for place, graph in progress(graphs, "Reading", unit=" graphs", disable=prints_over_bar):
        num_graphs += 1
        if found := pattern.find(graph, args.min_score):
            num_fitting += 1
            num_relations += len(found)
            yield place, graph, replace(graph, relations=list(found))
        elif not num_fitting:
            labels.update(item.label for item in graph.objects if item.label)
            predicates.update(edge.predicate for edge in graph.relations)
    logger.info(
        "Found %s in %s.",
        count_in_words(num_relations, num_relations, "relation"),
        count_in_words(num_fitting or num_graphs, num_graphs, "graph"),
    )
    if num_graphs and not num_fitting:
        for problem in dict.fromkeys(pattern.unknown_names(labels, predicates)):
            logger.warning("%s", problem)


def _lines(
    matches: Iterator[tuple[str, "SceneGraph", "SceneGraph"]], args: argparse.Namespace
) -> Iterator[str]:
    from sgg_d2.visualization.content import name_objects, one_line

    listed: set[str] = set()
    for place, whole, found in matches:
        file = whole.file_name or place
        file = file if file.isprintable() else one_line(file)
        if args.json:
            yield json.dumps(found.to_dict(), ensure_ascii=False)
        elif args.files:
            yield from {file} - listed
            listed.add(file)
        else:
            image = file if whole.frame is None else f"{file}, frame {whole.frame}"
            names = name_objects(whole)  # Numbered as in the image's picture.
            for position, item in enumerate(whole.objects):
                if item.id is not None:  # Unlike that number, it stays the same through a video.
                    names[position] = one_line(f"{item.label or 'object'} #{item.id}")
            for edge in found.relations:
                triplet = f"{names[edge.subject]} {one_line(edge.predicate)} {names[edge.object]}"
                yield f"{image}\t{triplet}" + ("" if edge.score is None else f"\t{edge.score:.3f}")
