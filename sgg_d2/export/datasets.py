"""Writes a data set of any format as JSONL, or draws its annotations on its images."""

import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats.base import Scene
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.jsonl import write_graphs
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.survey import Survey
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_path
from sgg_d2.utils.ownership import output_path

logger = logging.getLogger(__name__)


def convert_dataset(dataset: DatasetFiles, output: Path) -> int:
    """Writes all of the data set's splits to one JSONL file. Returns the number of records."""
    output = _output_for(dataset, output, ".jsonl")
    folder, num_written = output.parent.resolve(), 0

    def graphs() -> Iterator[SceneGraph]:
        nonlocal num_written
        for graph in _surveyed_graphs(dataset):
            graph.file_name = relative_image_path(folder, Path(str(graph.file_name)))
            num_written += 1
            yield graph

    write_graphs(output, graphs())
    return num_written


def _output_for(dataset: DatasetFiles, output: Path, suffix: str) -> Path:
    """Returns the file to write, and refuses one that belongs to the data set."""
    output = output_path(output)
    if output.is_dir() or output.suffix.lower() != suffix:
        raise InputError(f"{output}: name a {suffix} file")
    if output.exists():
        if any(output.samefile(part.path) for part in dataset.parts):
            raise InputError(f"{output}: is the file to convert; name another")
        if any(_is_sibling_split(output, part.path) for part in dataset.parts):
            raise InputError(f"{output}: is another split of the data set; name another file")
    return output


def _surveyed_graphs(dataset: DatasetFiles) -> Iterator[SceneGraph]:
    """Yields the graphs of all splits, and then warns of what was left out or is wrong."""
    findings, survey, is_empty = dataset.findings, Survey(dataset.findings), True
    for scene in survey.watch(dataset.scenes_in_pixels()):
        is_missing, is_empty = not os.path.isfile(scene.file_name), False
        findings.note(Suspicious.MISSING_IMAGE, scene.file_name, is_missing)
        yield scene.graph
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

    num_drawn, not_found = 0, set(only)
    for scene in dataset.scenes_in_pixels():
        if only and not _names_of(scene).intersection(only):
            continue
        not_found -= _names_of(scene)
        if not os.path.isfile(scene.file_name):
            dataset.findings.note(Suspicious.MISSING_IMAGE, scene.file_name)
            continue
        with located(scene.place):
            image = read_image(scene.file_name, scene.graph.exif)
            check_image_size(image, scene.file_name, scene.graph.width, scene.graph.height)
        num_drawn += 1
        path = folder / f"{num_drawn:03d}_{Path(scene.file_name).stem}.png"
        with atomic_path(path) as partial:
            draw_scene_graph(image, scene.graph, max_relations).save(partial)
        yield path
        if num_drawn == count:
            break
    dataset.warn_of_losses()
    if not_found and num_drawn < count:
        raise InputError(f"the data set has no image {abridged(sorted(not_found))}")
    if num_drawn == 0:
        raise dataset.nothing_read()


def _is_sibling_split(output: Path, source: Path) -> bool:
    return output.parent.samefile(source.parent) and output.suffix == source.suffix


def _names_of(scene: Scene) -> set[str]:
    path = Path(scene.file_name)
    return {str(scene.image_id), path.name, path.stem}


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
