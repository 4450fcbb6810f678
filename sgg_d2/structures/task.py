"""The three standard tasks."""

from enum import Enum

from sgg_d2.errors import unknown_name


class Task(str, Enum):
    """What a model is given besides the image: boxes and labels, boxes, or nothing."""

    PREDCLS = "predcls"
    SGCLS = "sgcls"
    SGDET = "sgdet"

    @classmethod
    def _missing_(cls, value: object) -> "Task":
        for task in cls:
            if task.value == str(value).lower():
                return task
        raise unknown_name("task", str(value), [task.value for task in cls])

    @property
    def boxes_given(self) -> bool:
        """Whether the objects' boxes are given, as in PredCls and SGCls."""
        return self is not Task.SGDET

    @property
    def labels_given(self) -> bool:
        """Whether their labels are given too, as in PredCls."""
        return self is Task.PREDCLS
