"""Writes a data set of any format as JSONL, or draws its annotations on its images."""

import io
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats.base import SPLITS, Candidate, Part, split_of
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.survey import Survey
from sgg_d2.data.videos import VideoPlayer, is_video
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.ownership import OwnedFolder, output_path
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


def convert_dataset(dataset: DatasetFiles, output: Path) -> int:
    """Writes all of the data set's splits to one JSONL file. Returns the number of records."""
    output = _output_for(dataset, output, ".jsonl")
    folder, num_written = output.parent.resolve(), 0

    def graphs() -> Iterator[SceneGraph]:
        nonlocal num_written
        for scene in _surveyed_scenes(dataset):
            scene.graph.file_name = file_name_in_copy(folder, scene)
            num_written += 1
            yield scene.graph

    write_graphs(output, graphs())
    return num_written


def convert_to_label_studio(
    dataset: DatasetFiles,
    output: Path,
    image_root: Path | None = None,
    image_url: str | None = None,
) -> int:
    """Writes all splits as tasks with pre-annotations, and returns the number of tasks.

    `write_label_studio` explains the other arguments.
    """
    from sgg_d2.export.label_studio import write_label_studio

    output = _output_for(dataset, output, ".json")
    graphs = (scene.graph for scene in _surveyed_scenes(dataset))
    return write_label_studio(graphs, output, image_root, image_url)


def _output_for(dataset: DatasetFiles, output: Path, suffix: str) -> Path:
    """Returns the file to write, and refuses one that belongs to the data set."""
    output = output_path(output)
    if output.is_dir() or output.suffix.lower() != suffix:
        hint = ", or add --to label-studio" if output.suffix.lower() == ".json" else ""
        raise InputError(f"{output}: name a {suffix} file{hint}")
    folders = [part.path.resolve() for part in dataset.parts if part.path.is_dir()]
    if suffix == ".json" and output.parent.resolve() in folders:
        raise InputError(f"{output}: would lie among the annotation files; name another folder")
    if output.exists():
        if any(output.samefile(part.path) for part in dataset.parts):
            raise InputError(f"{output}: is the file to convert; name another")
        if any(_may_belong_to(output, part) for part in dataset.parts):
            raise InputError(f"{output}: may be a file of the data set; name another file")
    return output


def _surveyed_scenes(dataset: DatasetFiles) -> Iterator[Scene]:
    """Yields the scenes of all splits, and then warns of what was left out or is wrong."""
    findings, survey, is_empty = dataset.findings, Survey(dataset.findings), True
    for scene in survey.watch(dataset.scenes_in_pixels()):
        is_missing, is_empty = not os.path.isfile(scene.file_name), False
        findings.note(Suspicious.MISSING_IMAGE, scene.file_name, is_missing)
        yield scene
    if is_empty:
        raise dataset.nothing_read()
    # A copy is no worse than its source, and may be the way to mend it, so nothing is refused.
    dataset.conclude(survey, strict=False, quiet_about=[Suspicious.CROWD_BOX])
    if num_crowd := findings.counts[Suspicious.CROWD_BOX]:
        logger.warning("Wrote %s crowd boxes ('iscrowd') as plain objects.", f"{num_crowd:,}")
    if len(dataset.parts) > 1:
        splits = abridged(part.split for part in dataset.parts)
        logger.warning("The file joins the splits %s. PATH:SPLIT converts one.", splits)


def draw_dataset(
    dataset: DatasetFiles,
    folder: Path,
    *,
    count: int,
    only: Collection[str] = (),
    max_relations: int = 20,
) -> Iterator[Path]:
    """Draws the first images that are present, and yields the pictures' paths.

    Args:
        dataset: what `open_dataset` returned.
        folder: where the pictures go.
        count: how many to draw.
        only: the ids, file names or stems of the images to choose from. Empty means all.
        max_relations: the most relations to draw on one image.
    """
    from sgg_d2.visualization import draw_scene_graph

    chosen, not_found, survey = [], set(only), Survey(dataset.findings)
    for scene in survey.watch(dataset.scenes_in_pixels()):
        if only and not _names_of(scene).intersection(only):
            continue
        not_found -= _names_of(scene)
        if not os.path.isfile(scene.file_name):
            dataset.findings.note(Suspicious.MISSING_IMAGE, scene.file_name)
            continue
        chosen.append(scene)
        if len(chosen) == count:
            break
    dataset.conclude(survey, strict=False)
    names = [f"{at:03d}_{Path(x.file_name).stem[:60]}.png" for at, x in enumerate(chosen, start=1)]
    inputs = [part.path for part in dataset.parts] + [Path(scene.file_name) for scene in chosen]
    output, player = OwnedFolder(folder, inputs=inputs), VideoPlayer()
    output.refuse_inputs(names)
    with output.held() if chosen else nullcontext():
        for name, scene in zip(progress(names, "Drawing"), chosen, strict=True):
            drawing = io.BytesIO()
            picture = draw_scene_graph(_pixels_of(scene, player), scene.graph, max_relations)
            picture.save(drawing, "png")
            output.write(name, drawing.getvalue())
    yield from (output.path / name for name in names)
    if not_found and len(chosen) < count:
        raise InputError(f"the data set has no image {abridged(sorted(not_found))}")
    if not chosen:
        raise dataset.nothing_read()


def _pixels_of(scene: Scene, player: VideoPlayer) -> np.ndarray:
    graph = scene.graph
    with located(scene.place):
        if is_video(scene.file_name):
            image = player.read(scene.file_name, graph.frame or 0)
        else:
            image = read_image(scene.file_name, graph.exif)
        check_image_size(image, scene.file_name, graph.width, graph.height)
    return image


def _may_belong_to(output: Path, part: Part) -> bool:
    """Says whether a file could be another split, a name file, or an image's own annotations."""
    if output.suffix.lower() == ".json":
        return output.resolve().is_relative_to(part.folder.resolve()) and not _has_tasks(output)
    is_beside = output.parent.samefile(part.path.parent) and output.suffix == part.path.suffix
    return is_beside and split_of(output) in SPLITS


def _has_tasks(file: Path) -> bool:
    """Says whether a file holds pre-annotations that we wrote, and nobody's annotations."""
    return Candidate(file).has_key(2, "predictions") and not Candidate(file).has_key(
        2, "annotations"
    )


def _names_of(scene: Scene) -> set[str]:
    path = Path(scene.file_name)
    return {str(scene.image_id), path.name, path.stem}


def file_name_in_copy(folder: Path, scene: Scene) -> str:
    """Returns what a copy in the resolved `folder` calls a scene's image.

    That is its relative path. A URL stays as it is, unless a local file was found for it.
    """
    if "://" in str(scene.named_as) and not os.path.isfile(scene.file_name):
        return str(scene.named_as)
    return relative_image_path(folder, Path(scene.file_name))


def relative_image_path(folder: Path, image: Path) -> str:
    """Returns an image's path relative to `folder`, which holds if the two are moved together.

    `folder` must already be resolved. If they are on different drives, the path is absolute.
    """
    # The system follows links before it steps up with "..", so both folders must be real ones.
    real = image.parent.resolve() / image.name
    try:
        return Path(os.path.relpath(real, folder)).as_posix()
    except ValueError:  # They are on different drives.
        return str(real)
