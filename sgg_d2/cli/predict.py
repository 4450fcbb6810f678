"""Write scene graphs and their pictures for images and videos."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgg_d2.cli import scaling, video
from sgg_d2.cli.options import (
    add_opts,
    add_process_arguments,
    add_relation_nms_argument,
    add_scoring_arguments,
    add_speed_arguments,
    positive,
    run_in_processes,
)
from sgg_d2.errors import InputError
from sgg_d2.utils.ownership import output_path

if TYPE_CHECKING:
    from sgg_d2.api.given import LabelMap
    from sgg_d2.batch.run import FolderRun, Predictor, RunSettings

Loader = Callable[[argparse.Namespace, "LabelMap | None"], "Predictor"]
RunMaker = Callable[..., "FolderRun"]
# The options of `predict` and `topic predict` that may name a file which is read.
_FILE_OPTIONS = (
    *("boxes", "coco_annotations", "label_map", "weights", "triplets", "detector"),
    *("classes", "predicates", "predicate_map", "captions", "image_text_model"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 predict`."""
    add_folder_arguments(parser, has_built_in_model=True)
    add_relation_nms_argument(parser)
    batch_help = "the most images that the model gets at once (8 on a GPU, 1 on a CPU)"
    parser.add_argument("--batch-size", type=positive, metavar="N", help=batch_help)
    add = parser.add_argument_group("pairs").add_argument
    pairs_help = "score only the pairs that the relations of --boxes name, and list them all"
    add("--given-pairs", action="store_true", help=pairs_help)
    per_pair_help = "list a pair with its best K predicates; 1 is the graph constraint (1)"
    add("--predicates-per-pair", type=positive, metavar="K", help=per_pair_help)
    add_name_arguments(parser)
    video.add_video_arguments(parser)
    scaling.add_ray_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Runs `sgg-d2 predict`, and returns its exit status."""
    from sgg_d2.batch.run import FolderRun

    check_name_options(args)
    _check_predicates_per_pair(args)
    video.check_video_options(args)
    if args.given_pairs and isinstance(args.top_k, _Default):
        args.top_k = None
    return run_folder(args, partial(load_predictor, args.weights), FolderRun)


def _check_predicates_per_pair(args: argparse.Namespace) -> None:
    """Refuses options that disagree on whether a pair is listed with one predicate."""
    count = args.predicates_per_pair
    if count == 1 and not args.graph_constraint:
        raise InputError(
            "--predicates-per-pair 1 is the graph constraint, which --no-graph-constraint lifts; "
            "use one of the two"
        )
    several = None if count in (None, 1) else f"--predicates-per-pair {count}"
    if several and args.short:
        raise InputError(
            f"--short lists one predicate a pair, unlike {several}; use one of the two"
        )
    lifted = None if args.graph_constraint else "--no-graph-constraint"
    if args.relation_nms and (other := "--short" if args.short else several or lifted):
        raise InputError(
            f"--relation-nms does nothing for a graph with {other}; use one of the two"
        )


def add_folder_arguments(parser: argparse.ArgumentParser, has_built_in_model: bool = False) -> None:
    """Adds the arguments that `sgg-d2 predict` and `sgg-d2 topic predict` share.

    Args:
        has_built_in_model: whether --weights may be left out. It also adds --short.
    """
    add = parser.add_argument
    inputs_help = (
        "images, videos, folders of them, or lists with a path on each line: FILE.txt, @FILE, or - "
        "for standard input; a relative path starts at its list, or else in the working folder"
    )
    add("inputs", nargs="*", type=Path, metavar="INPUT", help=inputs_help)
    weights_help = "a path, a URL or hf://OWNER/REPO" + " (the built-in model)" * has_built_in_model
    add("--weights", required=not has_built_in_model, metavar="W", help=weights_help)
    add("--output", required=True, type=output_path, metavar="DIR")
    add_scoring_arguments(parser)
    step_help = "of videos without --boxes (30)"
    add("--every-nth-frame", type=positive, default=_Default(30), metavar="N", help=step_help)
    add("--resume", action="store_true", help="skip what DIR/graphs.jsonl already has")
    add_opts(parser)

    add = parser.add_argument_group("your own boxes").add_argument
    add("--boxes", type=Path, metavar="FILE", help="in any format; INPUT is then optional")
    add("--coco-annotations", type=Path, metavar="FILE", help="file and class names for COCO ids")
    add("--min-box-score", type=float, metavar="S", help="leave out boxes that score less")
    add("--label-map", type=Path, metavar="FILE", help='JSON such as {"tv": "screen", "cup": null}')

    add = parser.add_argument_group("a short graph").add_argument
    top_k_help = f"relations to keep, or 'all' (20{'; --short if built in' * has_built_in_model})"
    add("--top-k", type=_count, default=_Default(20), metavar="N", help=top_k_help)
    if has_built_in_model:
        add("--short", action="store_true", help="a few telling relations, without repeats")
        # It stood for --short before there was --shard.
        add("--sh", dest="short", action="store_true", help=argparse.SUPPRESS)
    add("--min-score", type=float, metavar="S", help="leave out triplets that score less")
    add("--merge-iou", type=float, metavar="T", help="merge equal triplets whose boxes overlap so")
    add(
        "--no-graph-constraint",
        dest="graph_constraint",
        action="store_false",
        help="let a pair be listed with several predicates",
    )

    output = parser.add_argument_group("output beside graphs.jsonl")
    add = output.add_mutually_exclusive_group().add_argument
    drawn_help = "which images to draw (all; with --shard or --ray, those of the gallery)"
    add("--pictures", dest="drawn", choices=["all", "gallery", "none"], help=drawn_help)
    add("--no-pictures", dest="pictures", action="store_false", help="and no gallery")
    add = output.add_argument
    add("--gallery-size", type=positive, default=200, metavar="N", help="images in it (200)")
    add(
        "--export",
        action="append",
        default=[],
        metavar="NAME",
        help="tables, graphml, text, dot, sentences, csv, custom-prediction or an extension's; "
        "may be repeated",
    )
    add_speed_arguments(parser)
    add_process_arguments(parser)
    scaling.add_shard_argument(parser)


def add_name_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that choose a scene graph model's detector, classes and predicates."""
    add = parser.add_argument_group(
        "detector and names",
        "NAMES is a list with commas, or a file with a JSON list or a name on each line.",
    ).add_argument
    add("--detector", metavar="NAME", help="a transformers model or folder, or a detectron2 config")
    add("--classes", metavar="NAMES", help="to look for; with --boxes, what class numbers mean")
    add("--predicates", metavar="NAMES", help="to use; `sgg-d2 names` lists what is supported")
    add("--predicate-map", type=Path, metavar="FILE", help='JSON such as {"astride": "riding"}')
    add("--box-scores", choices=["rank", "ignore"], help="whether they count (the checkpoint's)")
    add("--drop-unknown-labels", action="store_true", help="leave out boxes that the model lacks")


