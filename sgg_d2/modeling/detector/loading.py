"""Loads a transformers model from its files: strictly, quietly, and without running its code."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from sgg_d2.errors import InputError, abridged, is_out_of_memory
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.utils.imports import explain_missing_dependency

# transformers patches its classes while it loads, and two loads at once leave them patched.
_LOADING = threading.Lock()


@contextmanager
def loading(files: ModelFiles) -> Iterator[None]:
    """Surrounds the import of transformers and the calls that load one model's complete `files`.

    Threads take turns, transformers prints nothing, and a failure becomes an `InputError`.
    """
    with _LOADING, explain_missing_dependency(), _quietly():
        try:
            yield
        except ImportError as error:
            raise InputError(f"{files.name}: {' '.join(str(error).split())}") from None
        except Exception as error:  # Each file's reader fails in its own way.
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            reason = str(error).strip().partition("\n")[0]
            raise files.damaged(f"cannot be loaded ({type(error).__name__}: {reason})") from error


def load_part(part_class: Any, files: ModelFiles, **options: Any) -> Any:
    """Loads a part such as a tokenizer, with the `options` of its class's `from_pretrained`."""
    return part_class.from_pretrained(
        files.folder, local_files_only=True, trust_remote_code=False, **options
    )


def load_network(model_class: Any, files: ModelFiles, kind: str, **options: Any) -> Any:
    """Loads the network with float32 weights, and refuses files that do not have them all.

    Args:
        model_class, files, options: as for `load_part`.
        kind: what a message calls the network, such as "detector".
    """
    for path in files.weight_paths:
        _check_weights(files, path)
    model, report = load_part(
        model_class,
        files,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # They are refused below, by name.
        **options,
    )
    # transformers would leave these weights random, and the output would be nonsense.
    if unfilled := {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}:
        raise InputError(
            f"{files.name}: is no whole {kind}; these weights are missing or have another "
            f"shape: {abridged(sorted(unfilled), 3)}"
        )
    return model


def _check_weights(files: ModelFiles, path: Path) -> None:
    from safetensors import SafetensorError, safe_open

    if path.suffix == ".safetensors":
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError:
            raise files.damaged(f"{path.name} is cut short or damaged") from None
        except OSError as error:
            raise InputError(f"{files.name}: {path.name} cannot be read: {error}") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Holds back the bars, reports and warnings that transformers prints as it loads."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
