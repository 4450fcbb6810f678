"""Keeps the module paths and names of earlier releases working. New code uses none of them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_TOPIC_COMMANDS = ("caption", "data", "demo", "predict", "score", "search", "tables")
# Commands that each had a module: the module that has them now, and their functions' name there.
_COMMANDS = {
    **{f"topic_{x}": ("topic", x) for x in _TOPIC_COMMANDS},
    **{f"{x}_checkpoint": ("checkpoints", x) for x in ("import", "strip")},
    **{x: ("checkpoints", x) for x in ("fit_scorings", "export_onnx")},
    "score": ("evaluation", "score"),
    **{x: ("installation", x) for x in ("demo", "benchmark", "doctor")},
}
# Each module, and the released ones that it took the place of. A leading dot is its own package.
_REPLACES = {
    "api.given": ".labels",
    "batch.custom_prediction": "api.custom_prediction",
    "batch.inputs": "api.coco_boxes api.inputs",
    "batch.output_folder": "api.journal api.output_folder",
    "batch.run": "api.finished api.bulk",
    "calibration.choosing": "engine.choosing",
    "calibration.fitting": "engine.fitting engine.finishing",
    "calibration.passes": "engine.passes",
    "calibration.refitting": "engine.refitting",
    "checkpoint.files": ".hub",
    "checkpoint.format": ".metadata .reading .writing .sharing",
    "checkpoint.importer": "legacy.architecture legacy.importer",
    "checkpoint.models": ".adoption .agreement",
    "checkpoint.reference_keys": "legacy.keys",
    "cli.options": ".processes",
    "compare.runs": ".entries .examples",
    "compare.tables": ".rows",
    "config.text": ".editing",
    "data.datasets": "engine.datasets",
    "data.formats.base": ".splits",
    "data.formats.vg150": ".vg150_names .vg150_tables",
    "data.images": ".image_sizes",
    "data.inspection": ".inspection_report",
    "data.loading": "utils.seeding",
    "data.mapper": ".mirroring",
    "data.records": ".record .table .packed",
    "data.synthetic.dataset": ".render",
    "data.synthetic.world": ".vignettes",
    "debias.base": ".losses",
    "debias.collections": ".auto",
    "debias.held_out": ".first_sight",
    "debias.rebalancing": ".focal .resample .reweight",
    "engine.hooks": ".loop_hooks",
    "engine.run_folder": ".resuming",
    "errors": "limits modeling.dry_start",
    "evaluation.evaluator": ".outputs",
    "evaluation.ground_truth": ".names .image_index .benchmark",
    "evaluation.prediction_checks": ".traps",
    "export.datasets": "data.exporting",
    "export.writers": ".files .dot .sentences .table",
    "layers.blocks": "modeling.prepared modeling.layers modeling.features.spectral",
    "layers.boxes": "modeling.boxes modeling.features.geometry",
    "layers.nms": "modeling.nms",
    "layers.pooling": "modeling.features.roi_align modeling.features.pooling",
    "model_zoo": "cli.systems",
    "modeling.features.visual": ".objects .masks .union",
    "modeling.legacy": "legacy",
    "modeling.legacy.boxes": "legacy.boxes legacy.augmentations",
    "modeling.legacy.detector": "legacy.rpn legacy.roi_heads",
    "modeling.predictors.context": ".priors .fusion",
    "modeling.predictors.trees": ".tree_lstm",
    "modeling.relation.head": "modeling.objects modeling.relation_head",
    "modeling.relation.layout_prior": "modeling.layout_prior",
    "modeling.relation.ranking": "modeling.pair_scoring modeling.ranking",
    "modeling.relation.sampling": "modeling.sampling",
    "modeling.relation.screening": "modeling.screening",
    "structures.instances": ".detections .relations",
    "structures.short_graph": ".near_duplicates",
    "topic.api.predictor": ".loaded .recaptioning .folder_run",
    "topic.data.building.annotations": ".spelling .regions",
    "topic.data.building.visual_genome": ".images .limiting",
    "topic.data.preparation": ".importance",
    "topic.data.sources": ".coco_captions topic.data.building.other_sources",
    "topic.demo.tables": ".systems .applications",
    "topic.demo.workshop": ".memory .figures",
    "topic.engine.datasets": ".mapper",
    "topic.engine.trainer": ".solver .hooks",
    "topic.evaluation.captions": ".word_overlap",
    "topic.evaluation.java": ".meteor .spice",
    "topic.evaluation.relational": ".hits .matching",
    "topic.graphs": ".scoring",
    "topic.modeling.captioners.recurrent": ".up_down .trilstm",
    "topic.modeling.decoder": ".beam_search topic.modeling.captioners.base",
    "topic.modeling.meta_arch": ".inheritance",
    "topic.modeling.ranking": ".importance",
    "topic.text.parsers": ".spacy_model .taggers",
    "topic.text.words": ".tokens .sentences .vocabulary topic.api.predicates",
    "utils.ranks": "engine.distributed",
    "visualization.canvas": ".text",
    "visualization.charts": ".plots",
    "visualization.content": ".naming",
    "visualization.gallery": ".gallery_page",
    "visualization.layout": ".columns",
    "visualization.picture": ".notebook",
}
# For a released module, where each of its names is now that does not simply follow it.
_RENAMED = {
    "cli.evaluation": {
        "add_compare_arguments": "cli.compare:add_arguments",
        "run_compare": "cli.compare:run",
    },
    "compare.report": {
        x: f"compare.estimates:{x}" for x in ("estimates_to_csv", "judge_estimates")
    },
    "compare.tables": {
        x: f"compare.typesetting:{x}" for x in ("to_text", "to_markdown", "to_latex")
    },
    "data.exporting": {"seen_from": "export.datasets:relative_image_path"},
    "engine.finishing": {"ScoringFitter": "calibration.fitting:FinalCalibration"},
    "evaluation.traps": {"Traps": "evaluation.prediction_checks:PredictionChecks"},
    "evaluation.names": {"OpenVocabulary": "evaluation.ground_truth:GrowingVocabulary"},
    "export.table": {"inert": "export.writers:escape_formula"},
    "modeling.dry_start": {"DryStart": "errors:EmptyStartWarning"},
    "modeling.predictors.base": {
        "RELATION_PREDICTOR_REGISTRY": "registry:RELATION_PREDICTOR_REGISTRY"
    },
    "modeling.predictors.causal": {"CausalContext": "modeling.predictors.branches:CausalContext"},
    "modeling.sampling": {"all_pairs": "modeling.relation.ranking:all_pairs"},
    "topic.config": {"validate_topic_config": "topic.modeling.validation:validate_topic_config"},
    **{
        f"cli.{old}": {"add_arguments": f"cli.{new}:add_{x}_arguments", "run": f"cli.{new}:run_{x}"}
        for old, (new, x) in _COMMANDS.items()
    },
}
_MOVED = {f"cli.{old}": f"cli.{new}" for old, (new, _) in _COMMANDS.items()} | {
    new.rpartition(".")[0] * old.startswith(".") + old: new
    for new, olds in _REPLACES.items()
    for old in olds.split()
}

# Config keys that the first release lacks. A folder run of that release has to resume, so while
# they are at their defaults they stay out of a config's fingerprint.
ADDED_KEYS = {
    "INPUT": "PATCHES",
    "MODEL": "BOX_CLASSIFIER",
    "MODEL.RELATION_HEAD": "CAUSAL_FUSION OVERLAPPING_PAIRS_ONLY UNION_PROJECTION_DIM MULTI_LABEL "
    "MESSAGE_ROUNDS ATTENTION_HEADS TRANSFORMER VTRANSE PROTOTYPES REACT KERN GPSNET GBNET "
    "LAYOUT_NET",
    "MODEL.DEBIAS": "CLASS_BALANCED SOFT_BACKGROUND LOGIT_ADJUST",
    "MODEL.DEBIAS.AUTO": "HELD_OUT MAX_RECALL_LOSS",
    "DATASETS": "IMAGES_OPTIONAL",
    "SOLVER": "EPSILON LR_FACTORS",
    "TEST": "RELATION_NMS RELATION_NMS_THRESH RELATION_NMS_AS_PUBLISHED",
}


class ReleasedPaths(SourceFileLoader):
    """An entry of `sys.meta_path` that serves the tables above."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        """Claims a module that has moved, or that has lost a name or a submodule."""
        if (released := name.removeprefix("sgg_d2.")) == name:
            return None
        if released in _MOVED:
            return ModuleSpec(name, cls(name, ""))
        has_lost = released in _RENAMED or any(x.rpartition(".")[0] == released for x in _MOVED)
        spec = PathFinder.find_spec(name, path) if has_lost else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Makes an old path the very module that it stands for, unless it has old names too."""
        released = self.name.removeprefix("sgg_d2.")
        if released not in _MOVED:
            super().exec_module(module)
        successor = import_module(f"sgg_d2.{_MOVED.get(released, released)}")
        if successor is not module and released not in _RENAMED:
            sys.modules[self.name] = successor
            return
        renamed = _RENAMED.get(released, {})
        find_other = vars(module).get("__getattr__", partial(object.__getattribute__, module))
        if successor is not module:
            find_other = partial(getattr, successor)

        def find(name: str) -> Any:
            if name in renamed:
                return resolve_name(f"sgg_d2.{renamed[name]}")
            if f"{released}.{name}" in _MOVED:
                return import_module(f"{self.name}.{name}")
            return find_other(name)

        vars(module)["__getattr__"] = find
