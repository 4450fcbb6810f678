"""Check, audit, convert or draw a data set of any supported format."""

import argparse
import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.options import positive
from sgg_d2.errors import InputError
from sgg_d2.utils.ownership import output_file

if TYPE_CHECKING:
    from sgg_d2.data.formats.dataset_files import DatasetFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the actions of `sgg-d2 data`. The docstring of each is its line in --help."""
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(name: str, action: Callable[..., None]) -> Callable[..., object]:
        command = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        add = command.add_argument
        add("source", metavar="PATH", help="a file or folder; PATH:SPLIT for one of its splits")
        add("--images", metavar="DIR", help="the images' folder, if they are not found")
        add("--names", metavar="DIR", help="the name files' folder, if they are not beside PATH")
        add("--classes", metavar="NAMES", help="what class numbers stand for: a file, or a list")
        add("--coco-annotations", type=Path, metavar="FILE", help="names for COCO results' ids")
        _add_corrections(command)
        return add

    add = add_action("check", _check)
    add("--json", action="store_true", help="print the report as JSON")
    add = add_action("audit", _audit)
    add("--weights", metavar="W", help="a checkpoint whose model judges the labels too")
    add("--json", action="store_true", help="print all suspects, runs and contradictions as JSON")
    add("--report", type=Path, metavar="DIR", help="for index.html with pictures, and suspects.csv")
    add(
        "--corrected",
        type=Path,
        metavar="DIR",
        help="for a copy with the runs exchanged back: SPLIT.jsonl for each split, and changes.txt",
    )
    add(
        "--reviewed",
        type=Path,
        metavar="FILE",
        help="make the changes of this suspects.csv in that copy, in place of an audit. Delete the "
        "rows that are right. A row's fix is rename (to its new_predicate), reverse or remove",
    )
    add = add_action("convert", _convert)
    add("--output", required=True, type=Path, metavar="FILE", help=".jsonl; .json for Label Studio")
    add("--to", choices=["jsonl", "label-studio"], default="jsonl", help="the format (jsonl)")
    add("--image-root", type=Path, metavar="DIR", help="the folder that Label Studio serves")
    add("--image-url", metavar="URL", help="the address of that folder, if a web server has it")
    add = add_action("show", _show)
    add("--output", default="pictures", type=Path, metavar="DIR", help="for pictures (pictures)")
    add("--count", type=positive, default=10, metavar="N", help="images to draw (10)")
    add("--only", nargs="+", default=[], metavar="NAME", help="ids or file names of images to draw")
    add("--max-relations", type=positive, default=20, metavar="N", help="in each picture (20)")


def _add_corrections(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("corrections, for a mistake in every record").add_argument
    formats = ["xyxy", "xywh", "cxcywh", "yxyx"]
    add("--box-format", type=str.lower, choices=formats, help="what a box's four numbers are")
    add("--box-scale", metavar="S", help="a factor; fractions or percent; or stated, for that size")
    add("--clip-boxes", action="store_true", help="cut boxes to their image")
    add("--orientation", choices=["upright", "stored"], help="the image that boxes were drawn on")
    add("--merge-records", action="store_true", help="join the records of one image")
    add("--skip-bad-images", action="store_true", help="leave out absent and damaged images")


def run(args: argparse.Namespace) -> int:
    """Opens the data set, runs the chosen action on it, and returns the exit status."""
    from sgg_d2.data.corrections import Corrections
    from sgg_d2.data.formats import open_dataset
    from sgg_d2.data.name_lists import read_names

    dataset = open_dataset(
        args.source,
        images=args.images,
        names=args.names,
        class_names=None if args.classes is None else read_names(args.classes, "classes"),
        box_format=args.box_format,
        coco_annotations=args.coco_annotations,
    )
    dataset.corrections = Corrections(
        **{field.name: getattr(args, field.name) for field in fields(Corrections)}
    )
    args.action(dataset, args)
    return 0


def _check(dataset: "DatasetFiles", args: argparse.Namespace) -> None:
    """Count a data set, and report what is dropped or suspicious."""
    from sgg_d2.data.inspection import as_dict, as_text, inspect_dataset

    inspection = inspect_dataset(dataset)
    _print(json.dumps(as_dict(inspection), indent=2) if args.json else as_text(inspection))


def _audit(dataset: "DatasetFiles", args: argparse.Namespace) -> None:
    """Rank the relations that look wrong, and find runs of images with exchanged predicates."""
    from sgg_d2.audit import audit_labels, read_labels, report
    from sgg_d2.audit.corrections import CorrectedCopy, read_reviewed

    if args.reviewed and not args.corrected:
        raise InputError("--reviewed needs --corrected DIR, for the copy that gets its changes")
    if args.reviewed and (args.weights or args.report):
        raise InputError("--reviewed makes no new audit, so leave --weights and --report out")
    inputs = [part.path for part in dataset.parts]
    inputs += [args.classes, args.coco_annotations, args.weights, args.reviewed]
    copy = args.corrected and CorrectedCopy(dataset, args.corrected, inputs)
    pages = args.report and report.ReportFolder(args.report, inputs)
    model = None
    if args.weights:
        from sgg_d2.audit.model import ModelJudge

        model = ModelJudge(args.weights)

    labels, result, paragraphs = read_labels(dataset), {}, []
    if args.reviewed:
        fixes = read_reviewed(args.reviewed, labels)
    else:
        audit = audit_labels(labels, model)
        fixes = {x.row: x.fix for x in audit.suspects if x.kind == "run"}
        result, paragraphs = report.as_dict(audit) if args.json else {}, [report.as_text(audit)]
        if pages:
            paragraphs.append(pages.write(audit, args.source))
        elif audit.suspects:
            paragraphs.append("--report DIR shows them with pictures, and --json lists them all.")
    if copy:
        copy.write(labels, fixes)
        result["changes"] = report.count_changes(labels, fixes)
        paragraphs.append(report.changes_as_text(result["changes"], args.corrected))
    _print(json.dumps(result, indent=2) if args.json else "\n\n".join(paragraphs))


def _print(report: str) -> None:
    print(report.encode(errors="backslashreplace").decode())  # JSON can hold lone surrogates.


def _convert(dataset: "DatasetFiles", args: argparse.Namespace) -> None:
    """Write a data set as JSONL, or as Label Studio's pre-annotations."""
    from sgg_d2.export.datasets import convert_dataset, convert_to_label_studio

    if args.output.is_file():
        output_file(args.output, [args.classes, args.coco_annotations])
    if args.to == "label-studio":
        count = convert_to_label_studio(dataset, args.output, args.image_root, args.image_url)
        print(f"Wrote {count:,} tasks to {args.output}")
    elif args.image_root or args.image_url:
        raise InputError("--image-root and --image-url need --to label-studio")
    else:
        print(f"Wrote {convert_dataset(dataset, args.output):,} records to {args.output}")


def _show(dataset: "DatasetFiles", args: argparse.Namespace) -> None:
    """Draw annotations on their images."""
    from sgg_d2.export.datasets import draw_dataset

    options = {"count": args.count, "only": args.only, "max_relations": args.max_relations}
    for path in draw_dataset(dataset, args.output, **options):
        print(path)
