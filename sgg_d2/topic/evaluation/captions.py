"""Scores image captions, with BLEU, ROUGE-L and CIDEr-D as COCO's benchmark defines them.

Text is split as in training, by `words.tokenize`, and not by the PTB tokeniser of that benchmark.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from sgg_d2.errors import InputError
from sgg_d2.topic.evaluation.java import Meteor, spice_score
from sgg_d2.topic.text import normalize_text, tokenize
from sgg_d2.utils import checks

Words = Sequence[str]
_Ngram = tuple[str, ...]
_Vector = dict[_Ngram, float]

_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6


def bleu(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """Returns BLEU-1 to BLEU-4 of a corpus, from 0 to 1.

    Args:
        candidates: the words of one caption for each image.
        references: the words of each image's annotated captions.
    """
    matched, written, expected_length = Counter[int](), Counter[int](), 0
    for candidate, truths in zip(candidates, references, strict=True):
        expected_length += min(map(len, truths), key=lambda n: (abs(n - len(candidate)), n))
        for order in _ORDERS:
            counts, allowed = _ngrams(candidate, order), Counter[_Ngram]()
            for reference in truths:
                allowed |= _ngrams(reference, order)
            matched[order] += (counts & allowed).total()
            written[order] += counts.total()
    brevity = min(1, math.exp(1 - expected_length / written[1])) if written[1] else 0
    precisions = [(matched[order] + 1e-15) / (written[order] + 1e-9) for order in _ORDERS]
    return [brevity * math.prod(precisions[:order]) ** (1 / order) for order in _ORDERS]


def rouge_l(candidate: Words, references: Sequence[Words]) -> float:
    """Returns one image's ROUGE-L. Precision and recall may come from different references."""
    common = [(n, len(truth)) for truth in references if (n := _common_length(candidate, truth))]
    if not common:
        return 0.0
    precision = max(shared for shared, _ in common) / len(candidate)
    recall = max(shared / length for shared, length in common)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def cider_d(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """Returns the CIDEr-D of each image. The arguments are those of `bleu`.

    An n-gram weighs more the fewer of these images have it, so a single image scores 0.
    """
    num_images_with = Counter[_Ngram]()
    for truths in references:
        num_images_with.update({g for text in truths for n in _ORDERS for g in _ngrams(text, n)})

    def vector(words: Words, order: int) -> _Vector:
        return {
            ngram: count * math.log(len(references) / max(1, num_images_with[ngram]))
            for ngram, count in _ngrams(words, order).items()
        }

    def similarity(candidate: Words, reference: Words) -> float:
        penalty = math.exp(-((len(candidate) - len(reference)) ** 2) / (2 * _CIDER_SIGMA**2))
        cosines = (_clipped_cosine(vector(candidate, n), vector(reference, n)) for n in _ORDERS)
        return penalty * fmean(cosines)

    return [
        10 * fmean(similarity(candidate, reference) for reference in truths)
        for candidate, truths in zip(candidates, references, strict=True)
    ]


def _ngrams(words: Words, order: int) -> Counter[_Ngram]:
    return Counter(tuple(words[start : start + order]) for start in range(len(words) - order + 1))


def _common_length(first: Words, second: Words) -> int:
    """Returns the length of the longest common subsequence."""
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for at, other in enumerate(second):
            row.append(above[at] + 1 if word == other else max(above[at + 1], row[at]))
    return row[-1]


def _clipped_cosine(candidate: _Vector, reference: _Vector) -> float:
    norms = math.hypot(*candidate.values()) * math.hypot(*reference.values())
    product = sum(min(candidate.get(g, 0), weight) * weight for g, weight in reference.items())
    return product / norms if norms else 0.0


_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
CAPTION_METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr-D", "SPICE")


def score_captions(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    meteor: Meteor | None = None,
    spice: bool = False,
) -> dict[str, float]:
    """Computes all of `CAPTION_METRICS` for a corpus.

    Args:
        candidates: one caption for each image.
        references: the annotated captions of each image. An image with none is skipped.
        meteor: the scorer to use, or None to leave METEOR out.
        spice: whether to compute SPICE.

    Returns:
        The figures times 100, with NaN for those that are unavailable.
    """
    if len(candidates) != len(references):
        raise InputError(f"{len(candidates)} candidates, but references for {len(references)}")
    written, wanted = [], []
    for candidate, truths in zip(candidates, references, strict=True):
        listed = checks.as_list(truths, "the references of an image")
        if texts := list(filter(None, map(normalize_text, listed))):
            written.append(normalize_text(candidate))
            wanted.append(texts)

    figures = dict.fromkeys(CAPTION_METRICS, math.nan)
    if written:
        words = list(map(tokenize, written)), [list(map(tokenize, truths)) for truths in wanted]
        figures.update(zip(_BLEU, bleu(*words), strict=True))
        figures["ROUGE-L"] = fmean(map(rouge_l, *words))
        figures["CIDEr-D"] = fmean(cider_d(*words))
        if meteor:
            figures["METEOR"] = meteor.corpus_score(written, wanted)
        if spice:
            figures["SPICE"] = spice_score(written, wanted)
    return {name: 100 * value for name, value in figures.items()}
