import numpy as np
import pytest

from sgg_d2.audit.report import _view
from sgg_d2.cli import main
from tests.audit.scenes import as_json, command, exchange, rename, scenes, write_splits
from tests.browser import browser, find, visit  # noqa: F401
from tests.support import write_image, write_lines

MARKUP = '<img src=x onerror="document.title=1"></b>&amp;'


def test_the_summary_names_each_run(tmp_path, capsys):
    records = scenes()
    numbers = [int(name[:-4]) for name, _ in exchange(records[50:70])]
    assert command(write_splits(tmp_path, records)) == 0
    text = capsys.readouterr().out
    assert f"{min(numbers)}.jpg to {max(numbers)}.jpg: " in text
    assert f"on 200 images: {len(numbers)} suspects, 1 run, 0 pairs" in text


@pytest.mark.parametrize("order", [1, -1])
def test_the_pages_of_audit_and_score_do_not_replace_each_other(order, tmp_path, capsys):
    data = str(write_lines(tmp_path / "test.jsonl", scenes()[:2]))
    score = ["score", "--ground-truth", data, "--predictions", data, "--task", "predcls"]
    report = ["--report", str(tmp_path / "report")]
    first, second = [["data", "audit", data, *report], [*score, *report]][::order]
    assert (main(first), main(first)) == (0, 0)
    page = (tmp_path / "report" / "index.html").read_bytes()
    assert main(second) == 1
    assert "is another command's page" in capsys.readouterr().err
    assert (tmp_path / "report" / "index.html").read_bytes() == page


def test_the_page_shows_names_as_text_and_boxes_in_place(browser, tmp_path, capsys):  # noqa: F811
    records = scenes()
    exchange(records[50:70] + records[::30])
    rename(records, {"above": MARKUP})
    for record in records:
        record |= {"file_name": "<i>" + record["file_name"], "width": 640, "height": 640}
        for item in record["objects"]:
            item["label"] += MARKUP
    for record in records[50:70]:
        write_image(tmp_path / record["file_name"], 640, 640)
    (tmp_path / records[120]["file_name"]).write_text("damaged")
    suspects = as_json(capsys, write_splits(tmp_path, records), "--report", tmp_path)["suspects"]

    visit(browser, (tmp_path / "index.html").as_uri(), window=(360, 700))
    assert (browser.title, find(browser, "i, img[src=x]")) == ("Suspect labels", [])
    assert MARKUP in find(browser, ".run h2")[0].text
    assert len(find(browser, ".run img")) == 6
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    suspect = next(x for x in suspects if x["kind"] != "run")
    card = find(browser, ".others article")[0]
    assert suspect["reason"] in card.text
    picture, box = (find(card, selector)[0].rect for selector in (".blank", ".box.subject"))
    stated = records[int(suspect["file_name"][3:-4])]["objects"][suspect["subject"]]["box"]
    shown = [(box[axis] - picture[axis]) * 640 / picture["width"] for axis in "xy"]
    assert shown == pytest.approx(stated[:2], abs=3)
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("box", "corner", "size"),
    [
        ([290, 140, 310, 160], [200, 100], [200, 100]),
        ([0, 240, 30, 300], [0, 180], [240, 120]),
        ([-50, 0, 400, 900], [0, 0], [600, 300]),
    ],
)
def test_small_boxes_are_shown_in_a_part_of_their_image(box, corner, size):
    assert np.array_equal(_view(np.array([box]), np.array([600, 300])), [corner, size])
