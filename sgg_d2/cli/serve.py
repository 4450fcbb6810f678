"""Answer HTTP requests with scene graphs, and offer a page to drop photographs on."""

import argparse
import ipaddress
import logging
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from sgg_d2.cli.options import (
    add_opts,
    add_relation_nms_argument,
    add_scoring_arguments,
    add_speed_arguments,
)
from sgg_d2.cli.predict import add_name_arguments, check_name_options, load_predictor
from sgg_d2.errors import InputError
from sgg_d2.serve.limits import Limits

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `sgg-d2 serve`."""
    parser.epilog = (
        "POST /predict takes an image's bytes, or a JSON record with its 'objects' and, if the "
        "model reads pixels, its 'image' in base64. It answers with the record. The query may set "
        "top_k (or 'all'), min_score, merge_iou, short, graph_constraint, predicates_per_pair, "
        "relation_nms, scoring, strength, box_scores, exif and given_pairs, as in "
        "/predict?top_k=5. A refusal is JSON whose 'detail' says why. GET /health says that the "
        "server is up, and GET / is the page."
    )
    add = parser.add_argument
    add("--weights", metavar="W", help="a path, a URL or hf://OWNER/REPO (the built-in model)")
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (%(default)s)")
    add("--port", type=int, default=8000, metavar="P", help="0 is any free one (%(default)s)")
    add("--label-map", type=Path, metavar="FILE", help='JSON such as {"tv": "screen", "cup": null}')
    add_scoring_arguments(parser)
    add_relation_nms_argument(parser)
    add_opts(parser)
    add_name_arguments(parser)
    add_speed_arguments(parser)

    add = parser.add_argument_group("limits").add_argument
    add("--max-megabytes", type=float, metavar="N", help="of a body, or 413 (%(default)s)")
    add("--max-megapixels", type=float, metavar="N", help="of an image, or 413 (%(default)s)")
    add("--max-waiting", type=int, metavar="N", help="requests, or 503 (%(default)s)")
    add("--upload-seconds", type=float, metavar="S", help="for a body, or 408 (%(default)s)")
    parser.set_defaults(boxes=None, **vars(Limits()))


def run(args: argparse.Namespace) -> None:
    """Runs `sgg-d2 serve` until it is interrupted."""
    check_name_options(args)
    limits = Limits(**{field.name: getattr(args, field.name) for field in fields(Limits)})

    from sgg_d2.api import SceneGraphPredictor
    from sgg_d2.api.given import read_label_map
    from sgg_d2.serve.app import create_app, listen, server_for

    listen(args.host, args.port).close()  # A busy port is reported before a model is loaded.
    label_map = read_label_map(args.label_map) if args.label_map else None
    predictor = load_predictor(args.weights, args, label_map)
    assert isinstance(predictor, SceneGraphPredictor)
    if predictor.load_detector() is None:
        if args.classes is not None:
            raise InputError("--classes needs --detector, since a request's labels are names")
        if predictor.task.boxes_given:
            logger.warning("Without --detector, each request to this model must bring its boxes.")
    server = server_for(create_app(predictor, limits))
    with listen(args.host, args.port) as listener, suppress(KeyboardInterrupt):
        host, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(host).is_loopback:
            logger.warning("Anyone who can reach this port can use the model; there is no login.")
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        server.run([listener])
