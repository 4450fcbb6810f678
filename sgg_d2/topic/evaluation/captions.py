"""All figures for image captions."""

import math
from collections.abc import Sequence
from statistics import fmean

from sgg_d2.errors import InputError
from sgg_d2.topic.evaluation.meteor import Meteor
from sgg_d2.topic.evaluation.spice import spice_score
from sgg_d2.topic.evaluation.word_overlap import bleu, cider_d, rouge_l
from sgg_d2.topic.text import normalize_text, tokenize
from sgg_d2.utils import checks

_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
CAPTION_METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr-D", "SPICE")


def score_captions(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    meteor: Meteor | None = None,
    spice: bool = False,
) -> dict[str, float]:
    """The figures times 100, with NaN for those that are unavailable.

    Args:
        candidates: one caption for each image.
        references: the captions that people wrote for each. An image with none is skipped.
    """
    if len(candidates) != len(references):
        raise InputError(f"{len(candidates)} candidates, but references for {len(references)}")
    written, wanted = [], []
    for candidate, own in zip(candidates, references, strict=True):
        listed = checks.as_list(own, "the references of an image")
        if texts := list(filter(None, map(normalize_text, listed))):
            written.append(normalize_text(candidate))
            wanted.append(texts)

    figures = dict.fromkeys(CAPTION_METRICS, math.nan)
    if written:
        words = list(map(tokenize, written)), [list(map(tokenize, own)) for own in wanted]
        figures.update(zip(_BLEU, bleu(*words), strict=True))
        figures["ROUGE-L"] = fmean(map(rouge_l, *words))
        figures["CIDEr-D"] = fmean(cider_d(*words))
        if meteor:
            figures["METEOR"] = meteor.corpus_score(written, wanted)
        if spice:
            figures["SPICE"] = spice_score(written, wanted)
    return {name: 100 * value for name, value in figures.items()}
