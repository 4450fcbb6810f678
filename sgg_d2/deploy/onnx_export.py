"""Writes a model as an ONNX file, once that has given PyTorch's results.

docs/deploying.md lists the tensors of a file that is written with --whole. Without that, a file
takes an `image` in place of the `photo`: (3, H, W) float32 from 0 to 255, resized already and in
`channel_order`. It also takes `boxes` in the pixels of that image, even for an SGDet model, and in
PredCls `labels`. It gives no `object_boxes`. Each value of a file's metadata is JSON:

    classes, predicates   The names. Chosen ones may have been sorted, so look positions up here.
    format_version        1. It rises only if a tensor or a key changes its meaning.
    whole, task, predictor, detector, sgg_d2_version   What was exported, and by which release.
    scoring, strength, relation_nms                    How it ranks.
    channel_order         That of `photo` or `image`.
    min_size, max_size    INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST.
    resize                The "rule" and Pillow's "filter", or null for an extension's resizing.

The rules "shortest-edge" and "legacy" take the short side to `min_size`, or to less if the long one
would pass `max_size`, and "legacy" rounds the long side down. "patches" gives about `patch_count`
whole patches of `patch_size` pixels, and "none" keeps the size.

Weights of more than 2 GB go into FILE.onnx.data, which must keep its name and stay beside the file.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch
from detectron2.modeling.proposal_generator import RPN

from sgg_d2 import __version__
from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.given import LabelMap
from sgg_d2.api.names import Names, read_names
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.checkpoint.models import EXACT_INFERENCE
from sgg_d2.data.images import read_image
from sgg_d2.errors import InputError, is_out_of_memory, located
from sgg_d2.layers.nms import OnePerProposalFilter
from sgg_d2.modeling.detector import Detector
from sgg_d2.modeling.detector.owl import OwlDetector
from sgg_d2.modeling.legacy import LegacyFilter, LegacyRPN
from sgg_d2.utils.files import PARTIAL_PREFIX, PathLike, naming_on_failure
from sgg_d2.utils.imports import explain_missing_dependency
from sgg_d2.utils.ownership import output_file

if TYPE_CHECKING:
    from sgg_d2.deploy.graphs import GivenBoxesGraph

logger = logging.getLogger(__name__)

# Protocol buffers end at 2 GiB, which has to hold the nodes too.
MAX_WEIGHT_BYTES_IN_ONE_FILE = 2_000_000_000
_GIVEN_BOXES = "export it for given boxes, with --no-whole"


def export_onnx(
    weights: PathLike | None,
    output: PathLike,
    *,
    scoring: str | None = None,
    strength: float | None = None,
    opts: Sequence[Any] = (),
    whole: bool | None = None,
    relation_nms: bool | None = None,
    detector: Detector | PathLike | None = None,
    classes: Names | None = None,
    predicates: Names | None = None,
    predicate_map: Mapping[str, str | None] | None = None,
    label_map: LabelMap | None = None,
    check_images: Sequence[PathLike] = (),
) -> float:
    """Writes a model as an ONNX graph that is exact and in float32.

    The graph is checked against PyTorch on other image sizes and numbers of boxes than were
    traced, and is written only if it passes.

    Args:
        weights: the checkpoint, or None for the built-in model.
        output: the .onnx file. Weights of more than 2 GB go beside it, into OUTPUT.data.
        whole: whether the graph takes a photograph, resizes it and, if the model can, finds the
            objects. Otherwise it takes a resized image and its boxes. The default is True only
            for the built-in model, and with a `detector`.
        scoring, strength, opts, relation_nms, detector, classes, predicates, predicate_map,
            label_map: as for `SceneGraphPredictor.from_checkpoint`. The graph keeps them.
        check_images: photographs on which to check it too.

    Returns:
        The largest relative difference of onnxruntime's scores from PyTorch's.
    """
    with explain_missing_dependency():
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401

    from sgg_d2.deploy.checking import TOLERANCE, Checker, open_session

    source = BUILT_IN_WEIGHTS if weights is None else weights
    read = [x for x in (source, classes, predicates, *check_images) if isinstance(x, str | Path)]
    output = output_file(output, read)
    is_chosen = whole is not None
    if whole is None:
        whole = weights is None or detector is not None
    if detector is not None and not whole:
        raise InputError("--detector finds boxes and --no-whole takes them; use one of the two")
    if predicate_map is not None and predicates is None:
        raise InputError("--predicate-map needs --predicates")
    photos = [read_image(path) for path in check_images]
    predictor = SceneGraphPredictor.from_checkpoint(
        source,
        _made_exact(opts),
        scoring=scoring,
        strength=strength,
        relation_nms=relation_nms,
        detector=detector,
        classes=classes,
        predicates=predicates,
        predicate_map=predicate_map,
        label_map=label_map,
    )
    with located("the built-in model" if weights is None else weights):
        for reason in _obstacles(predictor, whole):
            raise InputError(reason)
        can_detect = predictor.cfg.PREDICT.DETECTOR or not predictor.task.boxes_given
        if can_detect and not (is_chosen or whole):
            logger.info("The file will take boxes. With --whole it has the detector too.")
        graph = _graph_of(predictor, whole, classes, has_label_map=label_map is not None)
        with _written_together(output, read) as partial, _blaming_the_model():
            _write(graph, _describe(predictor, graph, whole), partial)
            difference = Checker(predictor, graph, open_session(partial)).check(photos)
            if not difference <= TOLERANCE:
                raise InputError(
                    "as ONNX it gives other results than in PyTorch, so nothing is written; "
                    f"{predictor.cfg.MODEL.RELATION_HEAD.PREDICTOR}, its backbone or its scoring "
                    "may loop over objects or compute in NumPy, which a trace cannot follow"
                )
    return difference


def _made_exact(opts: Sequence[Any]) -> Sequence[Any]:
    """Adds the KEY VALUE pairs for the exact model on the CPU, which overrule the caller's."""
    if len(opts) % 2:
        return opts  # They will be refused, and the message should name none of ours.
    if overruled := ", ".join(key for key in sorted(EXACT_INFERENCE[::2]) if key in opts):
        logger.warning("The file is exact and in float32, whatever is set for %s.", overruled)
    return [*opts, "MODEL.DEVICE", "cpu", *EXACT_INFERENCE]


