"""Converts checkpoints of Scene-Graph-Benchmark.pytorch and of its DLFE and PE-Net forks.

In this module "theirs" are the weights under the source's keys, and "ours" those under this
package's.

The network and its sizes are recognised by the keys, and any key that is missing or left over is an
error. Settings that leave no trace in the weights, such as a Transformer's ATTENTION_HEADS, are
taken to be the published ones. Weights with label frequencies get the scoring "dlfe", and all
others "biased". In a folder of their runs, the text file last_checkpoint names the weights to use.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from torch import Tensor, nn

from sgg_d2.checkpoint import METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.checkpoint import reference_keys as keys
from sgg_d2.checkpoint.files import read_weights_file
from sgg_d2.checkpoint.format import list_misfits
from sgg_d2.checkpoint.models import miscounted_names
from sgg_d2.checkpoint.recognition import recognize
from sgg_d2.checkpoint.reference_keys import RELATION
from sgg_d2.config import config_from_text, predicts_relations
from sgg_d2.data.formats.vg150 import VG150
from sgg_d2.debias import Scorings
from sgg_d2.errors import InputError, located, working_on
from sgg_d2.modeling.legacy.detector import rounded_anchors
from sgg_d2.modeling.predictors.pair_table import PairTableModule
from sgg_d2.structures import Task, Vocabulary
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import output_file

_SCORINGS = RELATION + "scorings."
_DLFE = _SCORINGS + "dlfe."
# An update count so large that bias correction leaves the imported running means as they are.
_SETTLED_UPDATES = 1_000_000

_Weights = dict[str, Tensor]


def import_checkpoint(
    source: PathLike,
    output: PathLike,
    task: Task | str | None = None,
    vocabulary: Vocabulary = VG150,
    opts: Sequence[Any] = (),
) -> CfgNode:
    """Converts a reference checkpoint into one of this package. It runs no code from `source`.

    Args:
        source: a model with one of `recognition.IMPORTABLE`, or a detector alone.
        output: the file to write.
        task: what a relation head was trained for, which its file does not record.
        vocabulary: the names of its classes and predicates, in its order and without background.
        opts: KEY VALUE pairs, for settings that leave no trace in the weights.

    Returns:
        The config that is stored in `output`.
    """
    output = output_file(output, [source])
    with working_on(source):
        contents = read_weights_file(str(source))
    with located(source):
        if METADATA_KEY in contents:
            raise InputError("is a checkpoint of sgg_d2 already, and can be used as it is")
        theirs = {
            key.removeprefix("module."): _as_float32(torch.as_tensor(value))
            for key, value in contents["model"].items()
        }
        cfg = recognize(theirs, None if task is None else Task(task), opts)
        _check_names(cfg, vocabulary)
        has_frequencies = _has_label_frequencies(cfg, theirs)
        scoring = ["MODEL.RELATION_HEAD.SCORING", "dlfe" if has_frequencies else "biased"]
        cfg = config_from_text(cfg.dump(), ["MODEL.WEIGHTS", "", *scoring, *opts])
        _check_anchors(cfg, theirs)
        ours = _convert(cfg, theirs, has_frequencies)
    metadata = Metadata(cfg.dump(), vocabulary)
    save_checkpoint(output, {"model": ours, METADATA_KEY: metadata.state_dict()})
    return cfg


def _as_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _check_names(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    for kind, num_names, size in miscounted_names(cfg, vocabulary):
        whose = "VG150 has {}; give theirs with --names" if vocabulary is VG150 else "{} are named"
        raise InputError(f"has {size} {kind}, but {whose.format(num_names)}")


def _has_label_frequencies(cfg: CfgNode, theirs: _Weights) -> bool:
    """Returns whether DLFE estimated anything. The fork may save its initial values too."""
    stored = theirs.get(keys.LABEL_FREQUENCIES)
    initial = cfg.MODEL.DLFE.INITIAL_FREQUENCY
    return stored is not None and bool((stored[1:] - initial).abs().gt(1e-4).any())


def _check_anchors(cfg: CfgNode, theirs: _Weights) -> None:
    settings = cfg.MODEL.ANCHOR_GENERATOR
    for level, sizes in enumerate(settings.SIZES):
        key = f"rpn.anchor_generator.cell_anchors.{level}"
        expected = rounded_anchors(4 * 2**level, sizes, settings.ASPECT_RATIOS[0])
        if key in theirs and not torch.equal(theirs[key], expected):
            raise InputError(
                f"{key} is not the published one; "
                "set MODEL.ANCHOR_GENERATOR.SIZES and ASPECT_RATIOS with --opts"
            )


def _convert(cfg: CfgNode, theirs: _Weights, has_frequencies: bool) -> Mapping[str, Tensor]:
    """Returns the whole state dictionary of our model, filled from the source's weights."""
    model = _empty_model(cfg)
    wanted = model.state_dict()
    ours = _state_missing_from_source(
        cfg, wanted, keys.LABEL_FREQUENCIES in theirs, has_frequencies
    )
    head = cfg.MODEL.RELATION_HEAD
    context = head.CAUSAL_CONTEXT if head.PREDICTOR == "Causal" else head.PREDICTOR
    sources = {
        key: keys.their_key(key, head.PREDICTOR, context) for key in wanted if key not in ours
    }
    shapes = {sources[key]: keys.layout_of(key).their_shape(wanted[key].shape) for key in sources}
    _check_fit(theirs, shapes)
    for key, source in sources.items():
        ours[key] = keys.layout_of(key).convert(theirs[source], wanted[key].shape)
    for name, module in model.named_modules():
        if isinstance(module, FrozenBatchNorm2d):
            _absorb_epsilon(ours, name, module.eps)
    for key, source in sources.items():
        if not ours[key].isfinite().all():
            raise InputError(f"{source} is not finite")
    result = OrderedDict((key, ours[key]) for key in wanted)
    result._metadata = wanted._metadata  # type: ignore[attr-defined]  # The layers' versions.
    return result


