"""Fits the built-in relation model, and writes its checkpoint into the package.

Usage: python -m tools.open_prior.fit DATA [--output FILE] [--cache FILE]

It takes about 5 minutes on one core, and needs the extras `timm` and `spacy`, with spaCy's
en_core_web_sm. Of DATA it reads only what may be shipped, which sgg_d2/weights/CREDITS.md names:

    vg150/triplet_counts.tsv     The columns subject, predicate, object, and train for its count
    vg_geometry/relations.jsonl  Visual Genome's boxes and relations, whose labels are not read
    vcoco/{train,val}.jsonl      V-COCO, whose predicates are a verb and a role, as in "sit instr"
    depth_order/val.jsonl        The predicates "closer than" and "occludes" of 2.5VRD
"""

import argparse
import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model
from detectron2.utils.file_io import PathManager
from torch import Tensor

from sgg_d2 import compat, model_zoo
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS, METADATA_KEY, Metadata, save_checkpoint
from sgg_d2.data.datasets import sized_for
from sgg_d2.modeling.features.layout import CUES, LEARNT_CUES
from tools.open_prior.cues import STEPS, fit_cues
from tools.open_prior.rates import Rates
from tools.open_prior.tables import Tables, items
from tools.open_prior.words import list_words, nearest_anchors

# Layout and labels are not independent evidence, so learnt ratios count for less than in full.
LAYOUT_POWER = 0.7
DAMPING = 0.3
# Turns rates into odds. It calibrates the scores.
ODDS = 4.0


def fit(
    data: Path,
    output: Path,
    cache: Path | None = None,
    words: Sequence[str] | None = None,
    steps: int = STEPS,
) -> None:
    """Writes the checkpoint. Fewer `words` and `steps` make a quick and poorer one."""
    tables = Tables.read()
    rates = Rates(data, tables)
    words = list_words(rates.anchors) if words is None else words
    words, word_anchors, word_shares = nearest_anchors(words, rates.anchors, cache)
    triplets = np.argwhere(rates.table)
    knowledge = {
        "text": _lexicon_text(tables, rates.anchors, words),
        "anchor_kinds": torch.from_numpy(rates.anchor_kinds),
        "word_anchors": word_anchors,
        "word_shares": word_shares,
        "triplets": torch.from_numpy(triplets),
        "rates": torch.from_numpy(rates.table[tuple(triplets.T)]),
        "damping": torch.tensor(DAMPING),
        **_concept_tensors(tables),
        **fit_cues(data, steps).state_dict(prefix="cues."),
    }

    cfg = model_zoo.get_config("custom/open_prior", opts=["PREDICT.SHORT", True])
    cfg = sized_for(cfg, tables.defaults)
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.OPEN_PRIOR.SIZES.update(
        TEXT_BYTES=len(knowledge["text"]),
        ANCHORS=len(rates.anchors),
        WORDS=len(words),
        KINDS=len(rates.table),
        CONCEPTS=len(tables.concepts),
        RATES=len(triplets),
    )
    model = build_model(cfg)
    predictor = model.roi_heads.relation.predictor
    # Rounded first, so that what is derived from the tables fits them as they are stored.
    predictor.knowledge.load_state_dict({key: _packed(x) for key, x in knowledge.items()})
    predictor.load_renamed(predictor.state_dict(), tables.defaults)
    weights = model.state_dict()
    for key, value in weights.items():
        if ".knowledge." in key:
            weights[key] = _packed(value)
    metadata = Metadata(cfg.dump(), tables.defaults)
    save_checkpoint(output, {"model": weights, METADATA_KEY: metadata.state_dict()})


def _lexicon_text(tables: Tables, anchors: Sequence[str], words: Sequence[str]) -> Tensor:
    concepts = [
        {"name": name, "parent": entry.get("parent")}
        | {key: items(entry.get(key, "")) for key in ("says", "reversed")}
        for name, entry in tables.concepts.items()
    ]
    content = {"anchors": anchors, "words": words, "concepts": concepts}
    text = json.dumps(content, separators=(",", ":"))
    return torch.tensor(list(zlib.compress(text.encode(), 9)), dtype=torch.uint8)


def _concept_tensors(tables: Tables) -> dict[str, Tensor]:
    entries = list(tables.concepts.values())
    powers = torch.zeros(2, len(CUES), len(entries))
    for column, entry in enumerate(entries):
        for cue, power in entry["layout"].items():
            name = cue.removeprefix("~")
            share = LAYOUT_POWER if name in LEARNT_CUES else 1
            powers[int(name != cue), CUES.index(name), column] = power * share
    return {
        "cue_powers": powers.flatten(0, 1),
        "floors": torch.tensor([entry.get("floor", 0) / 1000 for entry in entries]),
        "log_weights": torch.tensor([ODDS * entry.get("weight", 1) for entry in entries]).log(),
    }


def _packed(value: Tensor) -> Tensor:
    """In 16 bits or fewer. Loading widens it again."""
    if value.dtype == torch.uint8:
        return value
    return value.half() if value.is_floating_point() else value.short()


def main() -> None:
    compat.silence_file_telemetry()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=PathManager.get_local_path(BUILT_IN_WEIGHTS))
    parser.add_argument("--cache", type=Path, help="keeps the words' embeddings for the next fit")
    args = parser.parse_args()
    fit(args.data, args.output, args.cache)
    print(f"Wrote {args.output}: {args.output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
