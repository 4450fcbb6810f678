"""One file, so that one METEOR process serves all of its tests."""

import math
import random
import subprocess
import sys
from dataclasses import replace
from itertools import permutations
from statistics import fmean

import numpy as np
import pytest

from sgg_d2.data import read_annotations
from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.topic.evaluation import (
    CaptionEvaluator,
    RelationalCaptionEvaluator,
    RelationalCaptionMetrics,
    evaluators,
    format_results,
    java,
    score_captions,
    shared_meteor,
)
from sgg_d2.topic.evaluation.captions import cider_d, rouge_l
from sgg_d2.topic.evaluation.relational import average_precision, reference_recall
from sgg_d2.topic.text import WordVocabulary
from sgg_d2.utils.imports import MissingDependencyError
from tests.support import write_lines

CANDIDATES = ["a man riding a wave", "a zebra is eating grass", "a horse is near the building"]
REFERENCES = [
    ["a man is riding a wave on a surfboard", "a surfer rides a large wave"],
    ["two zebras are eating grass in a field", "zebras grazing on the grass"],
    ["a horse is pulling a cart down the street", "a brown horse pulls a wagon"],
]
RIDING, ON = "the man is riding the horse", "the man is on the horse"
SENTENCES = [RIDING, ON, "the hat is on the man", "the tree has the leaf", "sky", "<UNK> hat"]
LANGUAGE = (0, 0.05, 0.1, 0.15, 0.2, 0.25)


def close(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def meteor():
    if not (scorer := shared_meteor()):
        pytest.skip("METEOR needs pycocoevalcap and Java")
    yield scorer
    scorer.close()
    assert scorer._process.poll() is not None
    with pytest.raises(ChildProcessError, match="has stopped"):
        scorer.score("a new", ["question"])


def test_values_of_the_standard_scorers():
    words = (
        [text.split() for text in CANDIDATES],
        [[r.split() for r in texts] for texts in REFERENCES],
    )
    assert list(map(rouge_l, *words)) == close([0.679287, 0.295400, 0.514768])
    assert cider_d(*words) == close([1.943837, 1.069527, 1.240727])
    figures = {name: value / 100 for name, value in score_captions(CANDIDATES, REFERENCES).items()}
    assert [figures[f"BLEU-{n}"] for n in (1, 2, 3)] == close([0.704560, 0.552702, 0.385736])
    assert figures["BLEU-4"] == pytest.approx(5.268e-5, rel=1e-3)
    assert [figures["ROUGE-L"], figures["CIDEr-D"]] == close([0.496485, 1.418030])
    assert math.isnan(figures["METEOR"])


def test_random_captions_agree_with_pycocoevalcap():
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    draw = random.Random(0)
    texts = [" ".join(draw.choices("abcde", k=draw.randint(1, 12))) for _ in range(200)]
    written = {at: [texts[at]] for at in range(0, 200, 5)}
    truth = {at: texts[at + 1 : at + draw.randint(2, 5)] for at in written}
    ours = score_captions([texts[0] for texts in written.values()], list(truth.values()))
    theirs = [
        *Bleu().compute_score(truth, written, verbose=0)[0],
        *(scorer.compute_score(truth, written)[0] for scorer in (Rouge(), Cider())),
    ]
    assert [value / 100 for value in ours.values() if not math.isnan(value)] == close(theirs)


def test_empty_captions():
    assert score_captions(["", "dog"], [["a cat"], []])["BLEU-1"] == 0
    assert all(map(math.isnan, score_captions(["dog"], [["..."]]).values()))
    with pytest.raises(InputError, match="references of an image must be a list"):
        score_captions(["dog"], ["a dog"])


def test_meteor_values(meteor):
    assert list(map(meteor.score, CANDIDATES, REFERENCES)) == close([0.341935, 0.315049, 0.159667])
    assert score_captions(CANDIDATES, REFERENCES, meteor=meteor)["METEOR"] / 100 == close(0.266285)
    assert [meteor.score(RIDING, [ON]), meteor.score(ON, [RIDING])] == close([0.437302, 0.384975])
    assert (meteor.score(ON, []), meteor.score(ON, [RIDING, ON])) == (0, 1)
    assert shared_meteor() is meteor


def test_meteor_takes_any_text(meteor):
    assert meteor.score("", [ON]) == meteor.score(ON, [""]) == meteor.score("", [""]) == 0
    assert meteor.score("The man ||| is riding\nthe horse.", [ON]) == close(0.437302)
    assert meteor.score("café 猫", ["Café 猫"]) == 1
    assert meteor.corpus_score([ON, ""], [[ON], [ON]]) == close(0.5 / (0.85 + 0.15 * 0.5))


def test_meteor_is_unavailable_without_java(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    assert java._start_once.__wrapped__() is None
    assert "unavailable: Java is not installed" in caplog.text


def test_spice_is_not_even_imported_without_its_archives(tmp_path, monkeypatch):
    monkeypatch.setattr(java, "scorer_folder", lambda name: tmp_path)
    monkeypatch.setattr(java, "_can_run", java._can_run.__wrapped__)
    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.spice", None)
    assert math.isnan(score_captions(CANDIDATES, REFERENCES, spice=True)["SPICE"])

    (tmp_path / "lib").mkdir()
    for suffix in ("", "-models"):
        (tmp_path / f"lib/stanford-corenlp-3.6.0{suffix}.jar").touch()
    program = tmp_path / "java"
    program.touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    program.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_392\"' >&2")
    java.check_spice()
    program.write_text("#!/bin/sh\necho 'openjdk version \"17.0.15\"' >&2")
    with pytest.raises(MissingDependencyError, match="version 8 to 14"):
        java.check_spice()


def test_average_precision():
    hits = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0]])
    assert [average_precision(row, 4) for row in hits] == close([0.426667, 0.255, 1, 0])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.95])
