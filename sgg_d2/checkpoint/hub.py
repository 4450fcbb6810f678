"""Lets detectron2's `PathManager` read hf://OWNER/REPO[@REVISION][/FILE] and sgg_d2://FILE."""

import re
from pathlib import Path
from typing import IO, Any

from detectron2.utils.file_io import PathManager
from iopath.common.file_io import PathHandler

from sgg_d2.errors import InputError, abridged
from sgg_d2.utils.imports import explain_missing_dependency

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")


class HuggingFaceHandler(PathHandler):
    """Files are kept in the Hub's own cache. Without FILE, the repository must have one .pth."""

    def _get_supported_prefixes(self) -> list[str]:
        return ["hf://"]

    def _get_local_path(self, path: str, **_: Any) -> str:
        with explain_missing_dependency():
            import huggingface_hub as hub

        address = _ADDRESS.fullmatch(path)
        if address is None:
            raise InputError("an address is hf://OWNER/REPOSITORY[@REVISION][/FILE]")
        repository, revision, name = address.groups()
        name = name or _only_checkpoint(hub, repository, revision)
        return hub.hf_hub_download(repository, name, revision=revision)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **_: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering)


class PackageHandler(PathHandler):
    """Finds the weights that ship in the package."""

    _PREFIX = "sgg_d2://"

    def _get_supported_prefixes(self) -> list[str]:
        return [self._PREFIX]

    def _get_local_path(self, path: str, **_: Any) -> str:
        return str(Path(__file__).parents[1] / "weights" / path.removeprefix(self._PREFIX))

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **_: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering)


def _only_checkpoint(hub: Any, repository: str, revision: str | None) -> str:
    try:
        names = hub.list_repo_files(repository, revision=revision)
    except Exception as error:  # Offline, whatever the HTTP library calls it: try the cache.
        try:
            folder = Path(
                hub.snapshot_download(repository, revision=revision, local_files_only=True)
            )
        except OSError:
            raise OSError(str(error)) from None
        names = [file.relative_to(folder).as_posix() for file in folder.rglob("*")]
    checkpoints = [name for name in names if name.endswith(".pth")]
    if len(checkpoints) != 1:
        found = f": {abridged(checkpoints, 10)}" if checkpoints else ""
        raise InputError(
            f"name a file, since the repository has {len(checkpoints)} .pth files{found}"
        )
    return checkpoints[0]


PathManager.register_handler(HuggingFaceHandler(), allow_override=True)
PathManager.register_handler(PackageHandler(), allow_override=True)
