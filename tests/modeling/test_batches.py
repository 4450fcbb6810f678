import pytest

from tests.support import as_test_input, assert_same_graph, predict, random_input, tiny_model


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_images_of_different_sizes_get_the_graphs_of_single_calls(task):
    model, sizes = tiny_model(task), [(64, 96), (97, 64), (70, 70), (65, 130)]
    inputs = [as_test_input(model, random_input(4, *x)) for x in enumerate(sizes)]
    for together, image in zip(predict(model, inputs), inputs, strict=True):
        assert_same_graph(together, predict(model, [image])[0])
