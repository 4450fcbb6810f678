"""Defines the options with which `predict` follows a video or a camera."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.options import has_several_processes, positive
from sgg_d2.errors import InputError
from sgg_d2.utils.ownership import output_path

if TYPE_CHECKING:
    from sgg_d2.batch.inputs import Request
    from sgg_d2.batch.run import RunSettings

logger = logging.getLogger(__name__)


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options for videos and cameras."""
    add = parser.add_argument_group(
        "videos and cameras",
        "Objects get an id, which is the id or track_id of --boxes or else matched by overlap and "
        'label. The "events" of a record are the relations that begin and end at its frame.',
    ).add_argument
    smoothing_help = (
        "hold a score until N analysed frames in a row have left it; frames 30 or more back do not "
        "count, and 0 gives the scores of single images (8)"
    )
    add("--smoothing", type=int, metavar="N", help=smoothing_help)
    tracking_help = "treat each frame as an image: no ids, smoothing or events"
    add("--no-tracking", action="store_true", help=tracking_help)
    video_help = "write DIR/videos/NAME.mp4, in which each frame has the latest graph"
    add("--save-video", action="store_true", help=video_help)
    add("--save-events", action="store_true", help="write all events to DIR/events.csv")
    camera_help = (
        "in place of INPUT, read this camera's newest frame again and again, until Ctrl-C; a "
        "device file will do too, and so will a video, which is then played at its own speed"
    )
    add("--camera", type=_camera, metavar="NUMBER", help=camera_help)
    add("--camera-frames", type=positive, metavar="N", help="stop after so many graphs")


def check_video_options(args: argparse.Namespace) -> None:
    """Refuses combinations with these options that cannot be followed."""
    from sgg_d2.api.smoothing import checked_smoothing

    if args.smoothing is not None:
        checked_smoothing(args.smoothing)
    if args.no_tracking and (args.smoothing is not None or args.save_events):
        option = "--save-events" if args.save_events else "--smoothing"
        raise InputError(
            f"{option} needs the ids that --no-tracking leaves out; use one of the two"
        )
    if args.camera is not None:
        _check_camera_options(args)
    elif args.camera_frames is not None:
        raise InputError("--camera-frames needs --camera")


def _check_camera_options(args: argparse.Namespace) -> None:
    is_used = {
        "INPUT": args.inputs,
        "--boxes": args.boxes,
        "--given-pairs": args.given_pairs,
        "--resume": args.resume,
        "--batch-size": args.batch_size,
        "--shard": args.shard,
        "--ray": args.ray,
        "several processes": has_several_processes(args),
        "--export custom-prediction": "custom-prediction" in args.export,
        "--pictures; --save-video shows its graphs": args.drawn not in (None, "none"),
    }
    for option in filter(is_used.get, is_used):
        raise InputError(f"--camera cannot be used with {option}")


def with_video_options(settings: "RunSettings", args: argparse.Namespace) -> "RunSettings":
    """Returns the settings of a run with these options, if the command has them."""
    from sgg_d2.api.smoothing import SMOOTHING

    if "no_tracking" not in args:
        return settings
    smoothing = SMOOTHING if args.smoothing is None else args.smoothing
    return replace(
        settings,
        smoothing=None if args.no_tracking else smoothing,
        save_video=args.save_video,
        save_events=args.save_events,
    )


def check_videos(requests: Sequence["Request"], args: argparse.Namespace) -> None:
    """Refuses or reports those of these options that can do little or nothing for the input."""
    from sgg_d2.api.smoothing import MEMORY_FRAMES

    names = "smoothing", "save_video", "save_events"
    if not (used := [name for name in names if getattr(args, name, None)]):
        return
    videos = {request.path for request in requests if request.is_video}
    if not videos and args.shard is None:
        raise InputError(f"--{used[0].replace('_', '-')} needs a video or --camera")
    if args.save_video and (lost := sorted(path for path in videos if not path.exists())):
        raise InputError(f"{lost[0]}: no such file, and --save-video needs its frames")
    if videos and args.boxes is None and args.every_nth_frame >= MEMORY_FRAMES:
        logger.warning(
            "Only one frame in %d is analysed, so no score is smoothed and boxes move in leaps; "
            "--every-nth-frame 1 analyses all.",
            args.every_nth_frame,
        )


def _camera(text: str) -> int | Path:
    return int(text) if text.isdecimal() and len(text) < 6 else output_path(text)
