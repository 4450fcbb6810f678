"""Builds our predictors at the sizes of their originals' weights, and loads those into them.

For the predictors that `import-checkpoint` knows, sizes and keys come from the importer.
"""

import re

import torch
from detectron2.config import get_cfg

from sgg_d2 import add_sgg_config
from sgg_d2.checkpoint import reference_keys
from sgg_d2.checkpoint.recognition import predictor_settings
from sgg_d2.checkpoint.reference_keys import PREDICTOR, Layout
from sgg_d2.modeling import RELATION_PREDICTOR_REGISTRY

NAMES = {
    "transformer": "Transformer",
    "imp": "IMP",
    "vtranse": "VTransE",
    "vtranse_gate": "VTransE",
    "penet": "PENet",
    "gpsnet": "GPSNet",
    "kern": "KERN",
    "gbnet": "GBNet",
    "react": "REACT",
    "reactpp": "REACTpp",
}
# What the originals keep outside their weights, by our keys.
TABLES = {
    "object_network.cooccurrence": "cooccurrence",
    "prior.shares": "predicate_prior",
    "graph.vectors.class.weight": "class_vectors",
    "graph.vectors.predicate.weight": "predicate_vectors",
    **{
        f"graph.{sender}_to_{receiver}": f"{sender}_to_{receiver}"
        for sender in ("class", "predicate")
        for receiver in ("class", "predicate")
    },
}
# The weights of the originals that never reach a result.
DEAD = {
    "kern": r".*\.fc_eq4_u\..*",
    "reactpp": r"geom_rope\..*|.*\.rope_proj\..*|rel_(embed|lift)\..*",
}

_CELL = [
    (r"cell\.from_message\.(\d)", lambda found: f"fc_eq{int(found[1]) + 3}_w"),
    (r"cell\.update_from_state", "fc_eq3_u"),
    (r"cell\.reset_from_state", "fc_eq4_u"),
    (r"cell\.candidate_from_state", "fc_eq5_u"),
]
_GB_KINDS = {"class": "ont_ent", "predicate": "ont_pred", "object": "img_ent", "pair": "img_pred"}
_RULES = {
    "gpsnet": [
        (r"^inputs\.evidence_embedding", "context_layer.obj_embed"),
        (r"^inputs\.position_embedding", "context_layer.pos_embed"),
        (r"^object_input", "context_layer.project_input.0"),
        (r"^messages\.from_(s|o|u)\w+", r"context_layer.w\1"),
        (r"^messages\.weigh", "context_layer.w"),
        (r"^messages\.send", "context_layer.W_t3.0"),
        (r"^messages\.receive", "context_layer.trans"),
        (r"^object_classifier", "context_layer.out_obj"),
        (r"^as_(s|o|u)\w+", lambda found: f"w_proj{'sou'.index(found[1]) + 1}"),
        (r"^classifier", "out_rel"),
        (r"^frequency_gate", "wp"),
        (r"^frequency\.bias", "freq_bias.obj_baseline.weight"),
    ],
    "kern": [
        *_CELL,
        (r"^object_network", "obj"),
        (r"^pair_network", "rel"),
        (r"\.object_input", ".obj_proj"),
        (r"\.pair_input", ".rel_proj"),
        (r"\.readout", ".fc_output"),
        (r"^(obj|rel)\.classifier", r"\1.fc_\1_cls"),
        (r"^(obj|rel)\.fc_", r"\1.ggnn_\1.fc_"),
        (r"^(obj|rel)\.", r"ggnn_\1_reason."),
    ],
    "gbnet": [
        *_CELL,
        (r"^nodes\.object\.input", "obj_proj"),
        (r"^nodes\.pair\.input", "rel_proj"),
        (r"\.input\.", ".fc_init."),
        (r"\.(send|receive)\.(\d)", r".fc_mp_\1.model.\2.linear"),
        (r"\.output\.(\d)", r".fc_output_proj.model.\1.linear"),
        (r"^nodes\.(\w+)\.(\w+)", lambda found: f"ggnn.{found[2]}_{_GB_KINDS[found[1]]}"),
        (r"^", "ggnn_rel_reason."),
    ],
    "reactpp": [
        (r"^label_embedding", "obj_embed"),
        (r"\.(gate|value)\.weight", r".\1_proj.weight"),
        (r"^class_tokens", "obj_lift"),
        (r"^(sub|obj)\w+_attention", r"\1_sem_attn"),
        (r"^scene_attention", "scene_cross_attn"),
        (r"attn\.(q|k|v)\w+", r"attn.\1_proj"),
        (r"attn\.output", "attn.out"),
        (r"\.output\.", ".out_proj."),
        (r"^pair_refinement", "compose_refinement"),
        (r"^(sub|obj|compose)\w*_refinement\.block", r"\1_ffn"),
        (r"^(sub|obj|compose)\w*_refinement\.norm", r"\1_norm"),
        (r"^roles", "vis_proj"),
        (r"^role_norm", "vis_sem_norm"),
        (r"^scene_input", "scene_proj"),
        (r"^head", "proj_head"),
        (r"(_norm|\.1)\.weight", r"\1.scale"),
        (r"^bank\.learnt", "proto_weight"),
        (r"^bank\.averages", "proto_ema.protos"),
        (r"^bank\.counts", "proto_ema.counts"),
    ],
}