def test_reference_recall_is_about_the_square(rate):
    hits = np.random.default_rng(0).random(10_000) < rate
    assert reference_recall(hits) == pytest.approx(rate**2, abs=0.02)


def graph(boxes, *relations):
    """Each relation is subject, object, sentence and importance."""
    return SceneGraph(
        [GraphObject(tuple(box), "thing") for box in boxes],
        [GraphRelation(s, "on", o, None, *text) for s, o, *text in relations],
    )


APART = [(20 * at, 0, 20 * at + 9, 9) for at in range(3)]
TRUTH = graph(APART, (0, 1, ON, 2), (1, 2, "sky", 0), (2, 0, ON, 1))


def test_important_pairs_need_no_sentences():
    metrics = RelationalCaptionMetrics((1, 2, 3))
    # With the far corner counted, this box has an IoU of exactly a half.
    predicted = graph([(0, 0, 9, 4), *APART[1:]], (1, 0), (0, 1), (2, 0))
    predicted.relations[2] = replace(predicted.relations[2], predicate="under")
    metrics.update(TRUTH, predicted)
    metrics.update(TRUTH, SceneGraph())
    results = metrics.compute(triplets=True)
    figures = results["important_relations"]
    assert [figures[f"important-R-ns@{k}"] for k in (1, 2, 3)] == [0, 25, 50]
    assert [figures[f"important-triplet-R@{k}"] for k in (1, 2, 3)] == [0, 25, 25]
    assert figures["reference-important-R-ns@3"] == close(51)
    assert math.isnan(figures["important-R@3"])
    text = " ".join(format_results(results).split())
    assert "Relational captions: n/a" in text
    assert "important-R@3 n/a n/a important-R-ns@3 50.00 51.00" in text


def test_without_important_relations_recall_is_undefined():
    metrics = RelationalCaptionMetrics()
    assert all(map(math.isnan, metrics.compute()["important_relations"].values()))
    metrics.update(graph(APART, (0, 1, ON, 0)), TRUTH)
    assert all(map(math.isnan, metrics.compute()["important_relations"].values()))


def test_figures_that_need_an_undecoded_sentence_are_unavailable(meteor):
    metrics = RelationalCaptionMetrics((1, 2), meteor)
    metrics.update(TRUTH, graph(APART, (0, 1, RIDING), (2, 0)))
    sentences, important = metrics.compute().values()
    assert important["important-R@1"] == 50
    assert all(map(math.isnan, [important["important-R@2"], *sentences.values()]))


def slow_ap(hits, count):
    found = np.cumsum(hits)
    points = [(tp, tp / rank) for rank, tp in enumerate(found, start=1)]
    return fmean(
        max((p for tp, p in points if 100 * tp >= t * count), default=0) for t in range(100)
    )


def slow_overlap(predicted, ours, truth, theirs):
    def pixels(box):
        return {(x, y) for x in range(box[0], box[2] + 1) for y in range(box[1], box[3] + 1)}

    ends = [(ours.subject, theirs.subject), (ours.object, theirs.object)]
    areas = [(pixels(predicted.objects[a].box), pixels(truth.objects[b].box)) for a, b in ends]
    return min(len(a & b) / len(a | b) for a, b in areas)


def random_image(draw):
    corners = [(draw.randrange(9), draw.randrange(3)) for _ in range(4)]
    boxes = [(x, y, x + 4, y + 4) for x, y in corners]
    pairs = list(permutations(range(4), 2))
    annotated = draw.choices(pairs, k=draw.randrange(5))
    truth = graph(boxes, *((*p, draw.choice(SENTENCES), draw.randrange(2)) for p in annotated))
    predicted = graph(boxes, *((*p, draw.choice(SENTENCES[1:])) for p in draw.sample(pairs, 9)))
    return truth, predicted, [-draw.random() for _ in predicted.relations]


