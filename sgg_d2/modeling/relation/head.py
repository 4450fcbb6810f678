"""The trainable part of a scene graph model: from detections to losses or ranked relations.

In shapes there are N objects, P pairs, C classes and K predicates. Background comes last.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.debias import Scorings, TrainingMethods, TrainingPairs
from sgg_d2.debias.base import mean_cross_entropy
from sgg_d2.debias.collections import NO_PAIR_SEEN
from sgg_d2.errors import EmptyStartWarning, InputError
from sgg_d2.layers.boxes import (
    ContinuousBoxes,
    build_box_convention,
    encode_boxes,
    encode_pairs,
    overlapping,
)
from sgg_d2.modeling.features.scene import SceneTokens
from sgg_d2.modeling.features.visual import ObjectFeatures, UnionFeatures, build_visual_features
from sgg_d2.modeling.predictors import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.relation.layout_prior import LayoutPrior
from sgg_d2.modeling.relation.ranking import (
    ImagePairs,
    all_pairs,
    completed_options,
    given_pairs,
    in_sharing_order,
    label_objects,
    rank_pairs,
)
from sgg_d2.modeling.relation.sampling import PairSampler, SampledPairs
from sgg_d2.modeling.relation.screening import PairScreen
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures.instances import CallOptions, Detections, download, upload
from sgg_d2.structures.relation_nms import RelationNMS, Rivalry

logger = logging.getLogger(__name__)


class RelationHead(nn.Module):
    """Scores the predicates of the pairs of detections, whichever detector those come from.

    It serves all three tasks: labels are predicted unless `Detections.given_labels` is set. A
    prediction changes nothing in the head, so threads may share one.

    Attributes:
        scoring, strength, other_scorings, screen, relation_nms: the defaults of a call.
            `Detections.options` replaces them for one call; see `CallOptions`.
        has_started: whether `start_from` has run. It is saved, so that resuming and fine-tuning do
            not start the weights anew.
        has_seen_pair: whether `losses` has sampled an annotated pair, in this process.
    """

    has_started: Tensor

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        convention: ContinuousBoxes,
        object_features: ObjectFeatures | None,
        union_features: UnionFeatures | None,
        predictor: RelationPredictor,
        sampler: PairSampler,
        scorings: Scorings,
        scoring: str,
        strength: float | None = None,
        training_methods: TrainingMethods | None = None,
        layout_prior: LayoutPrior | None = None,
        late_nms_threshold: float = 0.5,
        pairs_per_chunk: int = 512,
        screen: PairScreen | None = None,
        scene_tokens: SceneTokens | None = None,
        relation_nms: bool = False,
        nms_settings: RelationNMS | None = None,
        is_multi_label: bool = False,
    ) -> None:
        """Puts a head together from its parts.

        Args:
            num_classes: the number of object classes, without background.
            convention: how the size and the overlap of boxes are measured.
            object_features, union_features: compute the visual features of objects and of pairs.
                Either is None if the predictor does not read it.
            predictor: turns those features into logits.
            sampler: chooses the pairs to train on.
            scorings: all the ways of turning logits into scores that the model offers.
            scoring: the name of the one that ranks the predictions.
            strength: of that scoring's correction. None is the scoring's default.
            training_methods: the debiasing methods that change the loss.
            layout_prior: gives logits from labels and boxes, to which the predictor's are added.
            late_nms_threshold: the IoU from which two detections cannot get the same label.
            pairs_per_chunk: how many pairs are scored at once in prediction, which bounds memory.
            screen: chooses the pairs of a crowded image that are scored. None scores all.
            scene_tokens: describes the whole image, if the predictor `reads_scene`.
            relation_nms: whether to rank with relation NMS.
            nms_settings: those of relation NMS, whether the head or a call turns it on.
            is_multi_label: whether every annotated predicate of a pair is learnt, each with a
                probability of its own.
        """
        super().__init__()
        self.num_classes = num_classes
        self.convention = convention
        self.object_features = object_features
        self.union_features = union_features
        self.scene_tokens = scene_tokens
        self.predictor = predictor
        self.layout_prior = layout_prior
        self.sampler = sampler
        self.is_multi_label = is_multi_label
        self.scorings = scorings
        self.scoring, self.strength = scoring, strength
        self.training_methods = training_methods or TrainingMethods({})
        if predictor.pair_feature_dim is not None:
            for method in (*scorings.by_name.values(), *self.training_methods.by_name.values()):
                method.expect_features(predictor.pair_feature_dim)
        self.other_scorings: Sequence[str] | None = None  # All that are ready, for evaluation.
        self.late_nms_threshold = late_nms_threshold
        self.pairs_per_chunk = pairs_per_chunk
        self.screen = screen or PairScreen(0)
        self.relation_nms, self.nms_settings = relation_nms, nms_settings or RelationNMS()
        self._unmatched = EmptyStartWarning(
            "no pair of objects matches an annotated relation, so no predicate is being learnt; "
            "check the detector and its classes"
        )
        self.has_seen_pair = False
        self.register_buffer("has_started", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        convention = build_box_convention(cfg)
        predictor = RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR)(cfg)
        object_features, union_features = build_visual_features(cfg, input_shape, predictor)
        if cfg.TEST.FAST and predictor.passes_messages:
            logger.warning(
                "%s passes messages along all pairs, so --fast leaves none out. It only runs the "
                "detector and the visual features in the fastest precision that the hardware has.",
                head.PREDICTOR,
            )
        scene_tokens = SceneTokens.build(cfg, input_shape) if predictor.reads_scene else None
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "convention": convention,
            "object_features": object_features,
            "union_features": union_features,
            "scene_tokens": scene_tokens,
            "layout_prior": LayoutPrior.build(cfg),
            "predictor": predictor,
            "sampler": PairSampler(
                head.NUM_PREDICATES,
                head.PAIRS_PER_IMAGE,
                head.POSITIVE_FRACTION,
                head.PAIRS_PER_RELATION,
                head.OVERLAPPING_PAIRS_ONLY,
            ),
            "scorings": Scorings.build(cfg, predictor.has_branches),
            "scoring": head.SCORING,
            "strength": head.STRENGTH,
            "training_methods": TrainingMethods.build(cfg),
            "is_multi_label": head.MULTI_LABEL,
            "late_nms_threshold": head.LATE_NMS_THRESH,
            "pairs_per_chunk": head.PAIRS_PER_CHUNK,
            "screen": PairScreen(cfg.TEST.FAST_PAIRS if cfg.TEST.FAST else 0),
            "relation_nms": cfg.TEST.RELATION_NMS,
            "nms_settings": RelationNMS(
                cfg.TEST.RELATION_NMS_THRESH, cfg.TEST.RELATION_NMS_AS_PUBLISHED
            ),
        }

    @property
    def in_features(self) -> list[str]:
        """The names of the backbone's maps that the head reads."""
        return self.object_features.pooler.in_features if self.object_features else []

    def start_from(self, prior: DataPrior, box_head: nn.Module | None) -> None:
        """Sets the weights that do not start at random, before the first training step.

        Args:
            prior: the training data's statistics, for the predictor.
            box_head: the detector's, which the visual features copy if they have its sizes.
        """
        self.predictor.start_from(prior)
        if box_head is not None and self.object_features:
            if self.union_features:
                self.union_features.mlp.start_from(box_head)
            if not self.object_features.mlp.start_from(box_head):
                logger.info("The box head has other sizes, so object features start at random.")
        self.has_started.fill_(True)

    def check_scoring(self) -> None:
        """Refuses a default scoring that these weights were not prepared for.

        Weights whose training saw no annotated pair get a warning, if they are not refused.
        """
        self.scorings.check(self.scoring)
        if self.scorings.saw_no_pair:
            logger.warning("The training of these weights learnt nothing: %s.", NO_PAIR_SEEN)

    def losses(
        self, images: Sequence[Detections], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        """Samples pairs, scores them, lets the debiasing methods observe them, and gives losses.

        Args:
            images: the objects of each image.
            targets: its annotations, with `gt_boxes`, `gt_classes` and `relations`.
        """
        target_labels, samples, all_labels = self._sample(images, targets)
        self.has_seen_pair |= any(sample.num_annotated for sample in samples)
        self._unmatched.observe(len(images), self.has_seen_pair)
        pairs = [sample.pairs for sample in samples]
        predicates = torch.cat([sample.labels for sample in samples])

        objects = self.object_batch(images)
        objects.target_labels = target_labels
        objects.related = [sample.related for sample in samples]
        unions = cache(partial(self._unions, images, pairs))
        listed = _as_one_batch(images, pairs, unions)
        objects.pairs = [listed] if self.predictor.passes_messages else ()
        context = self.predictor.encode(objects)
        scores = self._score(context, listed, images, pairs)

        labels = objects.target_labels[torch.stack([listed.subjects, listed.objects], dim=1)]
        batch = TrainingPairs(scores.logits, predicates, scores.features, images, pairs, labels)
        batch.all_labels = all_labels
        self.scorings.observe(batch)
        self.training_methods.observe(batch)
        losses = self.training_methods.mean_losses(batch, scores.member_logits) | context.losses
        losses |= self.predictor.pair_losses(context, listed, scores, predicates)
        for branch, logits in scores.branch_logits.items():
            losses[f"loss_{branch}_branch"] = mean_cross_entropy(logits, predicates)
        is_labelling = objects.given_labels is None or self.predictor.relabels_given
        if is_labelling and self.predictor.classifies_objects and "loss_object" not in losses:
            losses["loss_object"] = mean_cross_entropy(context.object_logits, objects.target_labels)
        if self.union_features and not unions.cache_info().currsize and comm.get_world_size() > 1:
            # DDP waits for a gradient of every weight, also of a layer that the predictor skips.
            idle = sum(weight.flatten()[0] for weight in self.union_features.parameters())
            losses["loss_predicate"] = losses["loss_predicate"] + 0 * idle
        return losses

    def predict(self, images: Sequence[Detections]) -> list[Instances]:
        """Labels the objects of each image, and ranks all its pairs or those that pass the screen.

        If an image's options give pairs, exactly those are ranked.

        Returns:
            For each image, `Instances` with `pred_boxes`, `pred_classes`, `scores` and `relations`.
        """
        options = [self._options_for(image) for image in images]
        if len({image.vocabulary for image in images}) > 1:
            raise InputError("all images of a batch must have the same vocabulary")
        objects = self.object_batch(images)
        given = list(map(given_pairs, images))
        listed = list(map(self._candidates, images, given))
        positions = self._list_pairs(objects, listed)
        context = self.predictor.encode(objects)
        results = []
        for index, first_row in enumerate(_starts(images)):
            image = images[index]
            rows = slice(first_row, first_row + len(image))
            instances = label_objects(
                image,
                context,
                rows,
                self.convention,
                self.late_nms_threshold,
                self.predictor.relabels_given,
            )
            if (pairs := given[index]) is None:
                pairs = self.predictor.select_pairs(image, context.labels[rows], listed[index])
            scorer = self._scorer(image, context, rows, positions[index])
            rivalry = self._rivalry(instances) if options[index].relation_nms else None
            instances.relations = rank_pairs(
                scorer, pairs, instances.scores, self.scorings, options[index], rivalry
            )
            results.append(instances)
        return results

    def logits_of(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        """Gives the (P, K + 1) logits of the (P_i, 2) pairs of each image, in their order."""
        objects = self.object_batch(images)
        listed = _as_one_batch(images, pairs, cache(partial(self._unions, images, pairs)))
        objects.pairs = [listed] if self.predictor.passes_messages else ()
        return self._score(self.predictor.encode(objects), listed, images, pairs).logits

    def object_batch(self, images: Sequence[Detections]) -> ObjectBatch:
        """Computes the features of all objects, and returns what a predictor's `encode` takes."""
        features = self.object_features(images) if self.object_features else None
        objects = batch_objects(images, features, self.num_classes, self.convention)
        objects.scene_tokens = self.scene_tokens(images) if self.scene_tokens else None
        return objects

    def score(
        self, context: Context, images: Sequence[Detections], pairs: Sequence[Tensor]
    ) -> PairScores:
        """Scores pairs all at once, with the layout prior added and the logits in float32.

        Args:
            context: what the predictor has encoded for these `images`.
            pairs: (P_i, 2) for each image, counted within that image.
        """
        batch = _as_one_batch(images, pairs, partial(self._unions, images, pairs))
        return self._score(context, batch, images, pairs)

    def _sample(
        self, images: Sequence[Detections], targets: Sequence[Instances]
    ) -> tuple[Tensor, list[SampledPairs], Tensor | None]:
        """Runs the sampler on the host: on a GPU it would wait for each size that it asks for.

        A subclass of the sampler may read feature maps, and so runs where those are.

        Returns:
            The (N,) target labels, the pairs of each image, and `TrainingPairs.all_labels`.
        """
        device = images[0].boxes.device
        if device.type != "cpu" and type(self.sampler) is PairSampler:
            images, targets = download(([replace(x, feature_maps={}) for x in images], [*targets]))
        labels, samples, all_labels = [], [], []
        for image, target in zip(images, targets, strict=True):
            matched, sample = self.sampler.sample(image, target, self.convention, self.num_classes)
            labels.append(matched)
            samples.append(sample)
            if self.is_multi_label:
                all_labels.append(sample.all_labels(target.relations, self.sampler.num_predicates))
        truths = torch.cat(all_labels) if all_labels else None
        fields = [vars(sample) for sample in samples]
        target_labels, fields, truths = upload((torch.cat(labels), fields, truths), device)
        samples = [replace(sample, **moved) for sample, moved in zip(samples, fields, strict=True)]
        return target_labels, samples, truths

    def _score(
        self,
        context: Context,
        batch: PairBatch,
        images: Sequence[Detections],
        pairs: Sequence[Tensor],
    ) -> PairScores:
        scores = self.predictor.score(context, batch)
        scores.logits = scores.logits.float()
        if self.layout_prior is not None:
            labels = context.labels[torch.stack([batch.subjects, batch.objects], dim=1)]
            geometry = torch.cat(list(map(self._geometry, images, pairs)))
            prior = self.layout_prior(labels, geometry)
            scores.logits = scores.logits + prior
            if scores.member_logits is not None:
                scores.member_logits = scores.member_logits + prior
        return scores

    def _candidates(self, image: Detections, given: Tensor | None) -> Tensor:
        """Lists the (P, 2) pairs that the model considers, which include any `given` ones.

        Messages thus pass along the pairs that they always do, and not only along given ones.
        """
        pairs = all_pairs(len(image), image.boxes.device)
        if self.sampler.overlapping_only:
            pairs = overlapping(image.boxes, pairs)
        if given is not None and len(given) and self.predictor.passes_messages:
            pairs = torch.cat([pairs, given]).unique(dim=0)
        return pairs

    def _list_pairs(self, objects: ObjectBatch, pairs: Sequence[Tensor]) -> list[Tensor | None]:
        """Puts the pairs of each image into `objects`, in chunks, if messages pass along them.

        Returns:
            For each image, the (N, N) position of every pair among all that were listed.
        """
        if not self.predictor.passes_messages:
            return [None] * len(pairs)
        chunks, tables = [], []
        starts = zip(_starts(objects.images), _starts(pairs), strict=True)
        for image, of_image, (first_row, first) in zip(objects.images, pairs, starts, strict=True):
            ordered = in_sharing_order(image.boxes, of_image)
            table = of_image.new_zeros(len(image), len(image))
            table[ordered.unbind(dim=1)] = first + torch.arange(len(ordered), device=table.device)
            for chunk in ordered.split(self.pairs_per_chunk):
                unions = partial(self._unions, [image], [chunk])
                positions = table[chunk.unbind(dim=1)]
                chunks.append(PairBatch.from_rows(chunk + first_row, unions, positions))
            tables.append(table)
        objects.pairs = chunks
        return list(tables)

    def _scorer(
        self, image: Detections, context: Context, rows: slice, positions: Tensor | None
    ) -> ImagePairs:
        prior, labels = self.layout_prior, context.labels[rows]
        return ImagePairs(
            image,
            self.predictor,
            context,
            rows.start,
            lambda pairs: self._unions([image], [pairs]),
            prior and (lambda pairs: prior(labels[pairs], self._geometry(image, pairs))),
            self.pairs_per_chunk,
            positions,
            self.is_multi_label,
        )

    def _unions(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        assert self.union_features is not None, "the predictor says that it reads no unions"
        return self.union_features(images, pairs)

    def _geometry(self, image: Detections, pairs: Tensor) -> Tensor:
        subjects, objects = image.boxes[pairs].unbind(dim=1)
        return encode_pairs(subjects, objects, image.image_size, self.convention)

    def _options_for(self, image: Detections) -> CallOptions:
        """Checks the names and options that came with an image, and fills in the defaults."""
        if image.vocabulary and not self.predictor.takes_vocabulary:
            raise InputError(f"{type(self.predictor).__name__} knows only its own vocabulary")
        defaults = CallOptions(
            self.scoring, self.strength, self.other_scorings, None, self.screen, self.relation_nms
        )
        return completed_options(image, defaults, self.scorings, self.has_started)

    def _rivalry(self, objects: Instances) -> Rivalry:
        """Finds the twins among labelled objects, by the model's own measure of overlap."""
        boxes = objects.pred_boxes.tensor
        ious = self.convention.iou(boxes[:, None], boxes)
        return self.nms_settings.among(*download((objects.pred_classes, ious.detach())))


def batch_objects(
    images: Sequence[Detections],
    features: Tensor | None,
    num_classes: int,
    convention: ContinuousBoxes,
) -> ObjectBatch:
    """Joins the objects of several images, and encodes their boxes and what is known of labels.

    Args:
        images: either all or none of them have given labels.
        features: (N, D) visual features, or None for a predictor that reads no pixels.
        num_classes: the model's, which a vocabulary that came with the call replaces.
        convention: how boxes are measured.
    """
    given = [image.given_labels for image in images if image.given_labels is not None]
    if 0 < len(given) < len(images):
        raise InputError("labels must be given for all images of a batch, or for none")
    if names := images[0].vocabulary:
        num_classes = len(names.classes)
    boxes = torch.cat([image.boxes for image in images])
    return ObjectBatch(
        images=images,
        boxes=boxes,
        features=boxes[:, :0] if features is None else features,
        geometry=torch.cat([encode_boxes(x.boxes, x.image_size, convention) for x in images]),
        evidence=torch.cat([_evidence(image, num_classes + 1) for image in images]),
        given_labels=torch.cat(given) if given else None,
    )


def _evidence(image: Detections, num_labels: int) -> Tensor:
    if image.given_labels is not None:
        return F.one_hot(image.given_labels, num_labels).float()
    if image.class_logits is not None:
        return image.class_logits.float().softmax(dim=1)
    return torch.ones_like(image.boxes[:, :1]).expand(-1, num_labels) / num_labels


def _as_one_batch(
    images: Sequence[Detections], pairs: Sequence[Tensor], unions: Callable[[], Tensor]
) -> PairBatch:
    rows = torch.cat([x + first for x, first in zip(pairs, _starts(images), strict=True)])
    return PairBatch.from_rows(rows, unions, torch.arange(rows.shape[0], device=rows.device))


def _starts(parts: Sequence[Detections] | Sequence[Tensor]) -> list[int]:
    """Gives the first row of each part, once they are put one after another."""
    return list(accumulate(map(len, parts[:-1]), initial=0))
