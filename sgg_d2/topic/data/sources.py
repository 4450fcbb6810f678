"""Topic data sets by name: SOURCE[+CAPTIONS.json]."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats import open_dataset
from sgg_d2.errors import InputError, abridged
from sgg_d2.topic.data.coco_captions import CocoCaptions, caption_files_beside
from sgg_d2.topic.data.preparation import MentionCounter, prepare
from sgg_d2.topic.text import MAX_WORDS
from sgg_d2.utils.files import PathLike

logger = logging.getLogger(__name__)


def load_topic_dataset(
    name: PathLike, *, max_words: int = MAX_WORDS, count_mentions: MentionCounter | None = None
) -> Annotations:
    """Loads anything that `load_dataset` does, and applies `prepare`.

    "+FILE.json" after the name gives images without captions those of a COCO caption file, by
    file name. COCO's own instances_X.json finds the captions_X.json beside it.
    """
    from detectron2.data import DatasetCatalog, MetadataCatalog

    from sgg_d2.data.catalog import load_dataset

    source, caption_files = _parse(str(name))
    annotations = load_dataset(source)
    if not caption_files:
        if source in DatasetCatalog:
            files = [Path(MetadataCatalog.get(source).get("json_file", ""))]
        else:
            files = [part.path for part in open_dataset(source).parts]
        caption_files = caption_files_beside(files)
    if caption_files:
        annotations = _with_captions(annotations, caption_files)
    return prepare(annotations, max_words=max_words, count_mentions=count_mentions)


def _parse(name: str) -> tuple[str, list[Path]]:
    """A + may also be part of either path."""
    name = os.path.expanduser(name)
    if name.lower().endswith(".json") and not os.path.exists(name):
        cuts = [at for at, character in enumerate(name) if character == "+"]
        for at in cuts:
            captions = Path(os.path.expanduser(name[at + 1 :]))
            if captions.is_file() or at == cuts[-1]:
                return name[:at], [captions]
    return name, []


def _with_captions(annotations: Annotations, files: Sequence[Path]) -> Annotations:
    captions = CocoCaptions(files)
    records = [
        record | {"captions": record.get("captions") or captions.of_file(record["file_name"])}
        for record in annotations.records
    ]
    num_captioned = sum(bool(record["captions"]) for record in records)
    if records and not num_captioned:
        example = Path(annotations.records[0]["file_name"]).name
        raise InputError(f"{abridged(files)}: has no caption for any image, such as {example}")
    logger.info(
        "With %s, %d of %d images have captions", files[0].name, num_captioned, len(records)
    )
    return Annotations(records, annotations.vocabulary)
