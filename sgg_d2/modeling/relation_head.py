"""The trainable part of a scene graph model: from detections to losses or ranked relations."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, cast

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from detectron2.utils.logger import log_first_n
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.debias import PairPredictions, Scoring, build_scorings
from sgg_d2.errors import InputError
from sgg_d2.modeling.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.modeling.features.geometry import encode_boxes
from sgg_d2.modeling.features.objects import ObjectFeatures
from sgg_d2.modeling.features.pooling import RegionPooler
from sgg_d2.modeling.features.union import UnionFeatures, distinct_enclosures
from sgg_d2.modeling.layers import mean_cross_entropy
from sgg_d2.modeling.nms import assign_labels
from sgg_d2.modeling.predictors import (
    RELATION_PREDICTOR_REGISTRY,
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    RelationPredictor,
)
from sgg_d2.modeling.ranking import rank_with_graph_constraint
from sgg_d2.modeling.sampling import PairSampler, SampledPairs, all_pairs, match_detections
from sgg_d2.structures.detections import Detections
from sgg_d2.structures.relations import Relations

logger = logging.getLogger(__name__)


class RelationHead(nn.Module):
    """Knows no task: what the `Detections` hold says what is given and what is to be predicted."""

    has_started: Tensor

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        convention: ContinuousBoxes,
        object_features: ObjectFeatures,
        union_features: UnionFeatures,
        predictor: RelationPredictor,
        sampler: PairSampler,
        scorings: Mapping[str, Scoring],
        scoring: str,
        late_nms_threshold: float = 0.5,
        pairs_per_chunk: int = 512,
    ) -> None:
        """`scoring` names the one of `scorings` that ranks the predictions."""
        super().__init__()
        self.num_classes = num_classes
        self.convention = convention
        self.object_features = object_features
        self.union_features = union_features
        self.predictor = predictor
        self.sampler = sampler
        self.scorings = cast(Mapping[str, Scoring], nn.ModuleDict(scorings))
        self.scoring = scoring
        # Evaluation wants every scoring from one pass; prediction saves their cost.
        self.computes_all_scorings = True
        self.late_nms_threshold = late_nms_threshold
        self.pairs_per_chunk = pairs_per_chunk
        # Saved, so that resuming and fine-tuning do not start the weights anew.
        self.register_buffer("has_started", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        convention = build_box_convention(cfg)
        pooler = RegionPooler(cfg, input_shape)
        feature_settings = {
            "feature_dim": head.FEATURE_DIM,
            "visual_dropout": head.VISUAL_DROPOUT,
            "dropout": head.FEATURE_DROPOUT,
        }
        predictor = RELATION_PREDICTOR_REGISTRY.get(head.PREDICTOR)(cfg)
        return {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "convention": convention,
            "object_features": ObjectFeatures(pooler, **feature_settings),
            "union_features": UnionFeatures(
                pooler,
                convention,
                channels=head.UNION_CHANNELS,
                mask_channels=head.MASK_CHANNELS,
                pair_geometry=head.PAIR_GEOMETRY,
                **feature_settings,
            ),
            "predictor": predictor,
            "sampler": PairSampler(
                head.NUM_PREDICATES,
                head.PAIRS_PER_IMAGE,
                head.POSITIVE_FRACTION,
                head.PAIRS_PER_RELATION,
            ),
            "scorings": build_scorings(cfg, predictor.has_branches),
            "scoring": head.SCORING,
            "late_nms_threshold": head.LATE_NMS_THRESH,
            "pairs_per_chunk": head.PAIRS_PER_CHUNK,
        }

    @property
    def in_features(self) -> list[str]:
        return self.object_features.pooler.in_features

    def start_from(self, prior: DataPrior, box_head: nn.Module | None) -> None:
        """Sets the weights that do not start at random."""
        self.predictor.start_from(prior)
        if box_head is not None:
            self.union_features.mlp.start_from(box_head)
            if not self.object_features.mlp.start_from(box_head):
                logger.info("The box head has other sizes, so object features start at random.")
        self.has_started.fill_(True)

    def check_scoring(self) -> None:
        """Refuses a scoring that these weights were not prepared for."""
        if not self.scorings[self.scoring].is_ready:
            ready = [name for name, scoring in self.scorings.items() if scoring.is_ready]
            raise InputError(
                f"the weights have no label frequencies, which {self.scoring!r} scoring needs; "
                f"train with DLFEHook, or choose from {ready}"
            )

    def losses(
        self, images: Sequence[Detections], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        matched = [self._sample(*each) for each in zip(images, targets, strict=True)]
        samples = [sample for _, sample in matched]
        objects = self._object_batch(images)
        objects.target_labels = torch.cat([labels for labels, _ in matched])
        objects.related = [sample.related for sample in samples]
        context = self.predictor.encode(objects)
        pairs = self._pair_batch(images, [sample.pairs for sample in samples], first_row=0)
        scores = self.predictor.score(context, pairs)

        predicates = torch.cat([sample.labels for sample in samples])
        for scoring in self.scorings.values():
            scoring.observe(scores.logits.detach(), predicates)
        losses = {"loss_predicate": mean_cross_entropy(scores.logits, predicates)} | context.losses
        for branch, logits in scores.branch_logits.items():
            losses[f"loss_{branch}_branch"] = mean_cross_entropy(logits, predicates)
        if objects.given_labels is None:
            losses["loss_object"] = mean_cross_entropy(context.object_logits, objects.target_labels)
        return losses

    def predict(self, images: Sequence[Detections]) -> list[Instances]:
        """For each image `pred_boxes`, `pred_classes`, `scores`, and `relations` of all pairs."""
        context = self.predictor.encode(self._object_batch(images))
        scorings = self._scorings_to_compute()
        results, first_row = [], 0
        for image in images:
            logits = context.object_logits[first_row : first_row + len(image)]
            instances = self._label_objects(image, logits)
            pairs, by_scoring = self._score_all_pairs(image, context, first_row, scorings)
            instances.relations = self._rank(pairs, by_scoring, instances.scores)
            results.append(instances)
            first_row += len(image)
        return results

    def _sample(self, image: Detections, target: Instances) -> tuple[Tensor, SampledPairs]:
        """The (N,) target labels of the objects, and the pairs to train on."""
        if not target.has("relations"):
            raise InputError("the training data has no relations; load it with SceneGraphMapper")
        if image.proposal_boxes is None:
            return target.gt_classes, self.sampler.sample_given(target.relations)
        annotated = target.gt_boxes.tensor[:, None]
        labels, quality = match_detections(
            self.convention.iou(annotated, image.proposal_boxes),
            self.convention.iou(annotated, image.boxes),
            target.gt_classes,
            background=self.num_classes,
        )
        is_object = labels < self.num_classes
        return labels, self.sampler.sample_detected(target.relations, quality, is_object)

    def _object_batch(self, images: Sequence[Detections]) -> ObjectBatch:
        given = [image.given_labels for image in images if image.given_labels is not None]
        if 0 < len(given) < len(images):
            raise InputError("labels must be given for all images of a batch, or for none")
        geometry = [encode_boxes(each.boxes, each.image_size, self.convention) for each in images]
        return ObjectBatch(
            images=images,
            boxes=torch.cat([image.boxes for image in images]),
            features=self.object_features(images),
            geometry=torch.cat(geometry),
            evidence=torch.cat([self._evidence(image) for image in images]),
            given_labels=torch.cat(given) if given else None,
        )

    def _evidence(self, image: Detections) -> Tensor:
        num_labels = self.num_classes + 1
        if image.given_labels is not None:
            return F.one_hot(image.given_labels, num_labels).float()
        if image.class_logits is not None:
            return image.class_logits.float().softmax(dim=1)
        return image.boxes.new_full((len(image), num_labels), 1 / num_labels)

    def _pair_batch(
        self, images: Sequence[Detections], pairs: Sequence[Tensor], first_row: int
    ) -> PairBatch:
        """`pairs` count within each image, whose objects start at `first_row` of the batch."""
        starts = accumulate(map(len, images), initial=first_row)
        rows = torch.cat([local + start for local, start in zip(pairs, starts, strict=False)])
        return PairBatch(rows[:, 0], rows[:, 1], partial(self.union_features, images, pairs))

    def _label_objects(self, image: Detections, logits: Tensor) -> Instances:
        everyone = torch.arange(len(image), device=logits.device)
        labels, boxes = image.given_labels, image.boxes
        if labels is not None:
            scores = boxes.new_ones(len(image))
        else:
            labels = assign_labels(
                logits, image.class_boxes, self.convention, self.late_nms_threshold
            )
            scores = logits.float().softmax(dim=1)[everyone, labels]
        if image.class_boxes is not None:
            boxes = image.class_boxes[everyone, labels]
        return Instances(
            image.image_size, pred_boxes=Boxes(boxes.clone()), pred_classes=labels, scores=scores
        )

    def _scorings_to_compute(self) -> list[str]:
        ready = [name for name, scoring in self.scorings.items() if scoring.is_ready]
        if self.scoring not in ready:
            # Our own commands refuse this on loading; a stock predictor gives no such chance.
            message = f"The relation head was not trained for {self.scoring!r} scoring, or at all."
            log_first_n(logging.WARNING, message, name=__name__)
            return ready
        return ready if self.computes_all_scorings else [self.scoring]

    def _score_all_pairs(
        self, image: Detections, context: Context, first_row: int, scorings: Sequence[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """(P, 2) pairs, and their (P, K + 1) scores under each scoring."""
        pairs = all_pairs(len(image), image.boxes.device)
        # Pairs with one enclosing box share work, if they are in the same chunk.
        pairs = pairs[distinct_enclosures(image.boxes, pairs)[1].argsort(stable=True)]
        chunks = [
            self._predictions(context, self._pair_batch([image], [chunk], first_row))
            for chunk in pairs.split(self.pairs_per_chunk)
        ]
        return pairs, {
            name: torch.cat([self.scorings[name](chunk) for chunk in chunks]) for name in scorings
        }

    def _predictions(self, context: Context, pairs: PairBatch) -> PairPredictions:
        return PairPredictions(
            logits=lambda: self.predictor.score(context, pairs).logits,
            branch_logits=cache(partial(self.predictor.score_branch, context, pairs)),
        )

    def _rank(
        self, pairs: Tensor, by_scoring: dict[str, Tensor], object_scores: Tensor
    ) -> Relations:
        ranking = by_scoring[self.scoring if self.scoring in by_scoring else "biased"]
        rows, predicates, scores = rank_with_graph_constraint(pairs, ranking, object_scores)
        by_scoring = {name: values[rows] for name, values in by_scoring.items()}
        return Relations(len(object_scores), pairs[rows], predicates, scores, by_scoring)
