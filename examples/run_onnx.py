"""Prints the scene graph of photographs with onnxruntime, NumPy and Pillow alone.

Usage: python examples/run_onnx.py MODEL.onnx PHOTO [PHOTO ...] [--top-k 20]

Write the file with `sgg-d2 export-onnx`: for the built-in model, or with --whole for an SGDet one.
"""

import argparse
import json
import os
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read_photo(path: str) -> np.ndarray:
    """Gives the (H, W, 3) 8-bit RGB pixels of a file, upright, and white where it is clear."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey, and make nearly all white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    white = Image.new("RGBA", upright.size, "white")
    return np.asarray(Image.alpha_composite(white, upright.convert("RGBA")).convert("RGB"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--top-k", type=int, default=20, help="triplets to print (20)")
    args = parser.parse_args()
    if args.top_k < 0:
        parser.error("--top-k cannot be negative")
    if not os.path.isfile(args.model):
        parser.error(f"{args.model} is not a file")

    session = onnxruntime.InferenceSession(args.model, providers=["CPUExecutionProvider"])
    if [tensor.name for tensor in session.get_inputs()] != ["photo"]:
        sys.exit(f"{args.model} takes boxes; export it with --whole (SGDet) or --detector")
    metadata = session.get_modelmeta().custom_metadata_map
    classes, predicates = json.loads(metadata["classes"]), json.loads(metadata["predicates"])

    for path in args.photos:
        try:
            photo = read_photo(path)
        except OSError as error:
            sys.exit(f"{path} cannot be read: {error}")
        wanted = ["relations", "scores", "object_labels", "object_boxes"]
        relations, scores, labels, boxes = session.run(wanted, {"photo": photo})
        objects = [
            f"{classes[label]} {box.round().astype(int).tolist()}"
            for label, box in zip(labels, boxes, strict=True)
        ]
        print(f"{path}: {len(objects)} objects")
        for (subject, object_, predicate), score in zip(
            relations[: args.top_k], scores[: args.top_k], strict=True
        ):
            print(f"  {score:.4f}  {objects[subject]}  {predicates[predicate]}  {objects[object_]}")


if __name__ == "__main__":
    main()