def _empty_model(cfg: CfgNode) -> nn.Module:
    """Builds the model on the meta device, where it has shapes but takes no memory."""
    cfg = cfg.clone()
    cfg.MODEL.DEVICE = "meta"
    with torch.device("meta"):
        model = build_model(cfg)
    for module in model.modules():
        if isinstance(module, PairTableModule):
            module.make_dense()  # As the source's are, however large.
    return model


def _state_missing_from_source(
    cfg: CfgNode, wanted: Mapping[str, Tensor], stores_frequencies: bool, has_frequencies: bool
) -> _Weights:
    """Returns values for the buffers that only our models have, such as the scorings' state."""
    if not predicts_relations(cfg):
        return {}
    state = {key: torch.tensor(_SETTLED_UPDATES) for key in wanted if key.endswith(".num_updates")}
    unprepared = Scorings.build(cfg, has_branches=True).state_dict(prefix=_SCORINGS)
    state |= {key: value for key, value in unprepared.items() if key in wanted}
    state[RELATION + "has_started"] = torch.tensor(True)
    state[_DLFE + "num_updates"] = torch.tensor(int(has_frequencies))
    if stores_frequencies:
        del state[_DLFE + "label_frequencies"]
    return state


def _check_fit(theirs: _Weights, shapes: Mapping[str, tuple[int, ...]]) -> None:
    missing = [key for key in shapes if key not in theirs]
    unused = [key for key in theirs if key not in shapes and not keys.UNUSED.fullmatch(key)]
    misshapen = [
        f"{key} is {tuple(theirs[key].shape)}, not {shape}"
        for key, shape in shapes.items()
        if key in theirs and tuple(theirs[key].shape) != shape
    ]
    if problems := list_misfits(missing, misshapen, unused, limit=40):
        raise InputError(f"its keys are not those of a model that can be imported{problems}")


def _absorb_epsilon(weights: _Weights, norm: str, epsilon: float) -> None:
    """Makes our frozen batch norm compute what theirs does, which has no epsilon.

    The variance moves into the scale, and is replaced by the value that adds up to 1 with epsilon.
    """
    variance = weights[f"{norm}.running_var"]
    weights[f"{norm}.weight"] = weights[f"{norm}.weight"] * variance.rsqrt()
    weights[f"{norm}.running_var"] = torch.full_like(variance, 1 - epsilon)
