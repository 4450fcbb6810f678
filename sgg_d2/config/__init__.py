"""Adds this package's keys to detectron2's config, and loads and checks configs."""

from sgg_d2.config.defaults import add_sgg_config
from sgg_d2.config.extension_keys import register_config_keys
from sgg_d2.config.loading import config_from_text, load_config, use_own_architecture
from sgg_d2.config.parts import predicts_relations
from sgg_d2.config.validation import checked_config

__all__ = [
    "add_sgg_config",
    "checked_config",
    "config_from_text",
    "load_config",
    "predicts_relations",
    "register_config_keys",
    "use_own_architecture",
]
