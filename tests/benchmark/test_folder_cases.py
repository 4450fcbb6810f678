from dataclasses import replace

from sgg_d2.benchmark.cases import GROUPS, Setting
from tests.support import read_lines


def test_the_model_alone_and_the_whole_folder_are_timed(saved, tmp_path):
    setting = Setting(tmp_path, "cpu", 1, ["PREDICT.DETECTOR", str(saved("owlvit"))])
    for case in GROUPS["folder"]:
        measured = replace(case, num_images=3, size=(80, 60)).measure(setting)
        assert measured.seconds > 0
        assert measured.facts == {"images": 3, "in a batch": 1}
    graphs = read_lines(tmp_path / "folder_graphs" / "graphs.jsonl")
    assert [(x["width"], x["height"]) for x in graphs] == [(80, 60)] * 3
