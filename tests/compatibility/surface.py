"""What programs may be written against.

At a release, `python -m tests.compatibility.surface` adds it to the JSON files beside this one.
"""

import argparse
import ast
import inspect
import json
from collections import defaultdict
from hashlib import sha256
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import torch
from detectron2.config import get_cfg

import sgg_d2
from sgg_d2 import model_zoo
from sgg_d2.cli import build_parser
from sgg_d2.config.text import flatten
from sgg_d2.debias import DebiasingMethod, registered
from sgg_d2.topic.config import add_topic_config

RECORD = Path(__file__).with_name("surface.json")
MODULE_RECORD, WEIGHT_RECORD = RECORD.with_name("modules.json"), RECORD.with_name("weights.json")
PACKAGES = (
    *("", ".api", ".checkpoint", ".compare", ".config", ".data", ".debias", ".deploy", ".engine"),
    *(".evaluation", ".export", ".modeling", ".modeling.predictors", ".structures"),
    *(".visualization", ".topic", ".topic.data", ".topic.evaluation"),
)
MODULES = (".lazy", ".model_zoo")


def current():
    return {"names": dict(_names()), "commands": dict(_commands(build_parser())), **_settings()}


def _names():
    for suffix in (*PACKAGES, *MODULES):
        module = import_module(f"sgg_d2{suffix}")
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", own):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not name.startswith("_"):
                yield path, _parameters(value)
            for member in dir(value) if inspect.isclass(value) else ():
                owner = next((x for x in value.__mro__ if member in vars(x)), object)
                is_public = not member.startswith("_") or member == "__call__"
                if is_public and owner.__module__.startswith("sgg_d2"):
                    yield f"{path}.{member}", _parameters(getattr(value, member))


def modules():
    """For every module, the public names that it defines or exports, with their parameters."""
    root = Path(sgg_d2.__file__).parent
    for file in sorted(root.rglob("*.py")):
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        module = import_module(name.removesuffix(".__init__"))
        names = [*_defined(ast.parse(file.read_text())), *getattr(module, "__all__", ())]
        paths = [path for x in names if x[0] != "_" for path in _with_members(module, x)]
        yield module.__name__, {path: parameters_at(module, path) for path in paths}


def parameters_at(module, path):
    """Of "name" or "Class.member". Raises an AttributeError if it is not there."""
    return _parameters(attrgetter(path)(module))


def _defined(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = getattr(node, "targets", None) or [node.target]
            names = (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name))
            yield from (x.id for x in names if x.id != "logger" and isinstance(x.ctx, ast.Store))


def _with_members(module, name):
    yield name
    value = getattr(module, name)
    if inspect.isclass(value) and value.__module__ == module.__name__:
        for member in vars(value):
            if (member[0] != "_" or member == "__call__") and hasattr(value, member):
                yield f"{name}.{member}"


def weight_keys(config):
    """A digest of the state dictionary's keys and shapes, for each part of a shipped config."""
    opts = ["MODEL.TIMM.PRETRAINED", False]
    with torch.device("meta"):
        weights = model_zoo.get(config, device="meta", opts=opts).state_dict()
    parts = defaultdict(list)
    for key, value in sorted(weights.items()):
        depth = 3 if key.startswith("roi_heads.relation.") else 1
        parts[".".join(key.split(".")[:depth])].append((key, list(value.shape)))
    return {part: sha256(repr(keys).encode()).hexdigest()[:12] for part, keys in parts.items()}


def _parameters(value):
    """Such as "image top_k= * exif=", where "=" marks a default."""
    if inspect.isclass(value):
        value = value.__init__
    if not getattr(value, "__module__", "").startswith("sgg_d2") or not inspect.isroutine(value):
        return ""
    words = []
    for each in inspect.signature(value).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append(each.name + "=" * (each.default is not each.empty))
    return " ".join(words)


def _commands(parser):
    flags = [flag for action in parser._actions for flag in action.option_strings]
    yield parser.prog, " ".join(flags)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)


def _settings():
    cfg = get_cfg()
    stock = dict(flatten(cfg))
    add_topic_config(cfg)
    keys = [key for key, _ in flatten(cfg) if key not in stock]
    return {"keys": keys, "methods": sorted(registered(DebiasingMethod))}


def accepts_calls_to(now, released):
    """Whether every call that fitted the released parameters fits the present ones."""
    (positional, _, _), (earlier, _, _) = (
        x.replace("=", "").partition("*") for x in (now, released)
    )
    words, old_words = set(now.split()) - {"*"}, set(released.split()) - {"*"}
    return (
        positional.split()[: len(earlier.split())] == earlier.split()
        and all(word in words or f"{word}=" in words for word in old_words)
        and all(word.endswith("=") for word in words - old_words)
    )


if __name__ == "__main__":
    RECORD.write_text(json.dumps(current(), indent=1) + "\n")
    weights = {config: weight_keys(config) for config in model_zoo.list_configs()}
    for path, now in ((MODULE_RECORD, dict(modules())), (WEIGHT_RECORD, weights)):
        released = json.loads(path.read_text()) if path.exists() else {}
        merged = {key: released.get(key, {}) | now.get(key, {}) for key in released | now}
        path.write_text(json.dumps(merged, indent=1) + "\n")
