"""Write existing graphs as tables, GraphML, text for a prompt, or another form."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sgg_d2.cli.query import add_graphs_argument, named_files
from sgg_d2.errors import InputError, abridged, unknown_name
from sgg_d2.utils.ownership import output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 export`."""
    parser.epilog = (
        "tables: images.csv, objects.csv and relations.csv, which image_index joins; a relation's "
        "subject_index and object_index are an object's object_index. graphml: graphs.graphml, "
        "with all images in one graph. text: prompts.txt. These three keep your own keys; one "
        "whose name is taken gets the prefix image_, object_ or relation_. csv: triplets.csv. dot: "
        "graphs.dot. sentences: sentences.txt."
    )
    add_graphs_argument(parser)
    add = parser.add_argument
    to_help = "tables, graphml, text, csv, dot, sentences or an extension's"
    add("--to", required=True, nargs="+", action="extend", metavar="NAME", help=to_help)
    add("--output", required=True, type=output_path, metavar="DIR")


def run(args: argparse.Namespace) -> None:
    """Runs `sgg-d2 export`."""
    from sgg_d2.batch.output_folder import CUSTOM_PREDICTION, export_files, results_folder
    from sgg_d2.data.formats.jsonl import write_graphs
    from sgg_d2.data.graph_files import placed_graphs
    from sgg_d2.export import EXPORTS
    from sgg_d2.utils.progress import progress

    names = list(dict.fromkeys(args.to))
    for name in names:
        if name == CUSTOM_PREDICTION:
            raise InputError(f"{name} needs all of a model's scores; use predict --export {name}")
        if name not in EXPORTS:
            raise unknown_name("export", name, EXPORTS)
    sources, files = named_files(args), export_files(names)
    with results_folder(args.output, sources).held(files), ExitStack() as stack:
        if len(names) > 1 and not all(source.is_file() for source in sources):
            copy = Path(stack.enter_context(TemporaryDirectory()), "graphs.jsonl")
            write_graphs(copy, (graph for _, graph in placed_graphs(*sources)))
            sources = [copy]  # A pipe can be read only once.
        for name in names:
            graphs = (graph for _, graph in placed_graphs(*sources))
            EXPORTS[name](progress(graphs, f"Exporting {name}", unit=" graphs"), args.output)
    print(f"Wrote {abridged(files, 12) or 'the export'} to {args.output}")
