"""Topic scene graphs of any photograph, from pretrained models alone."""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from detectron2.utils.logger import log_first_n
from PIL import Image

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.base import ImageLike, as_rgb, with_bytes_read
from sgg_d2.api.finding import warn_without_int8
from sgg_d2.api.given import GivenObjects
from sgg_d2.api.selection import Selection
from sgg_d2.batch.checking import fingerprint
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.precision import inference_precision
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.data.caption_files import CaptionFile, as_captions
from sgg_d2.topic.importance import Triplets, sentence_of
from sgg_d2.topic.modeling.image_text import DEFAULT_IMAGE_TEXT_MODEL, ImageTextModel
from sgg_d2.topic.picture import draw_topic_graph
from sgg_d2.utils.files import PathLike

logger = logging.getLogger(__name__)

RANKINGS = ("importance", "captions", "image-text", "likelihood")
NOT_THE_PAPERS = "This is not the trained importance head of Wang, Wang and Chen (ICCV 2021)."
# Only the likeliest so many triplets are ranked, unless more are asked for: all of 100 objects.
_NUM_CANDIDATES = 10_000
_LOADING = threading.Lock()  # Not an attribute, which would stop a predictor from being pickled.


class PretrainedTopicPredictor:
    """Gives a scene graph model's relations as sentences, with the most important first.

    Importance comes from the caller's captions, or else from an image-text model. It is not the
    paper's trained head. `TopicPredictor.pretrained` makes one, and threads may share it.

    Args:
        triplets: finds or checks the objects, and predicts their predicates.
        ranking: "importance" goes by the captions where there are any, and otherwise by the
            image-text model. "captions" does without that model, and "image-text" without the
            captions. "likelihood" keeps the order and the scores of `triplets`.
        image_text_model: the hub name or the folder of a SigLIP or CLIP model. It is loaded when
            the first image needs it.
    """

    def __init__(
        self,
        triplets: SceneGraphPredictor,
        ranking: str | None = None,
        image_text_model: PathLike | None = None,
    ) -> None:
        self.triplets, self.ranking = triplets, RANKINGS[0] if ranking is None else ranking
        if self.ranking not in RANKINGS:
            raise unknown_name("ranking", self.ranking, RANKINGS)
        if image_text_model is not None and not self.needs_image_text(()):
            raise InputError(
                f"the ranking {self.ranking!r} uses no image-text model; leave one out"
            )
        self.image_text_name = os.fspath(
            DEFAULT_IMAGE_TEXT_MODEL if image_text_model is None else image_text_model
        )
        self._image_text: ImageTextModel | None = None

    def __call__(
        self,
        image: ImageLike | None,
        boxes: Any = None,
        labels: Sequence[str] | Sequence[int] | None = None,
        top_k: int | Literal["default"] | None = "default",
        *,
        captions: str | Sequence[str] | None = None,
        graph_constraint: bool = True,
        min_score: float | None = None,
        merge_iou: float | None = None,
        short: bool | None = None,
        exif: bool = True,
        **options: Any,
    ) -> SceneGraph:
        """Finds the objects of an image, unless they are given, and says what matters about them.

        Args:
            image: a path, a file's bytes, a PIL image or an (H, W, 3) 8-bit BGR array. It may be
                None if boxes and labels are given and no image-text model is needed.
            top_k: lists the best so many relations, and None lists all. With the built-in model
                the default is a short graph: a few that are worth saying, without repeats.
            captions: one or more English descriptions of the image.
            boxes, labels, options, and the others: see `SceneGraphPredictor.__call__`.

        Returns:
            The graph, with the captions and with a sentence for each relation, best first.
        """
        image, captions = with_bytes_read(image), as_captions(captions)  # It is decoded twice.
        if options.get("pairs") is not None and top_k == "default":
            top_k = None
        of_pairs = options.get("relation_nms"), options.get("predicates_per_pair")
        selection = self.triplets.selection(
            top_k, graph_constraint, min_score, merge_iou, short, *of_pairs
        )
        rgb = None
        if self.needs_image_text(captions):
            if image is None:
                raise InputError('without captions the image is needed, or ranking="captions"')
            rgb = as_rgb(image, exif)
        if self.ranking != "likelihood":
            message = f"Ranking by captions or a pretrained image-text model. {NOT_THE_PAPERS}"
            log_first_n(logging.INFO, message, name=__name__)
        count = _candidates_for(selection).top_k
        graph = self.triplets(
            image, boxes, labels, count, graph_constraint=graph_constraint, exif=exif, **options
        )
        return self.rank(replace(graph, captions=captions), rgb, selection, boxes is not None)

    def uses_captions(self, captions: Sequence[str]) -> bool:
        """Says whether an image with these captions is ranked by them."""
        return bool(captions) and self.ranking in ("importance", "captions")

    def needs_image_text(self, captions: Sequence[str]) -> bool:
        """Says whether an image with these captions is ranked by the image-text model."""
        return self.ranking in ("importance", "image-text") and not self.uses_captions(captions)

    def load_image_text_model(self) -> ImageTextModel:
        """Loads the image-text model now, and not at the first image that needs it."""
        with _LOADING:
            if self._image_text is None:
                cfg = self.triplets.cfg
                settings = cfg.MODEL.DEVICE, inference_precision(cfg)
                self._image_text = ImageTextModel(self.image_text_name, *settings)
                warn_without_int8(cfg, self._image_text.name)
        return self._image_text

    def rank(
        self,
        graph: SceneGraph,
        rgb: np.ndarray | None,
        selection: Selection,
        are_objects_given: bool = True,
    ) -> SceneGraph:
        """Makes a topic graph of a graph whose scores are likelihoods.

        Args:
            graph: has all the candidates, and any captions.
            rgb: its (H, W, 3) image, which may be None unless `needs_image_text`.
            selection: which relations to list.
            are_objects_given: if not, a short graph keeps only the objects that it relates.
        """
        if not graph.relations:
            return graph
        triplets = Triplets(graph)
        graph = triplets.ranked(*self._scores(triplets, rgb), short=selection.short)
        graph = graph.shortened(selection.top_k, selection.min_score, selection.merge_iou)
        graph.relations = [replace(x, sentence=sentence_of(graph, x)) for x in graph.relations]
        if selection.short and not are_objects_given:
            return graph.without_unrelated_objects()
        return graph

    def _scores(
        self, triplets: Triplets, rgb: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the (R,) scores and, if captions decide, how many mention each triplet."""
        captions, counts = triplets.graph.captions, None
        if self.ranking == "likelihood":
            return triplets.likelihoods, None
        if self.uses_captions(captions):
            weights, counts = triplets.by_captions(captions)
        elif self.needs_image_text(captions):
            assert rgb is not None
            weights = triplets.by_image_text(partial(self.load_image_text_model(), rgb))
        else:
            weights = triplets.by_size()
        weights = triplets.without_repeats(weights)
        return weights / weights.sum(), counts


def _candidates_for(selection: Selection) -> Selection:
    """Returns what to take from the scene graph model, for `selection` to choose among."""
    count = None if selection.top_k is None else max(selection.top_k, _NUM_CANDIDATES)
    return Selection(count, selection.graph_constraint)


class PretrainedTopicRun(FolderRun):
    """A `FolderRun` whose graphs are those of a `PretrainedTopicPredictor`.

    Args:
        predictor, requests, folder, settings: see `FolderRun`.
        captions: a `CaptionFile`'s path. It serves the images whose records have no captions.
        ranking, image_text_model: see `PretrainedTopicPredictor`.
    """

    def __init__(
        self,
        predictor: SceneGraphPredictor,
        requests: Sequence[Request],
        folder: Path,
        settings: RunSettings | None = None,
        *,
        captions: PathLike | None = None,
        ranking: str | None = None,
        image_text_model: PathLike | None = None,
    ) -> None:
        self.topics = PretrainedTopicPredictor(predictor, ranking, image_text_model)
        images = (request.path for request in requests)
        is_shard = bool(settings and settings.shard)
        self._caption_file = None if captions is None else CaptionFile(captions, images, is_shard)
        super().__init__(predictor, requests, folder, settings)
        if captions is not None:
            self.other_inputs.append(captions)
        all_captions = (self._captions_of(request, request.frame) for request in requests)
        by_captions = sum(map(self.topics.uses_captions, all_captions))
        uses_model = by_captions < len(requests) and self.topics.needs_image_text(())
        self._report(by_captions, uses_model)
        if uses_model:
            self.topics.load_image_text_model()  # Any problem shows before the long work.

    def needs_image(self, request: Request, given: GivenObjects | None) -> bool:
        is_compared = self.topics.needs_image_text(self._captions_of(request, request.frame))
        return is_compared or super().needs_image(request, given)

    def make_graph(
        self,
        output: Any,
        given: GivenObjects | None,
        request: Request,
        frame: int | None,
        rgb: np.ndarray | None,
    ) -> SceneGraph:
        selection = self.settings.selection
        graph = self.predictor.to_graph(output, given, _candidates_for(selection))
        graph.captions = self._captions_of(request, frame)
        return self.topics.rank(graph, rgb, selection, are_objects_given=given is not None)

    def draw(self, rgb: np.ndarray, graph: SceneGraph, output: Any) -> Image.Image:
        return draw_topic_graph(rgb, graph)

    def describe(self) -> dict[str, object]:
        of_records = [x.given.captions for x in self.requests if x.given and x.given.captions]
        of_file = self._caption_file and self._caption_file.by_name
        return super().describe() | {
            "ranking": self.topics.ranking,
            "image-text model": self.topics.image_text_name,
            "captions": fingerprint([of_records, of_file]),
        }

    def _report(self, by_captions: int, uses_model: bool) -> None:
        others = "likelihood" + " and size" * (self.topics.ranking != "likelihood")
        counts = {
            "their captions": by_captions,
            self.topics.image_text_name if uses_model else others: len(self.requests) - by_captions,
        }
        parts = [f"{n:,} file{'s' * (n != 1)} by {what}" for what, n in counts.items() if n]
        logger.info("Ranking the relations of %s. %s", " and ".join(parts), NOT_THE_PAPERS)

    def _captions_of(self, request: Request, frame: int | None) -> list[str]:
        captions = as_captions(request.given.captions) if request.given else []
        if captions or self._caption_file is None:
            return captions
        return self._caption_file.of(request.path, frame)
