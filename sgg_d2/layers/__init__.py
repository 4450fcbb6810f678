"""Layers, pooling, NMS and operations on boxes. None of them knows of relations."""
