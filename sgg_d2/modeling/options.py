"""`CallOptions`, which is defined beside `Detections`. Import it from `sgg_d2.structures`."""

from sgg_d2.structures.instances import CallOptions

__all__ = ["CallOptions"]
