import numpy as np
import pytest
from detectron2.data import transforms as T

from sgg_d2 import InputError, SceneGraphMapper
from sgg_d2.data.annotations import make_record
from sgg_d2.data.images import read_image
from sgg_d2.data.loading import TrainLoader
from sgg_d2.data.mapper import NO_MIRROR_IMAGE, mirrored_labels
from sgg_d2.structures import Vocabulary
from tests.support import write_image

VOCABULARY = Vocabulary(("a", "b", "c"), ("on", "left of", "right of", "to the left"))
BOXES = [[0, 0, 10, 10], [12, 5, 12, 9], [20, 10, 40, 30]]  # The second is empty.


@pytest.fixture
def record(tmp_path):
    path = str(write_image(tmp_path / "a.png"))
    return make_record(
        path, 7, (40, 30), BOXES, [0, 1, 2], [[0, 2, 1], [1, 2, 0], [2, 0, 0]], exif=True
    )


def mapper(*augmentations, is_train=True, task="sgdet"):
    return SceneGraphMapper(
        is_train=is_train,
        task=task,
        augmentations=augmentations,
        image_format="BGR",
        vocabulary=VOCABULARY,
    )


def rows(instances):
    relations = instances.relations
    return np.column_stack([relations.pairs, relations.predicates]).tolist()


def test_resizing_scales_boxes_and_an_empty_box_takes_its_relations_along(record):
    instances = mapper(T.Resize((60, 120)))(record)["instances"]
    assert instances.gt_boxes.tensor.tolist() == [[0, 0, 30, 20], [60, 20, 120, 60]]
    assert instances.gt_classes.tolist() == [0, 2]
    assert rows(instances) == [[0, 1, 1], [1, 0, 0]]


def test_a_flip_exchanges_left_and_right(record):
    mapped = mapper(T.RandomFlip(1.0))(record)
    assert mapped["instances"].gt_boxes.tensor.tolist() == [[30, 0, 40, 10], [0, 10, 20, 30]]
    assert rows(mapped["instances"]) == [[0, 1, 2], [1, 0, 0]]
    pixels = read_image(record["file_name"])
    assert (mapped["image"].permute(1, 2, 0).numpy() == pixels[:, ::-1, ::-1]).all()
    assert record["relations"][0] == [0, 2, 1]


def test_no_flip_where_a_predicate_has_no_mirror_image(record):
    record["relations"] = [[0, 2, 3]]
    instances = mapper(T.RandomFlip(1.0))(record)["instances"]
    assert instances.gt_boxes.tensor[0].tolist() == BOXES[0]
    assert rows(instances) == [[0, 1, 3]]


def test_cropping_an_object_away_drops_its_relations(record):
    instances = mapper(T.CropTransform(15, 0, 25, 30))(record)["instances"]
    assert (instances.gt_classes.tolist(), rows(instances)) == ([2], [])


def test_crowds_are_left_out(record):
    record["annotations"][0]["iscrowd"] = 1
    assert mapper()(record)["instances"].gt_classes.tolist() == [2]


@pytest.mark.parametrize(
    ("task", "fields"),
    [("predcls", {"pred_boxes", "pred_classes"}), ("sgcls", {"pred_boxes"}), ("sgdet", None)],
)
def test_a_test_input_holds_only_what_the_task_may_see(record, task, fields):
    mapped = mapper(is_train=False, task=task)(record)
    if fields:
        assert set(mapped.pop("given_objects").get_fields()) == fields
        assert mapped.pop("given_positions").tolist() == [0, 2]
    assert set(mapped) == {"file_name", "image_id", "image", "height", "width"}


def test_a_wrong_size_is_refused(record):
    with pytest.raises(InputError, match=r"a.png: is 40 x 30 pixels.*exif"):
        mapper()(record | {"width": 30, "height": 40})


def test_mirrored_names():
    names = ["On the LEFT of", "on the right of", "left_of", "right_of", "leftOf", "rightOf"]
    names += ["bright", "right next to", "links", "rechts"]
    expected = [1, 0, 3, 2, 5, 4, 6, NO_MIRROR_IMAGE, 9, 8]
    assert mirrored_labels(names, [["links", "rechts"]]).tolist() == expected


class TestTrainLoader:
    records = [{"id": i, "width": 2, "height": 1 + 2 * (i % 3 == 0)} for i in range(12)]  # noqa: RUF012

    def batches(self, count, start=0, **options):
        def draw(record):
            return {"id": record["id"], "noise": np.random.rand()}

        loader = TrainLoader(self.records, draw, total_batch_size=2, **{"seed": 3} | options)
        loader.start_iteration = start
        return [batch for _, batch in zip(range(count), loader, strict=False)]

    def test_an_epoch_has_each_image_once_in_batches_of_one_orientation(self):
        ids = [[item["id"] for item in batch] for batch in self.batches(6)]
        assert sorted(np.ravel(ids)) == list(range(12))
        assert all((first % 3 == 0) == (second % 3 == 0) for first, second in ids)

    def test_batches_depend_only_on_seed_and_iteration(self):
        assert self.batches(4, start=5, num_workers=2) == self.batches(9)[5:]
        assert self.batches(4, seed=4) != self.batches(4)

    def test_a_worker_reports_bad_input_without_a_traceback(self, record):
        loader = TrainLoader(
            [record | {"width": 9}], mapper(), total_batch_size=1, seed=0, num_workers=1
        )
        with pytest.raises(InputError) as caught:
            next(iter(loader))
        assert str(caught.value).startswith(record["file_name"])