def test_relational_figures_agree_with_plain_loops(meteor):
    draw, metrics = random.Random(1), RelationalCaptionMetrics((4,), meteor)
    of_truth, of_important, covered, claims = [], [], [], []
    for number in range(12):
        truth, predicted, likelihoods = image = random_image(draw)
        metrics.update(*image)
        for annotated in truth.relations:
            of_truth.append(meteor.score(annotated.sentence, predicted.sentences()))
            if annotated.importance:
                top = predicted.relations[:4]
                near = [
                    p.sentence for p in top if slow_overlap(predicted, p, truth, annotated) >= 0.5
                ]
                covered.append(bool(near))
                of_important.append(meteor.score(annotated.sentence, near))
        rows = []
        for rank in metrics.images[number].shuffled:
            ours = predicted.relations[rank]
            overlaps = [slow_overlap(predicted, ours, truth, g) for g in truth.relations] or [0]
            best = overlaps.index(max(overlaps))
            score = meteor.score(ours.sentence, truth.sentences()[best : best + 1])
            rows.append((likelihoods[rank], best, overlaps[best], score))
        claims += [(ll, (number, g), o, score, rows[g][2] == 0) for ll, g, o, score in rows]

    plain, reference = [], []
    for boxes in (0.2, 0.3, 0.4, 0.5, 0.6):
        for words in LANGUAGE:
            hits = [o >= boxes and score > words and not slip for _, _, o, score, slip in claims]
            reference.append(slow_ap(hits, len(of_truth)))
            hits, taken = [], set()
            for _, item, o, score, _ in sorted(claims, reverse=True):
                hits.append(o >= boxes and score > words and item not in taken)
                taken |= {item} if hits[-1] else set()
            plain.append(slow_ap(hits, len(of_truth)))

    def recalls(scores):
        hits = [[score > threshold for score in scores] for threshold in LANGUAGE]
        return fmean(map(fmean, hits)), fmean(slow_ap(row, len(row)) for row in hits)

    expected = {"mAP": fmean(plain), "reference-mAP": fmean(reference), "METEOR": fmean(of_truth)}
    for name, scores in (
        ("image-recall", of_truth),
        ("important-R@4", of_important),
        ("important-R-ns@4", covered),
        ("important-mean", None),
    ):
        both = recalls(scores) if scores else np.mean([recalls(of_important), recalls(covered)], 0)
        expected[name], expected[f"reference-{name}"] = both
    sentences, important = metrics.compute().values()
    assert {name: value / 100 for name, value in (sentences | important).items()} == close(expected)
    assert all(0 < value < 1 for value in expected.values())


@pytest.fixture
def dataset(tmp_path):
    graphs = [replace(TRUTH, captions=captions) for captions in (*REFERENCES, [])]
    records = [x.to_dict() | {"file_name": "a", "width": 60, "height": 10} for x in graphs]
    return read_annotations(write_lines(tmp_path / "test.jsonl", records))


def run(evaluator, image_ids):
    for at in image_ids:
        predicted = graph(APART, (at % 3, (at + 1) % 3, "the man is on the <UNK>"))
        output = {"graph": replace(predicted, captions=CANDIDATES[at:]), "log_likelihoods": [-at]}
        evaluator.process([{"image_id": at}], [output])
    return evaluator.evaluate()


def test_caption_evaluator_skips_images_without_captions(dataset):
    figures = run(CaptionEvaluator(dataset, meteor=False, spice=False), [3, 1, 0, 2])["captions"]
    assert figures["CIDEr-D"] / 100 == close(1.418030)
    with pytest.raises(InputError, match="image 7: is not in the data set"):
        run(CaptionEvaluator(dataset), [7])


def test_rare_words_are_unknown_in_the_truth_too(dataset, meteor):
    words = WordVocabulary(["the", "man", "is", "on", "sky"])
    results = run(RelationalCaptionEvaluator(dataset, words=words), range(4))
    assert results["relational_captions"]["METEOR"] == close(200 / 3)
    assert results["important_relations"]["important-R@20"] == close(100 * 3 / 8)


@pytest.mark.usefixtures("meteor")
def test_ranks_and_their_order_change_nothing(dataset, monkeypatch):
    whole, other = run(RelationalCaptionEvaluator(dataset), range(4)), []
    monkeypatch.setattr(evaluators.comm, "gather", lambda own: other.append(own) or other)
    run(RelationalCaptionEvaluator(dataset), [3, 1])
    assert run(RelationalCaptionEvaluator(dataset), [2, 1, 0]) == whole


def test_the_metrics_need_neither_torch_nor_detectron2():
    code = "import sys, sgg_d2.topic.evaluation; print(*{'torch', 'detectron2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
