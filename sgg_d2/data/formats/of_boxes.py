"""Lists the formats that hold boxes and no relations."""

from sgg_d2.data.formats import cvat, labelme, voc, yolo, yolo_labels
from sgg_d2.data.formats.base import Format

# Bare label files come last, since a converter leaves them beside those of the other formats.
FORMATS: tuple[Format, ...] = (
    cvat.FORMAT,
    yolo.FORMAT,
    voc.FORMAT,
    labelme.FORMAT,
    yolo_labels.FORMAT,
)
