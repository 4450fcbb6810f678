import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sgg_d2.batch.batch_predictor import BatchPredictor
from sgg_d2.errors import InputError

WEIGHTS = Path(__file__).parents[1] / "compatibility" / "version_1" / "model.pth"


def column(*values):
    """As Ray Data gives values of differing shapes."""
    return np.fromiter(values, object)


def test_every_kind_of_image_gets_a_calls_graph_and_a_bad_one_an_error(world):
    step = BatchPredictor(WEIGHTS, "image", {"top_k": 3})
    path = world / "images" / "test_00000.png"
    rgb = np.asarray(Image.open(path).convert("RGB"))
    images = column(str(path), b"no image", path.read_bytes(), rgb)
    batch = step({"image": images, "camera": np.arange(4)})
    expected = step.predictor(path, top_k=3).to_dict()
    assert len(expected["relations"]) == 3
    assert json.loads(batch["graph"][0]) == expected
    del expected["file_name"]
    assert list(map(json.loads, batch["graph"][2:])) == [expected] * 2
    assert (batch["graph"][1], list(map(bool, batch["error"]))) == ("", [False, True, False, False])
    assert batch["camera"].tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="unknown column 'image'; choose from 'path'"):
        step({"path": images})


def test_columns_give_the_objects():
    step, boxes = BatchPredictor(), [[10, 0, 50, 60], [0, 40, 90, 99]]
    labels = column(column("man"), column("man", "horse"))
    nested = column(*map(np.array, boxes))
    batch = step({"path": column(None, None), "boxes": column(nested, nested), "labels": labels})
    assert "2 boxes and 1 labels" in batch["error"][0]
    assert json.loads(batch["graph"][1]) == step.predictor(None, boxes, ["man", "horse"]).to_dict()