def original_key(name, key):
    """The key that one of our predictor's weights has in the original, or "table/..."."""
    if key in TABLES:
        return f"table/{TABLES[key]}"
    if name not in _RULES:
        like = "PENet" if name == "react" else NAMES[name]
        theirs = reference_keys.their_key(PREDICTOR + key, like, like).removeprefix(PREDICTOR)
        return theirs.replace("pair_input", "so_linear_layer")
    for pattern, replacement in _RULES[name]:
        key = re.sub(pattern, replacement, key)
    return key


def is_dead(name, key):
    dropped_on_import = reference_keys.UNUSED.fullmatch(PREDICTOR + key)
    return bool(dropped_on_import or re.fullmatch(DEAD.get(name, ""), key))


def background_last(tensor, *axes):
    return tensor.roll([-1] * len(axes), axes)


def layout(name, key):
    """How the original's tensor differs from the one that we have under this key."""
    if key in TABLES:
        axes = (0,) if "vectors" in key else (1, 2) if "_to_" in key else None
        return Layout(convert=lambda x, shape: background_last(x, *(axes or range(len(shape)))))
    if name == "kern" and key.endswith("classifier.weight"):

        def reorder_nodes(weight, shape):
            first = 2 * key.startswith("pair")  # Subject and object stay in front.
            nodes = background_last(weight, 0).unflatten(1, (len(weight) + first, -1))
            return torch.cat([nodes[:, :first], background_last(nodes[:, first:], 1)], 1).flatten(1)

        return Layout(convert=reorder_nodes)
    if name == "gpsnet" and key == "frequency.bias":  # It has no rows for background.
        return Layout(
            lambda shape: ((shape[0] - 1) ** 2, shape[2]),
            lambda table, shape: torch.nn.functional.pad(
                background_last(table, 1).unflatten(0, (shape[0] - 1, -1)), (0, 0, 0, 1, 0, 1)
            ),
        )
    if key.startswith(("bank.", "frequency_gate.")):
        return Layout(convert=lambda tensor, _: background_last(tensor, 0))
    return reference_keys.layout_of(PREDICTOR + key)


def settings(name, weights):
    """The keys of MODEL.RELATION_HEAD that fit the original's weights and tables."""

    def size(layer, axis=0):
        return weights[f"{layer}.weight"].shape[axis]

    if name == "gpsnet":
        return {
            "NUM_PREDICATES": size("out_rel") - 1,
            "EMBEDDING_DIM": size("context_layer.obj_embed", 1),
            "POSITION_DIMS": [size("context_layer.pos_embed.0"), size("context_layer.pos_embed.2")],
        }
    if name == "kern":
        return {
            "NUM_PREDICATES": size("ggnn_rel_reason.ggnn_rel.fc_rel_cls") - 1,
            "HIDDEN_DIM": size("ggnn_rel_reason.obj_proj"),
            "KERN.READOUT_DIM": size("ggnn_rel_reason.ggnn_rel.fc_output"),
        }
    if name == "gbnet":
        return {
            "NUM_PREDICATES": len(weights["table/predicate_vectors"]) - 1,
            "EMBEDDING_DIM": size("ggnn_rel_reason.ggnn.fc_init_ont_ent", 1),
            "HIDDEN_DIM": size("ggnn_rel_reason.obj_proj"),
            "GBNET.EDGE_TYPES": [
                len(weights[f"table/{x}"]) for x in TABLES.values() if "_to_" in x
            ],
        }
    if name in ("react", "reactpp"):
        widths = (
            {"PROTOTYPES.DIM": size("linear_sub")}
            if name == "react"
            else {
                "HIDDEN_DIM": size("scene_gate"),
                "ATTENTION_HEADS": size("sub_sem_attn.rope_proj"),
            }
        )
        return {
            "NUM_PREDICATES": size("rel_embed") - 1,
            "EMBEDDING_DIM": size("rel_embed", 1),
        } | widths
    network, _, fusion = name.partition("_")
    found = predictor_settings({PREDICTOR + key: value for key, value in weights.items()}, network)
    return found | {"CAUSAL_FUSION": fusion or "sum"}


def config(name, num_classes, head):
    cfg = get_cfg()
    add_sgg_config(cfg)
    cfg.MODEL.BOX_CONVENTION, cfg.MODEL.ROI_HEADS.NUM_CLASSES = "InclusiveBoxes", num_classes
    for key, value in (head | {"PREDICTOR": NAMES[name]}).items():
        cfg.merge_from_list([f"MODEL.RELATION_HEAD.{key}", value])
    return cfg


def load(name, cfg, weights):
    """Builds the registered predictor, with every weight from the original's."""
    predictor = RELATION_PREDICTOR_REGISTRY.get(NAMES[name])(cfg)
    state = {
        key: torch.tensor(10**6)  # A running mean that has long left its start, as on import.
        if key.endswith("num_updates")
        else layout(name, key).convert(weights[original_key(name, key)], ours.shape)
        for key, ours in predictor.state_dict().items()
    }
    predictor.load_state_dict(state)
    return predictor