@contextmanager
def _written_together(output: Path, inputs: Sequence[PathLike]) -> Iterator[Path]:
    """Does as `atomic_path`, for a graph that may have its weights beside it, under a set name."""
    output.parent.mkdir(parents=True, exist_ok=True)
    parent = output.parent.resolve()
    with (
        naming_on_failure(output, parent / PARTIAL_PREFIX),
        TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=parent) as folder,
    ):
        partial, beside = Path(folder, output.name), _weights_file(output)
        yield partial
        if _weights_file(partial).exists():
            # A graph that was renamed still reads its weights under their old name.
            if beside.exists() and not output.exists():
                raise InputError(
                    f"{beside}: may hold another graph's weights, and would be overwritten; "
                    "move it away, or choose another output"
                )
            _weights_file(partial).replace(output_file(beside, inputs))
        elif beside.exists():
            logger.warning("The new file has its weights inside, and does not need %s.", beside)
        partial.replace(output)


def _weights_file(graph_file: Path) -> Path:
    return graph_file.with_name(f"{graph_file.name}.data")


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    """Turns the failure of the exporter or of onnxruntime into an `InputError` of one line."""
    try:
        yield
    except Exception as error:  # Each of them fails in ways of its own.
        if isinstance(error, InputError | OSError) or is_out_of_memory(error):
            raise
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise InputError(f"one of its layers cannot be exported: {reason}") from error


def _obstacles(predictor: SceneGraphPredictor, whole: bool) -> Iterator[str]:
    """Yields a reason for each part of a model that cannot be exported."""
    cfg, model = predictor.cfg, predictor.model
    if model.roi_heads.relation.predictor.passes_messages:
        yield (
            f"{cfg.MODEL.RELATION_HEAD.PREDICTOR} cannot be exported: it passes messages between "
            "all pairs, and the graph scores them a chunk at a time. docs/deploying.md says what "
            "can be exported"
        )
    if not whole:
        return
    if finder := predictor.load_detector():
        detector = finder.detector
        if type(detector) is not OwlDetector or detector.model.config.model_type != "owlvit":
            yield (
                f"{detector.name} cannot be exported: OWL-ViT is the only separate detector whose "
                "preprocessing and filters the graph has. Use that, or --no-whole for given boxes"
            )
    elif not predictor.task.boxes_given:
        rpn, rule = type(model.proposal_generator), type(model.roi_heads.detection_filter)
        if rpn not in (RPN, LegacyRPN):
            name = cfg.MODEL.PROPOSAL_GENERATOR.NAME
            yield f"the graph has no form of MODEL.PROPOSAL_GENERATOR.NAME {name}; {_GIVEN_BOXES}"
        if rule not in (OnePerProposalFilter, LegacyFilter):
            name = rule.__name__
            yield f"the graph has no form of the detection filter {name}; {_GIVEN_BOXES}"


