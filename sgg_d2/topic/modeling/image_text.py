"""A pretrained image-text model, such as SigLIP or CLIP, which says how well sentences fit."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector.loading import load_network, load_part, loading
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.modeling.detector.pretrained import as_picture
from sgg_d2.precision import computing_in, without_tensor_float

DEFAULT_IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"
_SIGLIPS = ("siglip", "siglip2")
_MODEL_TYPES = (*_SIGLIPS, "clip")
_KEPT_SENTENCES = 20_000  # Their embeddings take about 60 MB.


class ImageTextModel:
    """Compares an image with sentences. Threads may share it.

    Sentences cost more than the image, and recur from one image to the next, so the latest ones'
    embeddings are kept. Code that comes with a model is never run.

    Args:
        name: the hub name or the folder of a SigLIP or CLIP model of the transformers library. It
            is downloaded if this machine has no copy.
        device: where the model runs.
        precision: the number format of its heavy layers.

    Raises:
        InputError: if the name stands for no such model, or its files are missing or damaged.
    """

    def __init__(
        self,
        name: str = DEFAULT_IMAGE_TEXT_MODEL,
        device: str | torch.device = "cpu",
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.name, self.device, self.precision = name, torch.device(device), precision
        files = _complete_files(name)
        self._is_siglip = files.settings["model_type"] in _SIGLIPS
        with loading(files):
            from transformers import (
                AutoImageProcessor,
                AutoModel,
                AutoTokenizer,
                PreTrainedTokenizerFast,
            )

            # SigLIP's own tokenizer needs sentencepiece. Its tokenizer.json gives the same tokens.
            tokenizer_class = PreTrainedTokenizerFast if self._is_siglip else AutoTokenizer
            self.tokenizer = load_part(tokenizer_class, files)
            self.image_processor = load_part(AutoImageProcessor, files)
            self.model = load_network(AutoModel, files, "image-text model")
        self.model.to(self.device).eval().requires_grad_(False)
        self._embeddings: OrderedDict[str, Tensor] = OrderedDict()
        self._text_lock = threading.Lock()

    def __call__(self, rgb: np.ndarray, sentences: Sequence[str]) -> list[float]:
        """Returns the sentences' logits for an (H, W, 3) RGB image, up to a constant."""
        cosines = torch.stack(list(map(self._embedding_of, sentences))) @ self.embed_image(rgb)
        return (cosines * self.model.logit_scale.exp().item()).tolist()

    def embed_image(self, rgb: np.ndarray) -> Tensor:
        """Returns the (D,) unit embedding of an (H, W, 3) RGB image."""
        inputs = self.image_processor(images=as_picture(rgb), return_tensors="pt")
        return self._embed(self.model.get_image_features, inputs)

    def embed_sentence(self, sentence: str) -> Tensor:
        """Returns a (D,) unit embedding. In a batch, its last digits would depend on the others."""
        inputs = self.tokenizer(
            [sentence.lower()],
            # SigLIP was trained on sentences of full length, and attends to their padding.
            padding="max_length" if self._is_siglip else False,
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        return self._embed(self.model.get_text_features, {"input_ids": inputs["input_ids"]})

    def _embedding_of(self, sentence: str) -> Tensor:
        with self._text_lock:  # Tokenizers keep settings between calls.
            if sentence not in self._embeddings:
                self._embeddings[sentence] = self.embed_sentence(sentence)
            self._embeddings.move_to_end(sentence)
            if len(self._embeddings) > _KEPT_SENTENCES:
                self._embeddings.popitem(last=False)
            return self._embeddings[sentence]

    def _embed(self, encoder: Any, inputs: Any) -> Tensor:
        precision = computing_in(self.precision, self.device)
        with torch.no_grad(), without_tensor_float(self.device), precision:
            output = encoder(**{key: value.to(self.device) for key, value in inputs.items()})
        return F.normalize(output.pooler_output[0].float(), dim=0).cpu()


def _complete_files(name: str) -> ModelFiles:
    """Finds or downloads the files. A model of another kind is refused before its weights come."""
    if not name.strip():
        raise InputError(
            f"the image-text model's name is empty; the default is {DEFAULT_IMAGE_TEXT_MODEL}"
        )
    files = ModelFiles(name, "--image-text-model", "`--ranking captions` needs no such model.")
    if (model_type := files.settings["model_type"]) not in _MODEL_TYPES:
        raise InputError(
            f"{name}: is a {model_type!r} model, and neither SigLIP nor CLIP; "
            f"try {DEFAULT_IMAGE_TEXT_MODEL}"
        )
    files.complete(with_tokenizer=True)
    return files
