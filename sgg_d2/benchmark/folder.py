"""Times a whole folder of photographs against its model alone, both without loading the model."""

from dataclasses import dataclass
from pathlib import Path

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.pipeline import Pipeline
from sgg_d2.batch.inputs import open_requests
from sgg_d2.batch.run import FolderRun, RunSettings
from sgg_d2.benchmark.base import Setting
from sgg_d2.benchmark.built_in import BuiltInCase, crowd
from sgg_d2.benchmark.timing import Measurement, peak_gib, seconds_of
from sgg_d2.data.images import read_image

_NUM_DISTINCT = 10  # The other files are copies, which take as long to decode.


@dataclass(frozen=True)
class FolderCase(BuiltInCase):
    """The built-in model on JPEG photographs, in the batches that `sgg-d2 predict` would use.

    Attributes:
        num_images: how many photographs there are.
        size: their width and height. The default is a phone's 12 megapixels.
    """

    num_images: int = 100
    size: tuple[int, int] = (4032, 3024)

    def measure(self, setting: Setting) -> Measurement:
        files = write_photographs(setting.folder, self.num_images, self.size)
        predictor = self.load(setting)
        batch_size = Pipeline(predictor.run, predictor, setting.device).batch_size
        batches = [files[i : i + batch_size] for i in range(0, len(files), batch_size)]
        for batch in (batches[0], batches[-1]):  # Each size of batch has a slow first call.
            predictor.run_batch([predictor.prepare(read_image(file)) for file in batch])
        seconds = self.seconds(predictor, batches, setting)
        facts = {"images": len(files), "in a batch": batch_size}
        return Measurement({"rest": seconds}, peak_gib(), facts)

    def seconds(
        self, predictor: SceneGraphPredictor, batches: list[list[Path]], setting: Setting
    ) -> float:
        """Times one pass over all files."""
        raise NotImplementedError


class ModelAlone(FolderCase):
    """Times the model with its resizing, from decoded images. The clock stops for decoding."""

    def seconds(
        self, predictor: SceneGraphPredictor, batches: list[list[Path]], setting: Setting
    ) -> float:
        return sum(self._batch_seconds(predictor, batch) for batch in batches)

    def _batch_seconds(self, predictor: SceneGraphPredictor, files: list[Path]) -> float:
        decoded = list(map(read_image, files))
        return seconds_of(lambda: predictor.run_batch(list(map(predictor.prepare, decoded))))


class WholeFolder(FolderCase):
    """Times what `sgg-d2 predict --no-pictures` does once its model is loaded."""

    def seconds(
        self, predictor: SceneGraphPredictor, batches: list[list[Path]], setting: Setting
    ) -> float:
        def predict() -> None:
            requests = open_requests([batches[0][0].parent])
            settings = RunSettings(predictor.selection(), pictures=False)
            FolderRun(predictor, requests, setting.folder / "folder_graphs", settings).run()

        return seconds_of(predict)


def write_photographs(parent: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Writes JPEG files of crowds into a folder of their own in `parent`, unless it has them."""
    folder = parent / f"{count}_photographs_{size[0]}x{size[1]}"
    folder.mkdir(exist_ok=True)
    files = [folder / f"{number:04d}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        if file.exists():
            continue
        if number >= _NUM_DISTINCT:
            file.write_bytes(files[number % _NUM_DISTINCT].read_bytes())
            continue
        crowd(size, number).save(file, quality=90)
    return files
