"""COCO's caption files (Chen et al., 2015)."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from sgg_d2.data.formats.json_stream import read_members
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike


class CocoCaptions:
    """The captions of one or more files, by an image's id or by its file name."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._captions: dict[str, list[str]] = {}
        self._ids: dict[str, str] = {}
        for path in paths:
            self._read(Path(path).expanduser())

    def of_id(self, image_id: str) -> list[str]:
        return self._captions.get(image_id, [])

    def id_of(self, file_name: str) -> str:
        """Folders are ignored. An image that no file lists has the id ""."""
        return self._ids.get(PureWindowsPath(file_name).name, "")

    def of_file(self, file_name: str) -> list[str]:
        return self.of_id(self.id_of(file_name))

    def _read(self, path: Path) -> None:
        captions = defaultdict(list)
        for section, number, item in read_members(path, ("images", "annotations")):
            with located(f"{path}, {section}[{number}]"):
                if section == "images":
                    checks.as_mapping(item, "the entry", "id", "file_name")
                    self._list(checks.as_text(item["file_name"], "'file_name'"), item["id"])
                    continue
                checks.as_mapping(item, "the entry", "image_id", "caption")
                if caption := checks.as_name(item["caption"], "'caption'").strip():
                    captions[checks.as_id(item["image_id"], "'image_id'")].append(caption)
        if not captions:
            raise InputError(f"{path}: has no captions under 'annotations'")
        # The 2014 and 2017 files hold the same images, which must not get each caption twice.
        self._captions |= captions

    def _list(self, file_name: str, stored_id: object) -> None:
        name, image_id = PureWindowsPath(file_name).name, checks.as_id(stored_id, "'id'")
        if self._ids.setdefault(name, image_id) != image_id:
            raise InputError(f"the images {self._ids[name]} and {image_id} are both called {name}")


def caption_files_beside(annotation_files: Iterable[Path]) -> list[Path]:
    """captions_X.json for each instances_X.json that has one."""
    partners = (
        path.with_name(path.name.replace("instances", "captions", 1))
        for path in annotation_files
        if path.name.startswith("instances")
    )
    return [path for path in partners if path.is_file()]
