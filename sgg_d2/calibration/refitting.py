"""Fits the scorings of an existing checkpoint, whether it was trained here or imported."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sgg_d2.calibration.choosing import Choice
from sgg_d2.calibration.fitting import check_objective, fit_on_training, fit_on_validation
from sgg_d2.checkpoint import METADATA_KEY, RELATION_PREFIX, Checkpoint, save_checkpoint
from sgg_d2.checkpoint.models import (
    refuse_untrained,
    required_metadata,
    restore_model,
    stored_config,
)
from sgg_d2.config.text import with_changes
from sgg_d2.data.annotations import Annotations
from sgg_d2.data.catalog import concatenate, load_annotations
from sgg_d2.data.counting import count_related_images, count_triplets
from sgg_d2.data.datasets import load_for_model, shared_images, translate_all
from sgg_d2.debias import Auto
from sgg_d2.errors import InputError, abridged
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import output_file

logger = logging.getLogger(__name__)

_HEAD = "MODEL.RELATION_HEAD."


def fit_scorings(
    source: PathLike,
    output: PathLike,
    validation: str | None = None,
    training: str | None = None,
    *,
    train_est: bool = False,
    objective: str | None = None,
    default_scoring: str | None = None,
    opts: Sequence[Any] = (),
) -> Choice | None:
    """Writes a checkpoint again with only its scorings changed.

    Args:
        source: the checkpoint to read.
        output: the file to write, which may be `source`.
        validation: data for held-out label frequencies, and for the choice of "auto".
        training: the data that the model was trained on, for the counts of its predicates.
        train_est: also run the model on all of `training`, for Train-Est.
        objective: the recall that "auto" maximises, such as "F@50". It is stored.
        default_scoring: the scoring that the new checkpoint ranks by unless it is told otherwise.
        opts: KEY VALUE pairs that change the config while fitting. They are not stored.

    Returns:
        The choice of "auto", or None without `validation`.
    """
    if not (validation or training):
        raise InputError("there is nothing to fit on; name validation or training data")
    if train_est and not training:
        raise InputError("Train-Est needs the training data")
    output = output_file(output, _annotation_files(validation, training))
    checkpoint = Checkpoint.read(source)
    metadata = required_metadata(checkpoint)
    lasting: dict[str, Any] = {"MODEL.DEBIAS.AUTO.OBJECTIVE": objective} if objective else {}
    if default_scoring:
        lasting |= {_HEAD + "SCORING": default_scoring, _HEAD + "STRENGTH": None}
    cfg = stored_config(checkpoint, [*opts, *(part for pair in lasting.items() for part in pair)])
    refuse_untrained(cfg, checkpoint)
    check_objective(cfg.MODEL.DEBIAS.AUTO.OBJECTIVE)

    datasets = load_for_model(
        cfg, [validation] if validation else [], [training] if training and train_est else []
    )
    if training and training not in datasets:
        datasets[training] = load_annotations(training)
    datasets = translate_all(datasets, metadata.vocabulary)
    if validation:
        _refuse_test_images(validation, datasets[validation], cfg.DATASETS.TEST)

    model = restore_model(cfg, checkpoint)
    head, choice = model.roi_heads.relation, None
    if training:
        metadata = replace(metadata, triplet_counts=count_triplets(datasets[training].records))
    if metadata.triplet_counts is not None:
        counts = metadata.triplet_counts.per_predicate(len(metadata.vocabulary.predicates))
        head.scorings.start_from(torch.from_numpy(counts).float(), num_images=0)
    if training and train_est:
        fit_on_training(cfg, model, datasets[training])
    if validation:
        choice = fit_on_validation(cfg, model, datasets[validation], metadata.triplet_counts)
    if default_scoring:
        with checkpoint.explaining_errors():
            head.check_scoring()

    metadata = replace(metadata, config=with_changes(metadata.config, lasting))
    contents = {"model": _fitted_weights(model, checkpoint), METADATA_KEY: metadata.state_dict()}
    save_checkpoint(output, checkpoint.contents | contents)
    return choice


def fit_if_skipped(source: PathLike, opts: Sequence[Any] = ()) -> Choice | None:
    """Fits a checkpoint in place on its own DATASETS.VAL, unless its training has done so.

    Args:
        opts: as in `fit_scorings`.

    Returns:
        The choice of "auto", or None if nothing was fitted.
    """
    checkpoint = Checkpoint.read(source)
    metadata, cfg = required_metadata(checkpoint), stored_config(checkpoint, opts)
    model = restore_model(cfg, checkpoint)
    if Auto.name in model.roi_heads.relation.scorings.ready:
        return None
    datasets = translate_all(load_for_model(cfg, cfg.DATASETS.VAL), metadata.vocabulary)
    validation = concatenate([datasets[name] for name in cfg.DATASETS.VAL])
    if not count_related_images(validation.records):
        return None
    choice = fit_on_validation(cfg, model, validation, metadata.triplet_counts)
    logger.info("%s", choice)
    save_checkpoint(source, checkpoint.contents | {"model": _fitted_weights(model, checkpoint)})
    return choice


def _fitted_weights(model: Any, checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the model's weights, with the stored state of a training method that it lacks."""
    weights = model.cpu().state_dict()
    for key, value in checkpoint.contents["model"].items():
        if key.startswith(f"{RELATION_PREFIX}training_methods."):
            weights.setdefault(key, value)
    return weights


def _annotation_files(*datasets: str | None) -> Iterator[PathLike]:
    """Yields what names these data sets, and what may be annotations in one that is a folder."""
    for name in filter(None, datasets):
        yield name
        for folder in (name, name.rpartition(":")[0] or name):
            yield from (x for x in Path(folder).expanduser().glob("*") if x.suffix != ".pth")


def _refuse_test_images(name: str, validation: Annotations, test_names: Sequence[str]) -> None:
    for test_name in test_names:
        shared = []
        with suppress(InputError):  # The checkpoint may be from another machine.
            shared = shared_images(validation, load_annotations(test_name))
        if shared:
            raise InputError(
                f"{name}: shares {len(shared)} images with the model's test data, {test_name}: "
                f"{abridged(shared, 2)}"
            )
