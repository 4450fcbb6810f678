"""Running out of memory ends in one line that names the input."""

import errno
import os
import pickle

import numpy as np
import pytest
import torch

from sgg_d2.cli.console import run_reporting_mistakes
from sgg_d2.errors import InputError, is_out_of_memory, located, working_on

TOO_MUCH = 2**60


def fail(error):
    raise error


ALLOCATIONS = {
    "python": (lambda: bytearray(TOO_MUCH), MemoryError),
    "numpy": (lambda: np.empty(TOO_MUCH, np.uint8), MemoryError),
    "torch": (lambda: torch.empty(TOO_MUCH, dtype=torch.uint8), RuntimeError),
    "thread": (lambda: fail(RuntimeError("can't start new thread")), RuntimeError),
    "system": (lambda: fail(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))), OSError),
}


@pytest.mark.parametrize(("allocate", "kind"), ALLOCATIONS.values(), ids=ALLOCATIONS)
def test_a_command_names_the_input_and_a_caller_catches_the_usual_type(allocate, kind, capsys):
    def command():
        with working_on("train.jsonl"), located("train.jsonl"), located("line 2"):
            allocate()

    assert run_reporting_mistakes(command) == 1
    assert capsys.readouterr().err == (
        "error: train.jsonl: line 2: out of memory; "
        "use smaller input, or give the process more memory\n"
    )
    with pytest.raises(kind) as caught:
        command()
    as_from_a_worker = pickle.loads(pickle.dumps(caught.value))
    assert "while working on line 2" in as_from_a_worker.__notes__


def test_a_gpu_is_named_and_the_innermost_remedy_is_given(capsys):
    def command():
        with working_on("data", "split it"), working_on("a\nb.jpg", "lower the batch size"):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0")

    assert run_reporting_mistakes(command) == 1
    assert capsys.readouterr().err == (
        "error: data: a b.jpg: out of GPU memory; "
        "lower the batch size, or use a GPU with more free memory\n"
    )


def test_without_a_place_the_command_line_is_named(capsys):
    assert run_reporting_mistakes(lambda: bytearray(TOO_MUCH), arguments=["score", "a b.json"]) == 1
    assert capsys.readouterr().err.startswith("error: score 'a b.json': out of memory; ")


def test_other_errors_are_not_taken_for_it():
    assert not is_out_of_memory(InputError("unknown class 'out of memory'"))
    assert not is_out_of_memory(FileNotFoundError(errno.ENOENT, "No such file", "out of memory"))
    with pytest.raises(InputError, match=r"^is empty$"), working_on("a.jpg"):
        raise InputError("is empty")
    with pytest.raises(RuntimeError, match="shape"):
        run_reporting_mistakes(lambda: torch.zeros(2).view(3))
