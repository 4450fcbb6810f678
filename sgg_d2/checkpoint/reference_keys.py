"""Maps our weights to their keys and layouts in a checkpoint of the reference implementation."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

RELATION = "roi_heads.relation."
PREDICTOR = RELATION + "predictor."
CONTEXT = PREDICTOR + "context_layer."
LABEL_FREQUENCIES = RELATION + "balanced_norm.running_labeling_prob"

# The reference's keys that we drop: anchors, aliases of shared weights, and what is never read.
UNUSED = re.compile(
    r"rpn\.anchor_generator\.cell_anchors\.\d"
    rf"|{CONTEXT}decoder_rnn\.decoderLSTM\.embed_(layer\.weight|out_layer\.(weight|bias))"
    rf"|{CONTEXT}untreated_(obj|dcd|edg)_feat"
    rf"|{PREDICTOR}(untreated_conv_spt|avg_post_ctx|untreated_feat)"
    rf"|{PREDICTOR}linear_pred\.(weight|bias)"
    rf"|{RELATION}balanced_norm\.num_batches_tracked"
)

_Replacement = str | Callable[[re.Match[str]], str]
_OUR_CONTEXT = PREDICTOR + "context_model."
_UNION = RELATION + "union_feature_extractor."

# From our names to theirs. Every rule that matches is applied, in order.
_SHARED_RULES: list[tuple[str, _Replacement]] = [
    (r"^backbone\.bottom_up\.res(\d)", lambda found: f"backbone.body.layer{int(found[1]) - 1}"),
    (r"^backbone\.bottom_up", "backbone.body"),
    (r"\.conv(\d)\.norm\.", r".bn\1."),
    (r"\.shortcut\.norm\.", ".downsample.1."),
    (r"\.shortcut\.", ".downsample.0."),
    (r"^backbone\.fpn_lateral(\d)", lambda found: f"backbone.fpn.fpn_inner{int(found[1]) - 1}"),
    (r"^backbone\.fpn_output(\d)", lambda found: f"backbone.fpn.fpn_layer{int(found[1]) - 1}"),
    (r"^proposal_generator\.rpn_head", "rpn.head"),
    (r"\.objectness_logits\.", ".cls_logits."),
    (r"\.anchor_deltas\.", ".bbox_pred."),
    (r"^roi_heads\.box_head", "roi_heads.box.feature_extractor"),
    (r"^roi_heads\.box_predictor", "roi_heads.box.predictor"),
    (r"\.fc(\d)\.", lambda found: f".fc{int(found[1]) + 5}."),
    (RELATION + "object_features.mlp", RELATION + "box_feature_extractor"),
    (RELATION + "union_features.mlp", _UNION + "feature_extractor"),
    (
        RELATION + "union_features.reduce_channels",
        _UNION + "feature_extractor.pooler.reduce_channel.0",
    ),
    (RELATION + "union_features.mask_encoder", _UNION + "rect_conv"),
    (RELATION + "scorings.dlfe.label_frequencies", LABEL_FREQUENCIES),
    (PREDICTOR + "frequency.bias", PREDICTOR + "freq_bias.obj_baseline.weight"),
    (PREDICTOR + "projection.roles", PREDICTOR + "post_emb"),
    (PREDICTOR + "projection.pair", PREDICTOR + "post_cat"),
    (PREDICTOR + "classifier", PREDICTOR + "ctx_compress"),
    (PREDICTOR + "visual_classifier", PREDICTOR + "vis_compress"),
    (PREDICTOR + "gate_classifier", PREDICTOR + "ctx_gate_fc"),
    (PREDICTOR + "union_projection", PREDICTOR + "up_dim"),
    (PREDICTOR + "geometry_encoder", PREDICTOR + "spt_emb"),
    (PREDICTOR + "average_geometry.mean", PREDICTOR + "untreated_spt"),
    (PREDICTOR + "average_decoder_input.mean", CONTEXT + "untreated_dcd_feat"),
    (PREDICTOR + "average_edge_input.mean", CONTEXT + "untreated_edg_feat"),
    (PREDICTOR + "average_object_input.mean", CONTEXT + "untreated_obj_feat"),
    (_OUR_CONTEXT, CONTEXT),
    (r"\.inputs\.", "."),
    (r"\.evidence_embedding\.", ".obj_embed1."),
    (r"\.label_embedding\.", ".obj_embed2."),
    (r"\.position_embedding\.", ".pos_embed."),
    (r"\.decoder\.embedding\.", ".decoder.obj_embed."),
    (r"\.decoder\.", ".decoder_rnn."),
    (r"\.object_encoder\.", ".obj_ctx_rnn."),
    (r"\.edge_encoder\.", ".edge_ctx_rnn."),
]

_CONTEXT_RULES: dict[str, list[tuple[str, _Replacement]]] = {
    "MOTIFS": [
        (r"_ctx_rnn\.lstm\.", "_ctx_rnn."),
        (r"\.(obj|edge)_ctx_rnn\.output\.", r".lin_\1_h."),
        (r"_rnn\.from_(input|state)\.", r"_rnn.\1_linearity."),
        (r"_rnn\.classifier\.", "_rnn.out_obj."),
    ],
    "VCTree": [
        (r"\.upward\.from_input\.", ".upward.ioffux."),
        (r"\.upward\.from_neighbours\.0\.", ".upward.ioffuh_left."),
        (r"\.upward\.from_neighbours\.1\.", ".upward.ioffuh_right."),
        (r"\.from_input\.", ".iofux."),
        (r"\.from_neighbours\.0\.", ".iofuh."),
        (r"\.carry\.", ".px."),
        (r"\.upward\.", ".multi_layer_lstm.0.treeLSTM_foreward.treeLSTM."),
        (r"\.downward\.", ".multi_layer_lstm.0.treeLSTM_backward.treeLSTM."),
        (r"_rnn\.cell\.", "_rnn.decoderLSTM."),
        (r"_rnn\.classifier\.", "_rnn.out."),
        (r"edge_scorer\.from_features", "obj_reduce"),
        (r"edge_scorer\.from_evidence", "emb_reduce"),
        (r"edge_scorer\.from_box", "box_embed"),
        (r"edge_scorer\.from_overlaps", "overlap_embed"),
        (r"edge_scorer\.mix", "score_pre"),
        (r"edge_scorer\.as_child", "score_sub"),
        (r"edge_scorer\.as_parent", "score_obj"),
        (r"edge_scorer\.gate", "vision_prior"),
        (r"edge_scorer\.label_prior", "bi_freq_prior.weight"),
    ],
}

_PREDICTOR_RULES: dict[str, list[tuple[str, _Replacement]]] = {
    "MOTIFS": [(r"\.ctx_compress\.", ".rel_compress.")],
    "Causal": [(r"\.post_cat\.", ".post_cat.0.")],
    "VTransE": [
        (r"\.projection\.", ".post_emb."),
        (r"\.object_classifier\.", ".pred_layer."),
        (r"\.edge_ctx_rnn\.", ".fc_layer."),
    ],
    "Transformer": [
        (r"\.ctx_compress\.", ".rel_compress."),
        (r"\.context_classifier\.", ".ctx_compress."),
        (r"\.(obj_embed\d)\.", r".context_layer.\1."),
        (r"\.pos_embed\.", ".context_layer.bbox_embed."),
        (r"\.object_classifier\.", ".context_layer.out_obj."),
        (r"\.(obj|edge)_ctx_rnn\.input\.", r".context_layer.lin_\1."),
        (r"\.(obj|edge)_ctx_rnn\.layers\.", r".context_layer.context_\1.layer_stack."),
        (r"\.attention\.(q|k|v)[a-z]+\.", r".slf_attn.w_\1s."),
        (r"\.attention\.output\.", ".slf_attn.fc."),
        (r"\.attention_norm\.", ".slf_attn.layer_norm."),
        (r"\.expand\.", ".pos_ffn.w_1."),
        (r"\.contract\.", ".pos_ffn.w_2."),
        (r"\.final_norm\.", ".pos_ffn.layer_norm."),
    ],
    "IMP": [
        (r"\.object_input\.", ".context_layer.obj_unary."),
        (r"\.pair_input\.", ".context_layer.edge_unary."),
        (r"\.object_cell\.", ".context_layer.node_gru."),
        (r"\.pair_cell\.", ".context_layer.edge_gru."),
        (r"\.gates\.from_(sub|obj)[a-z]+\.", r".context_layer.\1_vert_w_fc.0."),
        (r"\.gates\.to_subject\.", ".context_layer.out_edge_w_fc.0."),
        (r"\.gates\.to_object\.", ".context_layer.in_edge_w_fc.0."),
        (r"\.object_classifier\.", ".context_layer.obj_fc."),
        (r"\.ctx_compress\.", ".context_layer.rel_fc."),
    ],
    "PENet": [
        (r"\.obj_embed2\.", ".obj_embed."),
        (r"\.predicate_embedding\.", ".rel_embed."),
        (r"\.(sub|obj|pred)[a-z]+_words\.", r".W_\1."),
        (r"predictor\.head\.", "predictor.project_head."),
        (r"\.up_dim\.", ".down_samp."),
        (r"\.(W_\w+|project_head|down_samp)\.0\.", r".\1.layers.0."),
        (r"\.(W_\w+|project_head|down_samp)\.2\.", r".\1.layers.1."),
        (r"\.roles\.", ".post_emb."),
        (r"\.visual\.", ".vis2sem."),
        (r"_sum\.refine\.", "_sum.linear."),
        (r"\.(sub|obj)[a-z]+_sum\.(\w+)\.", r".\2_\1."),
        (r"\.pair_sum\.gate\.", ".gate_pred."),
        (r"\.pair_sum\.(\w+)\.", r".\1_rel_rep."),
        (r"\.object_input\.", ".lin_obj_cyx."),
        (r"\.object_classifier\.", ".out_obj."),
    ],
}


def their_key(our_key: str, predictor: str, context: str) -> str:
    """Returns the reference's key for one of our weights.

    Args:
        predictor: the name of one that can be imported.
        context: for "Causal" its context model, "MOTIFS" or "VCTree"; otherwise the predictor.
    """
    rules = _SHARED_RULES + _CONTEXT_RULES.get(context, []) + _PREDICTOR_RULES.get(predictor, [])
    for pattern, replacement in rules:
        our_key = re.sub(pattern, replacement, our_key)
    return our_key


@dataclass(frozen=True)
class Layout:
    """Describes how a tensor of the reference differs from ours, mostly by having background first.

    Attributes:
        their_shape: gives the shape of the reference's tensor from the shape of ours.
        convert: gives our tensor from the reference's tensor and our shape.
    """

    their_shape: Callable[[torch.Size], tuple[int, ...]] = tuple
    convert: Callable[[Tensor, torch.Size], Tensor] = lambda tensor, _: tensor


def _background_last(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor.roll(-1, dims=0)


def _background_last_everywhere(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor.reshape(shape).roll([-1] * len(shape), dims=list(range(len(shape))))


_LAYOUTS = {
    r"\.(cls_score|(\w+_)?classifier|(evidence|label|predicate)_embedding)\.": Layout(
        convert=_background_last
    ),
    r"label_frequencies$": Layout(convert=_background_last),
    r"\.(expand|contract)\.weight$": Layout(  # They are convolutions there.
        lambda shape: (*shape, 1), lambda tensor, shape: tensor.reshape(shape)
    ),
    r"\.decoder\.embedding\.": Layout(  # The start token stays first.
        convert=lambda tensor, _: torch.cat([tensor[:1], tensor[1:].roll(-1, dims=0)])
    ),
    r"box_predictor\.bbox_pred\.": Layout(  # Background has a box there.
        lambda shape: (shape[0] + 4, *shape[1:]), lambda tensor, _: tensor[4:].clone()
    ),
    r"\.frequency\.bias$": Layout(
        lambda shape: (shape[0] * shape[1], shape[2]), _background_last_everywhere
    ),
    r"\.label_prior$": Layout(lambda shape: (1, shape.numel()), _background_last_everywhere),
}


def layout_of(our_key: str) -> Layout:
    """Returns the `Layout` of one of our weights. For most, it changes nothing."""
    return next((x for pattern, x in _LAYOUTS.items() if re.search(pattern, our_key)), Layout())
