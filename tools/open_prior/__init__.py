"""Fits and measures the built-in relation model. docs/built_in_model.md has the commands."""
