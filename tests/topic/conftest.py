from functools import cache

import pytest


@pytest.fixture(scope="session")
def topic_world(tmp_path_factory):
    """A few drawn scenes with captions. Do not change the files."""
    from sgg_d2.topic.demo.world import write_topic_world

    folder = tmp_path_factory.mktemp("topic_world")
    write_topic_world(folder, {"train": 24, "val": 3, "test": 4})
    return folder


@pytest.fixture(scope="session")
def topic_weights(topic_world, tmp_path_factory):
    """Gives the checkpoint of a few training steps for one of the demo's configs."""
    from sgg_d2.topic import TopicTrainer
    from tests.topic.support import run_opts, tiny_config

    @cache
    def train(name):
        folder = tmp_path_factory.mktemp(name)
        opts = run_opts(topic_world, folder, train("captioner") if name == "importance" else "")
        if name == "captioner":  # Enough for whole sentences.
            opts += ["SOLVER.MAX_ITER", 40, "SOLVER.BASE_LR", 0.02, "TOPIC.PAIRS_PER_IMAGE", 64]
        if name == "top_relations":
            opts += ["TOPIC.GRAPHS", [str(topic_world / f"{x}.jsonl") for x in ("train", "test")]]
        TopicTrainer(tiny_config(name, *opts)).train()
        return folder / "model_final.pth"

    return train
