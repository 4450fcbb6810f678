"""One module per annotation format, and the choice among them."""

from pathlib import Path

from sgg_d2.data.annotations import Annotations
from sgg_d2.data.formats import jsonl, vg150, vrd
from sgg_d2.errors import InputError
from sgg_d2.utils.files import PathLike

SPLITS = ("train", "val", "test")


def read_annotations(source: PathLike, *, require_images: bool = True) -> Annotations:
    """Reads a JSONL file, a VRD annotation file, or FOLDER:SPLIT of a VRD or VG150 folder."""
    path = Path(source).expanduser()
    folder, _, split = str(path).rpartition(":")
    if split in SPLITS and not path.exists():
        return _read_split(Path(folder), split, require_images)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name one of its splits, as in {path}:train")
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return jsonl.read_jsonl(path, require_images)
    if path.suffix.lower() == ".json":
        return vrd.read_vrd_file(path, require_images)
    raise InputError(f"{path}: is neither a .jsonl file nor a VRD .json file")


def _read_split(folder: Path, split: str, require_images: bool) -> Annotations:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if any(folder.glob("*.h5")):
        return vg150.read_vg150(folder, split)
    return vrd.read_vrd(folder, split, require_images)