def _graph_of(
    predictor: SceneGraphPredictor, whole: bool, classes: Names | None, has_label_map: bool
) -> "GivenBoxesGraph":
    from sgg_d2.deploy.graphs import GivenBoxesGraph, WholeGraph
    from sgg_d2.deploy.resizing import ResizeRule

    cfg, has_finder = predictor.cfg, whole and predictor.load_detector()
    if has_label_map and not has_finder:
        raise InputError("--label-map renames what a separate detector finds, and there is none")
    if classes is not None and not (has_finder or predictor.given.labels.takes_any_label):
        raise InputError("its classes are fixed, so --classes is only for a --detector")
    if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON:
        logger.warning("The file will give boxes and relations, but no masks or keypoints.")
    names = [] if classes is None or has_finder else _in_label_order(classes)
    if not whole:
        return GivenBoxesGraph(predictor, names).eval()
    if (resizing := ResizeRule.from_config(cfg)) is None:
        name = cfg.INPUT.AUGMENTATIONS
        raise InputError(f"the graph has no form of INPUT.AUGMENTATIONS {name}; {_GIVEN_BOXES}")
    return WholeGraph(predictor, resizing, names).eval()


def _in_label_order(classes: Names) -> list[str]:
    """Reads the names that a file's `labels` stand for, each at the position of its number."""
    names = read_names(classes, "classes")
    if gaps := set(range(len(names))) - names.keys():
        raise InputError(
            f"--classes has no name for the number {min(gaps)}, and the file's labels are "
            "positions in a list; number the classes from 0 without gaps, or leave the numbers out"
        )
    return [names[label] for label in range(len(names))]


def _write(graph: "GivenBoxesGraph", facts: Mapping[str, Any], path: Path) -> None:
    """Traces the graph, and saves it with these facts as JSON in its metadata."""
    import onnx

    from sgg_d2.deploy.checking import TRACED, example
    from sgg_d2.deploy.tracing import trace

    logger.info("Tracing the model.")
    inputs = {name: torch.from_numpy(x) for name, x in example(graph, *TRACED).items()}
    model = trace(graph, inputs, graph.outputs, graph.shapes)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    weights = model.graph.initializer
    if sum(len(weight.raw_data) for weight in weights) > MAX_WEIGHT_BYTES_IN_ONE_FILE:
        beside = _weights_file(path)
        logger.warning("The weights pass 2 GB, so they go into %s. Keep both files.", beside.name)
        # `onnx.save` would refuse that name if the current folder has it from an earlier export.
        with beside.open("wb") as file:
            for weight in (x for x in weights if len(x.dims) > 1):
                start, length = file.tell(), file.write(weight.raw_data)
                onnx.external_data_helper.set_external_data(weight, beside.name, start, length)
                weight.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


def _describe(
    predictor: SceneGraphPredictor, graph: "GivenBoxesGraph", whole: bool
) -> dict[str, Any]:
    """Returns what a caller needs beside the graph."""
    from sgg_d2.deploy.resizing import ResizeRule

    cfg, head = predictor.cfg, predictor.model.roi_heads.relation
    method, strength = head.scorings.resolve(head.scoring, head.strength)
    resizing, finder = ResizeRule.from_config(cfg), predictor.load_detector() if whole else None
    return {
        "format_version": 1,
        "sgg_d2_version": __version__,
        "whole": whole,
        "task": predictor.task.value,
        "predictor": cfg.MODEL.RELATION_HEAD.PREDICTOR,
        "detector": finder and Path(finder.detector.name).name,
        "classes": graph.vocabulary.classes,
        "predicates": graph.vocabulary.predicates,
        "scoring": method,
        "strength": strength,
        "relation_nms": head.relation_nms,
        "channel_order": "RGB" if whole else cfg.INPUT.FORMAT,
        "resize": resizing and resizing.described(),
        "min_size": cfg.INPUT.MIN_SIZE_TEST,
        "max_size": cfg.INPUT.MAX_SIZE_TEST,
    }
