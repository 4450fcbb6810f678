"""Helpers that know nothing about scene graphs."""
