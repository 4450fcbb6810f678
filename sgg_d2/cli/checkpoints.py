"""The commands that list, fit, convert, strip or export one checkpoint.

The docstring of each `run_` function is that command's line in --help.
"""

import argparse
from pathlib import Path

from sgg_d2.cli.options import add_opts, add_relation_nms_argument, add_scoring_arguments
from sgg_d2.structures import Task
from sgg_d2.utils.ownership import output_file, output_path


def add_names_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 names`."""
    add = parser.add_argument
    add("labels", nargs="*", metavar="LABEL", help="show what each of these is taken for")
    add("--weights", metavar="W", help="a path, a URL or hf://OWNER/REPO (the built-in model)")


def run_names(args: argparse.Namespace) -> None:
    """List a model's classes and predicates, or show how the built-in model reads yours."""
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
    from sgg_d2.modeling.predictors import OpenPrior

    weights = BUILT_IN_WEIGHTS if args.weights is None else args.weights
    predictor = SceneGraphPredictor.from_checkpoint(
        weights, ["MODEL.DEVICE", "cpu"], scoring="biased"
    )
    network, names = predictor.model.roi_heads.relation.predictor, predictor.vocabulary
    knowledge = network.knowledge if isinstance(network, OpenPrior) else None
    for label in args.labels:
        anchors = knowledge.anchors_of(label) if knowledge else {}
        mix = ", ".join(f"{name} {share:.0%}" for name, share in anchors.items())
        is_unknown = bool(predictor.given.labels.unknown([label]))
        print(f"{label}: {'unknown' if is_unknown else mix or 'one of its classes'}")
    if args.labels:
        return
    print(f"Classes\n  {', '.join(names.classes)}\n\nPredicates\n  {', '.join(names.predicates)}")
    if knowledge:
        print("\nAll that --predicates supports, in any form of the verb. A line means one thing.")
        for concept in knowledge.lexicon.concepts:
            for wordings in filter(None, (concept.says, concept.reversed)):
                print(f"  {', '.join(wordings)}")


def add_fit_scorings_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 fit-scorings`."""
    add = parser.add_argument
    add("--weights", required=True, metavar="W", help="a checkpoint, trained here or imported")
    add("--output", required=True, type=output_path, metavar="FILE.pth", help="may be W itself")
    add("--val", metavar="DATA", help="validation data, for held-out and auto")
    add("--train", metavar="DATA", help="training annotations, if W lacks their counts")
    add("--train-est", action="store_true", help="also run the model on --train, for Train-Est")
    add("--objective", metavar="METRIC", help="what auto maximises, such as mR@100 (F@50)")
    add("--default-scoring", metavar="NAME", help="make this the checkpoint's own, such as auto")
    add_opts(parser)


def run_fit_scorings(args: argparse.Namespace) -> None:
    """Fit a checkpoint's scorings on validation data, and choose the best as "auto"."""
    from sgg_d2.calibration.refitting import fit_scorings

    choice = fit_scorings(
        args.weights,
        args.output,
        args.val,
        args.train,
        train_est=args.train_est,
        objective=args.objective,
        default_scoring=args.default_scoring,
        opts=args.opts,
    )
    if choice:
        print(choice)
    print(f"Wrote {args.output}")


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 import-checkpoint`."""
    add = parser.add_argument
    add(
        "source",
        metavar="SRC",
        help="MOTIFS, VCTree, causal, Transformer, IMP, VTransE, PE-Net, or a detector alone",
    )
    tasks = [task.value for task in Task]
    add("--task", type=str.lower, choices=tasks, help="what its relation head was trained for")
    add("--output", required=True, type=output_path, metavar="DST.pth")
    add(
        "--names",
        type=Path,
        metavar="FILE.json",
        help='{"classes": [...], "predicates": [...]}, a VG150 dictionary or a '
        "custom_data_info.json (VG150's names)",
    )
    add_opts(parser)


def run_import(args: argparse.Namespace) -> None:
    """Convert a checkpoint of Scene-Graph-Benchmark.pytorch or of its DLFE and PE-Net forks."""
    from sgg_d2.checkpoint.importer import import_checkpoint
    from sgg_d2.config import predicts_relations
    from sgg_d2.data.formats.names import read_names
    from sgg_d2.data.formats.vg150 import VG150

    output_file(args.output, [args.source, args.names])
    vocabulary = read_names(args.names) if args.names else VG150
    cfg = import_checkpoint(args.source, args.output, args.task, vocabulary, args.opts)
    head, found = cfg.MODEL.RELATION_HEAD, "a detector"
    if predicts_relations(cfg):
        context = f" on {head.CAUSAL_CONTEXT}" if head.PREDICTOR == "Causal" else ""
        fusion = " with gate fusion" * (head.CAUSAL_FUSION == "gate")
        ranking = f"{head.SCORING} scoring" + " and relation NMS" * cfg.TEST.RELATION_NMS
        found = f"{head.PREDICTOR}{context}{fusion} for {head.TASK}, with {ranking},"
    print(f"Wrote {found} to {args.output}")


def add_strip_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 strip-checkpoint`."""
    add = parser.add_argument
    add("source", metavar="SRC", help="a checkpoint of this package")
    add("--output", type=output_path, default=Path(), metavar="DIR", help="(the current folder)")
    add("--name", help="how the new file's name starts (as the source's)")


def run_strip(args: argparse.Namespace) -> None:
    """Make a shareable checkpoint: no optimiser, no local paths, and its hash in its name."""
    from sgg_d2.checkpoint.format import strip_checkpoint

    print(strip_checkpoint(args.source, args.output, args.name or Path(args.source).stem))


def add_export_onnx_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 export-onnx`."""
    add = parser.add_argument
    add("--weights", metavar="W", help="a path, a URL or hf://OWNER/REPO (the built-in model)")
    add("--output", required=True, type=output_path, metavar="FILE.onnx")
    add(
        "--whole",
        action=argparse.BooleanOptionalAction,
        help="take a photograph, resize it and, if the model can, find its objects; otherwise take "
        "a resized image and boxes (on for the built-in model, and with --detector)",
    )
    add("--check-images", nargs="+", default=[], type=Path, metavar="IMAGE", help="check on these")
    add_scoring_arguments(parser)
    add_relation_nms_argument(parser)
    add_opts(parser)

    add = parser.add_argument_group("detector and names, as for `predict`").add_argument
    add("--detector", metavar="NAME", help="an OWL-ViT model or folder")
    add("--classes", metavar="NAMES", help="to look for, or that given labels stand for")
    add("--predicates", metavar="NAMES", help="to use; `sgg-d2 names` lists what is supported")
    add("--predicate-map", type=Path, metavar="FILE", help='JSON such as {"astride": "riding"}')
    add("--label-map", type=Path, metavar="FILE", help='JSON such as {"tv": "screen"}')


def run_export_onnx(args: argparse.Namespace) -> None:
    """Write a model as ONNX, whole or for given boxes, and check it with onnxruntime."""
    from sgg_d2.api.given import read_label_map
    from sgg_d2.deploy import export_onnx

    output_file(args.output, [args.predicate_map, args.label_map])
    difference = export_onnx(
        args.weights,
        args.output,
        scoring=args.scoring,
        strength=args.strength,
        opts=args.opts,
        whole=args.whole,
        relation_nms=args.relation_nms,
        detector=args.detector,
        classes=args.classes,
        predicates=args.predicates,
        predicate_map=args.predicate_map and read_label_map(args.predicate_map),
        label_map=args.label_map and read_label_map(args.label_map),
        check_images=args.check_images,
    )
    print(f"Wrote {args.output}. Its scores are within {difference:.4%} of PyTorch's.")
