"""What programs may be written against.

`python -m tests.compatibility.surface` records it in surface.json, for a release.
"""

import argparse
import inspect
import json
from importlib import import_module
from pathlib import Path

from detectron2.config import get_cfg

from sgg_d2.cli import build_parser
from sgg_d2.config.text import flatten
from sgg_d2.debias import DebiasingMethod, registered
from sgg_d2.topic.config import add_topic_config

RECORD = Path(__file__).with_name("surface.json")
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
