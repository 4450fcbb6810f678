"""The trainable part of a scene graph model: from detections to losses or ranked relations."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from detectron2.utils.logger import log_first_n
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.debias import FittedScoring, PairPredictions, Scorings, TrainingMethods, TrainingPairs
from sgg_d2.debias.base import mean_cross_entropy
from sgg_d2.errors import EmptyStartWarning, InputError
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention, encode_boxes, encode_pairs
from sgg_d2.layers.nms import assign_labels
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.modeling.features.visual import ObjectFeatures, UnionFeatures
from sgg_d2.modeling.predictors import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.relation.layout_prior import LayoutPrior
from sgg_d2.modeling.relation.ranking import ImagePairs, rank_with_graph_constraint
from sgg_d2.modeling.relation.sampling import PairSampler, all_pairs
from sgg_d2.modeling.relation.screening import PairScreen
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures.instances import Detections, Relations

logger = logging.getLogger(__name__)


def batch_objects(
    images: Sequence[Detections],
    features: Tensor | None,
    num_classes: int,
    convention: ContinuousBoxes,
) -> ObjectBatch:
    """`features` is (N, D), or None for a predictor that reads no pixels."""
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


def label_objects(
    image: Detections,
    context: Context,
    rows: slice,
    convention: ContinuousBoxes,
    late_nms_threshold: float,
) -> Instances:
    """`pred_boxes`, `pred_classes` and `scores` of the image that has these `rows` of `context`."""
    logits = context.object_logits[rows]
    everyone = torch.arange(len(image), device=logits.device)
    labels, boxes = image.given_labels, image.boxes
    if labels is not None:
        scores = boxes.new_ones(len(image))
    else:
        labels = context.labels[rows]
        if not context.labels_are_final:
            labels = assign_labels(logits, image.class_boxes, convention, late_nms_threshold)
        scores = logits.float().softmax(dim=1)[everyone, labels]
    if image.scores is not None:
        scores = scores * image.scores
    if image.class_boxes is not None:
        boxes = image.class_boxes[everyone, labels]
    return Instances(
        image.image_size, pred_boxes=Boxes(boxes.clone()), pred_classes=labels, scores=scores
    )


class RelationHead(nn.Module):
    """Knows no task: what the `Detections` hold says what is given and what is to be predicted."""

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
    ) -> None:
        """`scoring` names the one of `scorings` that ranks the predictions, at `strength`."""
        super().__init__()
        self.num_classes = num_classes
        self.convention = convention
        self.object_features = object_features
        self.union_features = union_features
        self.predictor = predictor
        self.layout_prior = layout_prior
        self.sampler = sampler
        self.scorings = scorings
        self.scoring, self.strength = scoring, strength
        self.training_methods = training_methods or TrainingMethods({})
        # None computes all that are ready, for evaluation; prediction saves their cost.
        self.other_scorings: Sequence[str] | None = None
        self.late_nms_threshold = late_nms_threshold
        self.pairs_per_chunk = pairs_per_chunk
        self.screen = screen or PairScreen(0)
        self._unmatched = EmptyStartWarning(
            "no pair of objects matches an annotated relation, so no predicate is being learnt; "
            "check the detector and its classes"
        )
        # Saved, so that resuming and fine-tuning do not start the weights anew.
        self.register_buffer("has_started", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        convention = build_box_convention(cfg)
        predictor = RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR)(cfg)
        pooler = RegionPooler(cfg, input_shape) if predictor.reads_pixels else None
        feature_settings = {
            "feature_dim": head.FEATURE_DIM,
            "visual_dropout": head.VISUAL_DROPOUT,
            "dropout": head.FEATURE_DROPOUT,
        }
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "convention": convention,
            "object_features": pooler and ObjectFeatures(pooler, **feature_settings),
            "union_features": pooler
            and UnionFeatures(
                pooler,
                convention,
                channels=head.UNION_CHANNELS,
                mask_channels=head.MASK_CHANNELS,
                pair_geometry=head.PAIR_GEOMETRY,
                **feature_settings,
            ),
            "layout_prior": LayoutPrior.build(cfg),
            "predictor": predictor,
            "sampler": PairSampler(
                head.NUM_PREDICATES,
                head.PAIRS_PER_IMAGE,
                head.POSITIVE_FRACTION,
                head.PAIRS_PER_RELATION,
            ),
            "scorings": Scorings.build(cfg, predictor.has_branches),
            "scoring": head.SCORING,
            "strength": head.STRENGTH,
            "training_methods": TrainingMethods.build(cfg),
            "late_nms_threshold": head.LATE_NMS_THRESH,
            "pairs_per_chunk": head.PAIRS_PER_CHUNK,
            "screen": PairScreen(cfg.TEST.FAST_PAIRS if cfg.TEST.FAST else 0),
        }

    @property
    def in_features(self) -> list[str]:
        return self.object_features.pooler.in_features if self.object_features else []

    def start_from(self, prior: DataPrior, box_head: nn.Module | None) -> None:
        """Sets the weights that do not start at random."""
        self.predictor.start_from(prior)
        if box_head is not None and self.object_features and self.union_features:
            self.union_features.mlp.start_from(box_head)
            if not self.object_features.mlp.start_from(box_head):
                logger.info("The box head has other sizes, so object features start at random.")
        self.has_started.fill_(True)

    def check_scoring(self) -> None:
        """Refuses a scoring that these weights were not prepared for."""
        self.scorings.check(self.scoring)

    def losses(
        self, images: Sequence[Detections], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        matched = [
            self.sampler.sample(*each, self.convention, self.num_classes)
            for each in zip(images, targets, strict=True)
        ]
        samples = [sample for _, sample in matched]
        self._unmatched.observe(len(images), any(sample.num_annotated for sample in samples))
        objects = self.object_batch(images)
        objects.target_labels = torch.cat([labels for labels, _ in matched])
        objects.related = [sample.related for sample in samples]
        context = self.predictor.encode(objects)
        pairs = [sample.pairs for sample in samples]
        scores = self.score(context, images, pairs)

        predicates = torch.cat([sample.labels for sample in samples])
        batch = TrainingPairs(scores.logits, predicates, scores.features, images, pairs)
        self.scorings.observe(batch)
        self.training_methods.observe(batch)
        losses = self.training_methods.losses(batch) | context.losses
        for branch, logits in scores.branch_logits.items():
            losses[f"loss_{branch}_branch"] = mean_cross_entropy(logits, predicates)
        if objects.given_labels is None:
            losses["loss_object"] = mean_cross_entropy(context.object_logits, objects.target_labels)
        return losses

    def logits_of(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        """(P, K + 1) for the (P_i, 2) pairs of each image, one image after another."""
        return self.score(self.predictor.encode(self.object_batch(images)), images, pairs).logits

    def predict(self, images: Sequence[Detections]) -> list[Instances]:
        """For each image `pred_boxes`, `pred_classes`, `scores`, and `relations`.

        Those are of all pairs, or of the ones that pass the screen.
        """
        scorings = self._scorings_for(images) or self._scorings_to_compute()
        context = self.predictor.encode(self.object_batch(images))
        results = []
        for image, first_row in zip(images, _first_rows(images), strict=True):
            rows = slice(first_row, first_row + len(image))
            instances = label_objects(
                image, context, rows, self.convention, self.late_nms_threshold
            )
            scorer = self._scorer(image, context, rows)
            pairs = all_pairs(len(image), image.boxes.device)
            pairs = self.predictor.select_pairs(image, context.labels[rows], pairs)
            if self._screens(len(pairs)):
                score = partial(self._scores_under, self._ranking_scoring)
                pairs, predictions = self.screen(scorer, pairs, instances.scores, score)
            else:
                pairs = scorer.in_sharing_order(pairs)
                predictions = scorer.predictions(pairs)
            instances.relations = self._rank(pairs, predictions, scorings, instances.scores)
            instances.relations.vocabulary = image.vocabulary
            results.append(instances)
        return results

    def object_batch(self, images: Sequence[Detections]) -> ObjectBatch:
        features = self.object_features(images) if self.object_features else None
        return batch_objects(images, features, self.num_classes, self.convention)

    def score(
        self, context: Context, images: Sequence[Detections], pairs: Sequence[Tensor]
    ) -> PairScores:
        """All at once, with float32 logits. `pairs` count within each image."""
        rows = [own + first for own, first in zip(pairs, _first_rows(images), strict=True)]
        batch = PairBatch.from_rows(torch.cat(rows), partial(self._unions, images, pairs))
        scores = self.predictor.score(context, batch)
        scores.logits = scores.logits.float()
        if self.layout_prior is not None:
            labels = context.labels[torch.cat(rows)]
            geometry = torch.cat([self._geometry(*x) for x in zip(images, pairs, strict=True)])
            scores.logits = scores.logits + self.layout_prior(labels, geometry)
        return scores

    def _scorer(self, image: Detections, context: Context, rows: slice) -> ImagePairs:
        prior, labels = self.layout_prior, context.labels[rows]
        return ImagePairs(
            image,
            self.predictor,
            context,
            rows.start,
            lambda pairs: self._unions([image], [pairs]),
            prior and (lambda pairs: prior(labels[pairs], self._geometry(image, pairs))),
            self.pairs_per_chunk,
        )

    def _unions(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        assert self.union_features is not None, "the predictor says that it reads no pixels"
        return self.union_features(images, pairs)

    def _geometry(self, image: Detections, pairs: Tensor) -> Tensor:
        subjects, objects = image.boxes[pairs].unbind(dim=1)
        return encode_pairs(subjects, objects, image.image_size, self.convention)

    def _screens(self, num_pairs: int) -> bool:
        """A scoring of branches needs no union features, so there is nothing to save."""
        method, _ = self.scorings.resolve(self._ranking_scoring)
        has_unions = self.union_features is not None and not self.scorings[method].needs_branches
        return has_unions and 0 < self.screen.num_pairs < num_pairs

    @property
    def _ranking_scoring(self) -> str:
        return self.scoring if self.scorings[self.scoring].is_ready else "biased"

    def _scorings_for(self, images: Sequence[Detections]) -> list[str] | None:
        """Checks the names that came with a call. Its predicates have only biased scores."""
        names, *others = {image.vocabulary for image in images}
        if others:
            raise InputError("all images of a batch must have the same vocabulary")
        if names and not self.predictor.takes_vocabulary:
            raise InputError(f"{type(self.predictor).__name__} knows only its own vocabulary")
        if names and names.predicates and self._ranking_scoring != "biased":
            raise InputError(f"{self.scoring!r} scoring knows only the model's own predicates")
        return ["biased"] if names and names.predicates else None

    def _scorings_to_compute(self) -> list[str]:
        own = self.scorings[self.scoring]
        if own.is_ready:
            others = self.other_scorings
            return self.scorings.ready if others is None else [self.scoring, *others]
        # Our own commands refuse this on loading; a stock predictor gives no such chance.
        if not (isinstance(own, FittedScoring) and self.has_started):  # As during training.
            message = f"The relation head was not trained for {self.scoring!r} scoring, or at all."
            log_first_n(logging.WARNING, message, name=__name__)
        return self.scorings.ready

    def _rank(
        self,
        pairs: Tensor,
        predictions: PairPredictions,
        scorings: Sequence[str],
        object_scores: Tensor,
    ) -> Relations:
        by_scoring = {name: self._scores_under(name, predictions) for name in scorings}
        ranking = by_scoring[self._ranking_scoring]
        rows, predicates, scores = rank_with_graph_constraint(pairs, ranking, object_scores)
        by_scoring = {name: values[rows] for name, values in by_scoring.items()}
        return Relations(len(object_scores), pairs[rows], predicates, scores, by_scoring)

    def _scores_under(self, scoring: str, predictions: PairPredictions) -> Tensor:
        strength = self.strength if scoring == self.scoring else None
        return self.scorings.score(predictions, scoring, strength)


def _first_rows(images: Sequence[Detections]) -> list[int]:
    return list(accumulate(map(len, images[:-1]), initial=0))
