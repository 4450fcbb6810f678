"""Times the built-in model on one image: whole, in its two parts, and against transformers."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.benchmark.base import Case, Setting
from sgg_d2.benchmark.timing import Measurement, median_seconds, peak_gib
from sgg_d2.benchmark.workload import HEIGHT, WIDTH, write_scenes
from sgg_d2.data.images import read_image

NUM_NAMES = 100


@dataclass(frozen=True)
class BuiltInCase(Case):
    """A case of the built-in model, which needs no checkpoint to be made."""

    predictor: str | None = None

    def load(self, setting: Setting, num_names: int | None = None) -> SceneGraphPredictor:
        """Loads the model, which looks for the first `num_names` of its default classes.

        Its sizes are fixed, so of the user's keys only those of PREDICT apply.
        """
        changes = zip(setting.opts[::2], setting.opts[1::2], strict=True)
        opts = [part for pair in changes if pair[0].startswith("PREDICT.") for part in pair]
        opts += self.all_opts(setting)
        predictor = SceneGraphPredictor.pretrained(opts=opts)
        if num_names is None:
            return predictor
        return predictor.pretrained(classes=predictor.vocabulary.classes[:num_names], opts=opts)


class PlainDetector(BuiltInCase):
    """Times transformers' own float32 call of the detector, which encodes the names each time.

    Resizing, tokenizing and choosing among the boxes are left out, so the result flatters it.
    """

    def measure(self, setting: Setting) -> Measurement:
        import transformers

        ours = self.load(setting, NUM_NAMES)
        finder = ours.load_detector()  # Downloads it, or says what is wrong.
        assert finder is not None
        name, names = finder.detector.name, list(finder.classes)
        del ours, finder
        model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(name)
        processor = transformers.AutoProcessor.from_pretrained(name)
        inputs = processor(text=[names], images=crowd((WIDTH, HEIGHT)), return_tensors="pt")
        model, inputs = model.to(setting.device).eval(), inputs.to(setting.device)
        with torch.inference_mode():
            seconds = median_seconds(lambda: model(**inputs), setting.repeats)
        return Measurement({"boxes": seconds}, peak_gib(), {"classes": len(names)})


class FromPixels(BuiltInCase):
    """Times the whole model, from a decoded photograph to its short graph."""

    def measure(self, setting: Setting) -> Measurement:
        predictor, picture = self.load(setting, NUM_NAMES), crowd((WIDTH, HEIGHT))
        seconds = median_seconds(lambda: predictor(picture), setting.repeats)
        facts = {"classes": NUM_NAMES, "objects": len(predictor.run(np.asarray(picture)))}
        return Measurement({"rest": seconds}, peak_gib(), facts)


class BuiltInDetector(BuiltInCase):
    """Times the built-in model's detector on its default classes, whose names are cached."""

    def measure(self, setting: Setting) -> Measurement:
        finder = self.load(setting).load_detector()
        assert finder is not None
        rgb = read_image(str(write_scenes(setting.folder, 1, 0)[0].file_name))
        seconds = median_seconds(lambda: finder(rgb), setting.repeats)
        return Measurement({"boxes": seconds}, peak_gib(), {"classes": len(finder.classes)})


class BuiltInRelations(BuiltInCase):
    """Times the built-in model from boxes to the short graph. Labels all differ, the worst case."""

    def measure(self, setting: Setting) -> Measurement:
        predictor = self.load(setting)
        (scene,) = write_scenes(setting.folder, 1, self.num_boxes or 0)
        boxes = [item.box for item in scene.objects]
        labels = predictor.vocabulary.classes[: len(boxes)]
        seconds = median_seconds(lambda: predictor(None, boxes, labels), setting.repeats)
        facts = {"objects": len(boxes), "pairs": len(boxes) * (len(boxes) - 1)}
        return Measurement({"pairs": seconds}, peak_gib(), facts)


def crowd(size: tuple[int, int], seed: int = 0) -> Image.Image:
    """Makes a photograph of this width and height, in which the detector finds many objects.

    It shows matplotlib's sample portrait 15 times. A sensor's grain makes its JPEG file as large as
    a camera's.
    """
    random = np.random.default_rng(seed)
    portrait = Image.open(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
    tiles = Image.new("RGB", (5 * portrait.width, 3 * portrait.height))
    for row, column in np.ndindex(3, 5):
        turned = portrait.rotate(random.uniform(-15, 15))
        tiles.paste(turned, (column * portrait.width, row * portrait.height))
    grain = random.integers(16, size=(size[1], size[0], 1), dtype=np.uint8)
    return Image.fromarray(np.asarray(tiles.resize(size)).clip(max=240) + grain)
