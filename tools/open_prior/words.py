"""Ties tens of thousands of English words to their nearest anchors, with a text encoder.

The encoder is OWL-ViT's, which has learnt from pictures what things are. With it "parka" is near
"coat", where a sentence encoder goes by spelling and finds "parking lot".
"""

import re
from collections.abc import Sequence
from importlib import resources
from itertools import groupby
from pathlib import Path

import spacy
import torch
from detectron2.data.datasets.lvis_v1_categories import LVIS_CATEGORIES
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from sgg_d2.modeling.lexicon import plain, singular_forms
from sgg_d2.modeling.predictors.open_prior import ANCHORS_PER_WORD
from sgg_d2.utils.progress import progress

ENCODER = "google/owlvit-base-patch32"
OTHER_TOKENIZER = "google-bert/bert-base-uncased"
LEMMATISER = "en_core_web_sm"
TEMPERATURE = 0.06
# A word that is less like every anchor is left out: better reported as unknown than misread.
LEAST_COSINE = 0.3
# These say nothing of a thing, so a label such as "class 7" is reported as unknown.
PLACEHOLDERS = {
    *("background", "category", "class", "entity", "instance", "item", "label", "misc", "none"),
    *("null", "obj", "object", "other", "stuff", "thing", "type", "unknown", "unlabeled"),
    *("and", "for", "from", "the", "with"),
}


def list_words(anchors: Sequence[str]) -> list[str]:
    """Two tokenizers' whole words, a lemmatiser's nouns, and LVIS's and ImageNet-21k's classes."""
    tokens = [x[:-4] for x in AutoTokenizer.from_pretrained(ENCODER).vocab if x.endswith("</w>")]
    tokens += AutoTokenizer.from_pretrained(OTHER_TOKENIZER).vocab
    lookups = spacy.load(LEMMATISER).get_pipe("lemmatizer").lookups
    nouns = set(lookups.get_table("lemma_index")["noun"])
    words = {word for word in [*tokens, *nouns] if re.fullmatch("[a-z]+", word)}

    lemmas = resources.files("timm.data") / "_info" / "imagenet_synset_to_lemma.txt"
    names = [x for line in lemmas.read_text().splitlines() for x in line.split("\t")[1].split(",")]
    names += [name.partition("(")[0] for each in LVIS_CATEGORIES for name in each["synonyms"]]
    # Names with capitals are mostly Latin. Of a phrase, the last word is kept.
    words |= {plain(name).split()[-1] for name in names if name.islower()}

    known, singular = set(anchors), words | PLACEHOLDERS
    return sorted(
        word
        for word in words - PLACEHOLDERS
        if 2 < len(word) <= 16
        # A plural is found by its singular, unless it is a noun of its own, as "specs" is.
        and (word in nouns or not (word.endswith("s") and word[:-1] in singular))
        and not set(singular_forms(word)) & known
    )


def nearest_anchors(
    words: Sequence[str], anchors: Sequence[str], cache: Path | None = None
) -> tuple[list[str], Tensor, Tensor]:
    """Finds the anchors that each word is most like.

    Args:
        cache: a file that keeps the embeddings, which are most of the time of a fit.

    Returns:
        The W words that are like any anchor, (W, ANCHORS_PER_WORD) the rows of their nearest
        anchors, and the shares of those out of 255.
    """
    # Bare names did better on validation data than "a photo of a ..." or the mean of both.
    names = [*anchors, *words]
    embedded = torch.load(cache) if cache and cache.exists() else {}
    if new := sorted(set(names) - embedded.keys()):
        embedded |= _embed(new)
        if cache:
            torch.save(embedded, cache)
    vectors = torch.stack([embedded[name] for name in names]).float()
    # Without what all things share, vague anchors such as "machine" attract fewer words.
    vectors = normalize(vectors - vectors[: len(anchors)].mean(dim=0))
    cosines, nearest = (vectors[len(anchors) :] @ vectors[: len(anchors)].T).topk(ANCHORS_PER_WORD)
    rows = (cosines[:, 0] >= LEAST_COSINE).nonzero()[:, 0]
    shares = (cosines[rows] / TEMPERATURE).softmax(dim=1) * 255
    return [words[row] for row in rows], nearest[rows], shares.round()


@torch.no_grad()
def _embed(names: Sequence[str]) -> dict[str, Tensor]:
    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    texts = tokenizer(list(names), truncation=True)["input_ids"]
    by_length = sorted(zip(texts, names, strict=True), key=lambda each: len(each[0]))
    embedded: dict[str, Tensor] = {}
    with progress(None, "Encoding words", total=len(names), unit="word") as bar:
        for _, group in groupby(by_length, key=lambda each: len(each[0])):
            tokens, own_names = zip(*group, strict=True)
            vectors = []
            for batch in torch.tensor(tokens).split(256):
                vectors.append(model.get_text_features(batch).pooler_output)
                bar.update(len(batch))
            embedded |= zip(own_names, normalize(torch.cat(vectors)).half(), strict=True)
    return embedded
