"""Finds the files of a transformers model: in a folder, in the hub's cache or on the hub."""

import json
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sgg_d2.errors import DamagedFileError, InputError, abridged
from sgg_d2.utils.imports import explain_missing_dependency

_CONFIG = "config.json"
# In order of preference. An index lists the files of weights that are stored in several.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_IMAGE_FILES = ("preprocessor_config.json", "processor_config.json")
_TEXT_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
)


class ModelFiles:
    """The files of one model. The network is used only for those that are not on this machine.

    Constructing it reads `config.json` alone, so that a model of the wrong kind can be refused
    before its weights are downloaded.

    Args:
        name: a folder or a hub name.
        option: the command line's option that names this model, for the advice in messages.
        alternative: a sentence on how to do without the model, for when it cannot be fetched.

    Attributes:
        name: as the user gave it.
        folder: where the files are, or will be after `complete`.
        settings: the contents of `config.json`, which has a "model_type".
    """

    def __init__(self, name: str, option: str = "--detector", alternative: str = "") -> None:
        self.name, self._option, self._alternative = name, option, alternative
        self.folder = Path(name).expanduser()
        self._is_on_hub = not self.folder.is_dir()
        if self._is_on_hub:
            self.folder = self._fetch_config().parent
        elif not (self.folder / _CONFIG).is_file():
            raise InputError(f"{name}: has no {_CONFIG}, so it holds no transformers model")
        self.settings = self._read_json(_CONFIG)
        if not isinstance(self.settings.get("model_type"), str):
            raise InputError(
                f"{name}: its {_CONFIG} has no model_type, so it is no transformers model"
            )

    @property
    def weight_paths(self) -> list[Path]:
        """The files of weights, which are there after `complete`."""
        return [self.folder / file for file in self._weight_files()]

    def complete(self, with_tokenizer: bool) -> list[Path]:
        """Downloads what the model still lacks, and returns the paths of its weight files.

        Args:
            with_tokenizer: whether the model reads text.
        """
        if self._is_on_hub and self._missing(with_tokenizer):
            self._download(with_tokenizer)
        if missing := self._missing(with_tokenizer):
            advice = "" if self._is_on_hub else f"; {self._how_to_repair()}"
            raise InputError(f"{self.name}: lacks {abridged(missing)}{advice}")
        return self.weight_paths

    def damaged(self, problem: str) -> DamagedFileError:
        """Makes an error that states a problem with the files, and how to get them again."""
        return DamagedFileError(f"{self.name}: {problem}; {self._how_to_repair()}")

    def _how_to_repair(self) -> str:
        if self._is_on_hub:
            return f"fetch it again with `hf download {self.name} --force-download`"
        return (
            "if a download was cut short, repeat it with "
            f"`hf download OWNER/MODEL --local-dir {shlex.quote(self.name)} --force-download`"
        )

    def _missing(self, with_tokenizer: bool) -> list[str]:
        present = {path.name for path in self.folder.iterdir() if path.is_file()}
        missing = [file for file in self._weight_files() if file not in present]
        if present.isdisjoint(_IMAGE_FILES):
            missing.append(_IMAGE_FILES[0])
        if with_tokenizer:
            # Without its vocabulary, transformers silently makes a tokenizer that knows no words.
            vocabularies = ({"tokenizer.json"}, {"vocab.txt"}, {"vocab.json", "merges.txt"})
            if not any(files <= present for files in vocabularies):
                missing.append("the tokenizer's vocabulary")
            if _TEXT_FILES[0] not in present:
                missing.append(_TEXT_FILES[0])
        return missing

    def _weight_files(self, offered: Collection[str] = ()) -> list[str]:
        """Names the weight files among those in the folder, or else those that are `offered`."""
        present = [file for file in _WEIGHTS if (self.folder / file).is_file()]
        first = (present or [file for file in _WEIGHTS if file in offered] or _WEIGHTS)[0]
        if present and first.endswith(".json"):
            return sorted(set(self._read_json(first).get("weight_map", {}).values()))
        return [first]

    def _read_json(self, file: str) -> dict[str, Any]:
        try:
            contents = json.loads((self.folder / file).read_bytes())
        except OSError as error:
            raise InputError(f"{self.name}: {file} cannot be read: {error.strerror}") from None
        except ValueError:
            contents = None
        if not isinstance(contents, dict):
            raise self.damaged(f"{file} is cut short or damaged")
        return contents

    def _fetch_config(self) -> Path:
        with explain_missing_dependency():
            import huggingface_hub as hub
            from huggingface_hub.errors import HFValidationError

        if self.folder.exists():
            raise InputError(
                f"{self.name}: is a file; name the folder that holds {_CONFIG} and the weights"
            )
        try:
            cached = hub.try_to_load_from_cache(self.name, _CONFIG)
        except HFValidationError:
            raise InputError(
                f"{self.name}: there is no such folder, and it is no hub name"
            ) from None
        if isinstance(cached, str):
            return Path(cached)
        with self._explaining_failure():
            return Path(hub.hf_hub_download(self.name, _CONFIG))

    def _download(self, with_tokenizer: bool) -> None:
        import huggingface_hub as hub
        from huggingface_hub.utils import tqdm

        class WeightsBar(tqdm):
            """The hub's bar, which is also drawn, though rarely, where there is no terminal."""

            def __init__(self, *args: Any, **options: Any) -> None:
                interval = 0.2 if sys.stderr.isatty() else 15
                changes = {"disable": False, "mininterval": interval, "maxinterval": interval}
                super().__init__(*args, **options | changes)

        # The cache names a folder for its commit. All files must be of the same one.
        revision = self.folder.name
        with self._explaining_failure():
            offered = hub.list_repo_files(self.name, revision=revision)

            def fetch(files: Collection[str], **options: Any) -> None:
                for file in files:
                    if file in offered:
                        hub.hf_hub_download(self.name, file, revision=revision, **options)

            # Weights come last, so that having them means having everything.
            fetch(_IMAGE_FILES + _TEXT_FILES if with_tokenizer else _IMAGE_FILES)
            fetch([file for file in self._weight_files(offered) if file.endswith(".json")])
            fetch(self._weight_files(offered), tqdm_class=WeightsBar)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Which HTTP library raises depends on the hub's version.
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if isinstance(cause, errors.GatedRepoError):
                problem = "is gated; accept its terms on the hub, then run `hf auth login`"
            elif isinstance(cause, errors.EntryNotFoundError):
                problem = f"has no {_CONFIG} on the hub, so it is no transformers model"
            elif status in (401, 403, 404):
                problem = (
                    f"there is no such folder, and the hub offers no such model (HTTP {status}); "
                    "check the spelling, or run `hf auth login` if it is private"
                )
            else:
                reason = str(cause or error).strip().partition("\n")[0].rstrip(".")
                if isinstance(cause, errors.OfflineModeIsEnabled):
                    reason = "HF_HUB_OFFLINE is set"
                copy = self.name.rpartition("/")[2]
                problem = (
                    f"is not a folder or a complete download, and cannot be fetched ({reason}).\n"
                    "On a machine that reaches the Hugging Face Hub, run\n"
                    f"  hf download {self.name} --local-dir {copy}\n"
                    f"then bring that folder here and name it with `{self._option} {copy}`. "
                    f"{self._alternative}"
                ).rstrip()
            raise InputError(f"{self.name}: {problem}") from None
