import numpy as np
import pytest
import torch

from sgg_d2 import SceneGraphTrainer
from sgg_d2.data.annotations import Annotations, make_record
from sgg_d2.engine.layout_fitting import fit_layout_prior
from sgg_d2.layers.boxes import ContinuousBoxes, encode_pairs
from sgg_d2.modeling.relation.layout_prior import LayoutPrior
from sgg_d2.structures import Vocabulary
from tests.support import (
    HEAD,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    run_config,
    tiny_config,
    tiny_model,
)

LEFT, RIGHT = [10, 20, 30, 60], [60, 20, 80, 60]


def test_it_learns_rates_and_mirror_images():
    """A cat is left of a dog in every image, and three images in four say so."""
    records = [
        make_record("", n, (100, 80), [LEFT, RIGHT], [0, 1], [[0, 1, 0 if n % 4 else 2]], exif=True)
        for n in range(8)
    ]
    data = Annotations(records, Vocabulary(("cat", "dog"), ("left of", "right of", "near")))
    settings = tiny_config("predcls", HEAD + "LAYOUT_PRIOR.STEPS", 300).MODEL.RELATION_HEAD
    torch.manual_seed(0)
    prior = LayoutPrior(2, 3, num_networks=2, embedding_dim=8, hidden_dim=32)
    fit_layout_prior(prior, data, settings.LAYOUT_PRIOR, mirrored_names=())

    subjects = torch.tensor([LEFT, [70, 20, 90, 60], RIGHT]).float()
    objects = torch.tensor([RIGHT, [20, 20, 40, 60], LEFT]).float()
    geometry = encode_pairs(subjects, objects, (80, 100), ContinuousBoxes())
    probabilities = prior(torch.tensor([[0, 1], [0, 1], [1, 0]]), geometry).softmax(dim=1)
    expected = [[0.75, 0, 0.25, 0], [0, 0.75, 0.25, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(probabilities, expected, atol=0.08)


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_training_starts_from_the_prior_and_leaves_it_alone(task, world, tmp_path):
    opts = (HEAD + "LAYOUT_PRIOR.ENABLED", True, HEAD + "LAYOUT_PRIOR.STEPS", 20)
    trainer = SceneGraphTrainer(run_config(world, tmp_path, task, *opts))
    head, inputs = trainer.model.roi_heads.relation, random_input(4)
    before = {key: value.clone() for key, value in head.layout_prior.state_dict().items()}
    (output,) = predict(trainer.model, [as_test_input(trainer.model, inputs)])
    if task == "predcls":
        pairs, boxes = output.relations.pairs, output.pred_boxes.tensor
        geometry = encode_pairs(*boxes[pairs].unbind(1), output.image_size, ContinuousBoxes())
        expected = head.layout_prior(output.pred_classes[pairs], geometry).softmax(dim=1)
        torch.testing.assert_close(output.relations.predicate_scores["biased"], expected)
    trainer.model.train()
    trainer.train()
    torch.testing.assert_close(dict(head.layout_prior.state_dict()), before, atol=0, rtol=0)
    assert head.predictor.classifier.weight.any()


def test_a_model_that_saw_no_pixels_in_training_sees_none_in_testing():
    model = tiny_model("predcls", HEAD + "VISUAL_DROPOUT", 1)
    inputs = as_test_input(model, random_input(4))
    assert_same_graph(*predict(model, [inputs, inputs | {"image": 255 - inputs["image"]}]), 1e-6)
