"""Runs a frozen RPN of detectron2's on a GPU, for which its own code waits five times an image."""

from collections.abc import Mapping

import torch
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from sgg_d2.layers.blocks import has_other_hooks
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.layers.nms import exact_batched_nms


def is_stock_rpn(generator: nn.Module) -> bool:
    """Says whether `propose` would pass over nothing: no subclass, patched method or hook."""
    if type(generator) is not RPN or vars(generator).keys() & {"forward", "predict_proposals"}:
        return False
    return not has_other_hooks(generator)


@torch.no_grad()
def propose(rpn: RPN, images: ImageList, features: Mapping[str, Tensor]) -> list[Instances]:
    """Gives the proposals that the RPN does in eval mode, with one wait and one for each image.

    Args:
        rpn: one that `is_stock_rpn`.
        images: the batch of B images.
        features: the backbone's (B, channels, H, W) maps.
    """
    boxes, logits, levels = _best_anchors(rpn.eval(), [features[x] for x in rpn.in_features])
    is_usable = boxes.isfinite().all(dim=2) & logits.isfinite()
    by_image = zip(boxes, images.image_sizes, strict=True)
    boxes = torch.stack([ContinuousBoxes().clip(*of_image) for of_image in by_image])
    is_usable &= (boxes[..., 2:] - boxes[..., :2] > rpn.min_box_size).all(dim=2)
    usable_first = (~is_usable).byte().argsort(dim=1, stable=True)

    proposals = []
    for image, count in enumerate(is_usable.sum(dim=1).tolist()):
        rows = usable_first[image, :count]
        candidates, scores = boxes[image, rows], logits[image, rows]
        kept = exact_batched_nms(candidates, scores, levels[rows], rpn.nms_thresh)
        kept = kept[: rpn.post_nms_topk[False]]
        fields = {"proposal_boxes": Boxes(candidates[kept]), "objectness_logits": scores[kept]}
        proposals.append(Instances(images.image_sizes[image], **fields))
    return proposals


def _best_anchors(rpn: RPN, maps: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Decodes the best anchors of each level, R in all, as (B, R, 4) boxes.

    Returns:
        The boxes, their (B, R) logits and their (R,) levels.
    """
    parts = []
    outputs = zip(rpn.anchor_generator(maps), *rpn.rpn_head(maps), strict=True)
    for level, (anchors, logits, deltas) in enumerate(outputs):
        # Anchors are numbered by row, then column, then shape.
        logits = logits.permute(0, 2, 3, 1).flatten(1)
        deltas = deltas.permute(0, 2, 3, 1).reshape(len(logits), -1, 4)
        best = logits.argsort(dim=1, descending=True, stable=True)[:, : rpn.pre_nms_topk[False]]
        deltas = deltas.gather(1, best[:, :, None].expand(-1, -1, 4))
        levels = torch.full_like(best, level)
        parts.append((anchors.tensor[best], deltas, logits.gather(1, best), levels))
    anchors, deltas, logits, levels = (torch.cat(x, dim=1) for x in zip(*parts, strict=True))
    boxes = rpn.box2box_transform.apply_deltas(deltas.flatten(0, 1), anchors.flatten(0, 1))
    return boxes.view_as(anchors), logits, levels[0]
