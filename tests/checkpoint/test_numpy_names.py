"""NumPy 2 renamed `numpy.core`, and weight files come from either version."""

import pickle

import numpy as np
import pytest

from sgg_d2.checkpoint.files import read_weights_file


@pytest.mark.parametrize("core", [b"numpy.core", b"numpy._core"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pkl_of_either_numpy_is_read(tmp_path, core, protocol):
    data = pickle.dumps({"model": {"a": np.arange(3.0)}, "__author__": ""}, protocol)
    written = b"numpy._core" if b"numpy._core" in data else b"numpy.core"
    if protocol == 5:  # It states the length of its one frame, and that of each name.
        old, new = (bytes([len(x) + len(".numeric")]) + x for x in (written, core))
        data = data[:2] + data[11:].replace(old, new)
    else:
        data = data.replace(written, core)
    assert core + b"." in data
    (tmp_path / "a.pkl").write_bytes(data)
    assert read_weights_file(str(tmp_path / "a.pkl"))["model"]["a"].tolist() == [0, 1, 2]
