"""Layers and operations on boxes that know nothing of relations."""
