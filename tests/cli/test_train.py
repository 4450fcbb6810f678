import shutil

from sgg_d2.cli import main


def test_training_on_missing_images_fails_before_it_writes(trained, world, tmp_path, capsys):
    shutil.copy(world / "train.jsonl", tmp_path)
    opts = ["DATASETS.TRAIN", str(tmp_path / "train.jsonl"), "OUTPUT_DIR", str(tmp_path / "out")]
    assert main(["train", "--config-file", str(trained("predcls") / "config.yaml"), *opts]) == 1
    assert "train.jsonl: 24 of 24 images are missing" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