def check_name_options(args: argparse.Namespace) -> None:
    """Refuses combinations of the options of `add_name_arguments` that cannot be followed."""
    if args.detector is not None and args.boxes is not None:
        raise InputError("--detector finds boxes and --boxes gives them; use one of the two")
    if args.predicate_map is not None and args.predicates is None:
        raise InputError("--predicate-map needs --predicates")


def run_folder(args: argparse.Namespace, load: Loader, run_class: RunMaker) -> int:
    """Predicts on the inputs that `args` names, in as many processes as it asks for.

    Args:
        args: as parsed after `add_folder_arguments`.
        load: makes the predictor from `args` and the label map. Each process calls it.
        run_class: `FolderRun` or what takes the same arguments and makes one, such as a subclass.

    Returns:
        The exit status, which is 1 if any file could not be read.
    """
    import torch

    from sgg_d2.batch.output_folder import result_files, results_folder

    if len(args.opts) % 2:
        raise InputError(f"--opts takes KEY VALUE pairs, and inputs go before it: {args.opts[-1]}")
    _check_boxes_options(args)
    scaling.check_scaling_options(args)
    args.pictures = scaling.pictures_wanted(args) != "none"
    files = result_files(args.pictures, args.export, getattr(args, "save_events", False))
    results_folder(args.output, _named_files(args)).check(files)  # Before a model is loaded.
    opts = dict(zip(args.opts[::2], args.opts[1::2], strict=True))
    device = opts.get("MODEL.DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
    if getattr(args, "camera", None) is not None:
        return _watch_camera(args, load)
    return run_in_processes(args, partial(_predict, args, load, run_class), device)


def load_predictor(
    weights: str | None, args: argparse.Namespace, label_map: "LabelMap | None"
) -> "Predictor":
    """Loads a scene graph model as the options say. Without `weights` it is the built-in one."""
    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.api.given import read_label_map
    from sgg_d2.checkpoint import BUILT_IN_WEIGHTS

    return SceneGraphPredictor.from_checkpoint(
        BUILT_IN_WEIGHTS if weights is None else weights,
        args.opts,
        scoring=args.scoring,
        strength=args.strength,
        precision=args.precision,
        fast=args.fast,
        relation_nms=getattr(args, "relation_nms", None),
        label_map=label_map,
        detector=args.detector,
        classes=args.classes,
        predicates=args.predicates,
        predicate_map=read_label_map(args.predicate_map) if args.predicate_map else None,
        box_scores=args.box_scores,
        drop_unknown_labels=args.drop_unknown_labels,
    )


def _predict(args: argparse.Namespace, load: Loader, run_class: RunMaker) -> int:
    """Does the work of one process. Only the first one prints the summary."""
    from detectron2.utils import comm

    from sgg_d2.api.given import read_label_map
    from sgg_d2.api.names import read_names
    from sgg_d2.batch.inputs import open_requests

    settings = _settings(args)
    classes = getattr(args, "classes", None)
    requests = open_requests(
        args.inputs,
        args.boxes,
        coco_annotations=args.coco_annotations,
        min_box_score=args.min_box_score,
        output=args.output,
        class_names=None if classes is None else read_names(classes, "classes"),
        given_pairs=getattr(args, "given_pairs", False),
        shard=args.shard,
    )
    video.check_videos(requests, args)
    label_map = read_label_map(args.label_map) if args.label_map else None
    predictor = load(scaling.options_of_this_process(args), label_map)
    job = run_class(predictor, requests, args.output, _for_model(settings, predictor, args))
    job.other_inputs += _named_files(args)
    job.workers = scaling.workers_for(args, load, label_map, run_class)
    job.run(args.resume)
    if not comm.is_main_process():
        return 0
    summary = f"Wrote {job.num_graphs} graph{'s' * (job.num_graphs != 1)} to {job.graphs_file}"
    if job.relation_nms:
        summary += f", ranked with relation NMS {job.relation_nms}"
    if job.num_failed:
        summary += f"; {job.num_failed} of {len(requests)} files could not be read"
    print(summary)
    return int(job.num_failed > 0)


def _watch_camera(args: argparse.Namespace, load: Loader) -> int:
    """Does the work of --camera, for which Ctrl-C is the usual end."""
    from sgg_d2.api.given import read_label_map
    from sgg_d2.batch.camera_run import CameraRun

    settings = _settings(args)
    if isinstance(args.every_nth_frame, _Default):
        settings = replace(settings, frame_step=1)
    label_map = read_label_map(args.label_map) if args.label_map else None
    predictor: Any = load(args, label_map)
    job = CameraRun(predictor, args.camera, args.output, _for_model(settings, predictor, args))
    job.run(args.camera_frames, [*_named_files(args), str(args.camera)])
    print(f"Wrote {job.num_graphs} graph{'s' * (job.num_graphs != 1)} to {job.graphs_file}")
    return 0


def _settings(args: argparse.Namespace) -> "RunSettings":
    """Reads the options of the run, as far as that can be done before a model is loaded."""
    from sgg_d2.api.selection import Selection
    from sgg_d2.batch.run import RunSettings

    settings = RunSettings(
        Selection(args.top_k, args.graph_constraint, args.min_score, args.merge_iou),
        int(args.every_nth_frame),
        args.pictures,
        args.gallery_size,
        args.export,
        batch_size=getattr(args, "batch_size", None),
        only_gallery=scaling.pictures_wanted(args) == "gallery",
        shard=args.shard,
    )
    return video.with_video_options(settings, args)


def _for_model(
    settings: "RunSettings", predictor: "Predictor", args: argparse.Namespace
) -> "RunSettings":
    """Completes the settings with the model's defaults, and refuses options that it cannot use."""
    from sgg_d2.api import SceneGraphPredictor

    if isinstance(predictor, SceneGraphPredictor):
        if args.boxes is None and predictor.load_detector() is None:
            for option in ("label_map", "classes", "box_scores", "drop_unknown_labels"):
                if getattr(args, option):
                    raise InputError(f"--{option.replace('_', '-')} needs --boxes or --detector")
        top_k: Any = "default" if isinstance(args.top_k, _Default) else args.top_k
        options = args.graph_constraint, args.min_score, args.merge_iou, args.short or None
        per_pair = getattr(args, "predicates_per_pair", None)
        added: dict[str, Any] = {"predicates_per_pair": per_pair} if per_pair else {}
        settings = replace(settings, selection=predictor.selection(top_k, *options, **added))
    return settings


def _check_boxes_options(args: argparse.Namespace) -> None:
    if args.boxes is None:
        may_detect = hasattr(args, "detector")  # Then the map serves the detector's labels.
        for option in ("coco_annotations", "min_box_score", *["label_map"] * (not may_detect)):
            if getattr(args, option) is not None:
                raise InputError(f"--{option.replace('_', '-')} needs --boxes")


def _named_files(args: argparse.Namespace) -> list[Any]:
    """Lists what the command line names that may be a file to read."""
    named = [*args.inputs, *map(vars(args).get, _FILE_OPTIONS), *args.opts[1::2]]
    return list(filter(None, named))


class _Default(int):
    """Marks an option's default, so that it can be told from the same number given by the user."""


def _count(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor 'all'")
    return None if text == "all" else int(text)
