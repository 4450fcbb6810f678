"""`data check` on published annotation files."""

import json

import pytest

from sgg_d2.cli import main
from sgg_d2.data import read_annotations

VRD_ODDITIES = {
    "image_without_relations": 45,
    "repeated_relation": 160,
    "self_relation": 26,
    "pair_with_several_predicates": 576,
    "box_with_several_classes": 42,
}


@pytest.mark.parametrize(
    ("source", "totals", "findings"),
    [
        ("vrd1k", [1000, 6735, 7638], VRD_ODDITIES),
        ("coco_tiny", [100, 852, 0], {"crowd_box": 10}),
        ("formats/third_party_h5", [7306, 101156, 110772], {"missing_image": 7306}),
        ("formats/gqa", [4, 59, 178], {"missing_image": 4}),
        ("formats/vg_raw", [49, 1435, 1606], {"record_without_id": 1, "unlisted_object": 975}),
        (
            "formats/openimages:val",
            [1537, 4119, 1418],
            {"attribute_row": 2573, "missing_image": 1527},
        ),
    ],
)
def test_counts_and_oddities(real_data, capsys, source, totals, findings):
    assert main(["data", "check", f"{real_data}/{source}", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("images", "objects", "relations")] == totals
    reported = report["dropped"] | report["suspicious"]
    assert {kind: reported[kind]["count"] for kind in findings} == findings


def test_a_rotated_photograph_keeps_its_stored_frame(real_data):
    data = read_annotations(real_data / "formats" / "exif", names=real_data / "vrd1k")
    (record,) = data.records
    assert (record["width"], record["height"], record["exif"]) == (512, 384, False)
    assert data.vocabulary.classes[record["annotations"][3]["category_id"]] == "table"
