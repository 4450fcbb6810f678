"""Takes boxes from DETR and relates them with a model of ours. Needs `transformers`.

Usage: python examples/detr_boxes.py WEIGHTS PHOTO_FOLDER OUTPUT_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.api.predictor import Selection
from sgg_d2.batch.inputs import Request, list_requests
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.data.images import read_image
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.utils.progress import progress

DETECTOR = "facebook/detr-resnet-50"
MIN_BOX_SCORE = 0.9
# COCO's names for classes that VRD and VG150 call otherwise.
SYNONYMS = {
    "airplane": "plane",
    "backpack": "bag",
    "bicycle": "bike",
    "cell phone": "phone",
    "couch": "sofa",
    "dining table": "table",
    "handbag": "bag",
    "potted plant": "plant",
    "skis": "ski",
    "sports ball": "ball",
    "tennis racket": "racket",
    "tv": "monitor",
    "wine glass": "glass",
}


def detect(photos: list[Request], classes: set[str]) -> Iterator[Request]:
    """Each photograph with DETR's boxes, less those of classes that our model does not know."""
    processor = AutoImageProcessor.from_pretrained(DETECTOR)
    detector = AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()
    for photo in progress(photos, "Detecting", unit="image"):
        try:
            rgb = read_image(photo.path).copy()
        except InputError as error:
            print(error, file=sys.stderr)
            continue
        with torch.no_grad():
            outputs = detector(**processor(images=rgb, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, MIN_BOX_SCORE, [rgb.shape[:2]])
        objects = []
        for box, label in zip(found["boxes"].tolist(), found["labels"].tolist(), strict=True):
            name = detector.config.id2label[label]
            if (known := name if name in classes else SYNONYMS.get(name)) in classes:
                objects.append(GraphObject(tuple(box), known))
        yield Request(photo.path, photo.place, SceneGraph(objects))


def main(weights: str, photos: str, output: str) -> None:
    predictor = SceneGraphPredictor.from_checkpoint(weights)
    requests = list(detect(list_requests([Path(photos)]), set(predictor.vocabulary.classes)))
    FolderRun(predictor, requests, Path(output), RunSettings(Selection(top_k=8))).run()
    print(f"Open {Path(output, 'gallery.html')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
