"""OWL-ViT and OWLv2, which compare each box with names that are encoded apart from the image."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector.base import DETECTOR_REGISTRY
from sgg_d2.modeling.detector.embedding_store import EmbeddingStore, Tokens
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.modeling.detector.pretrained import (
    TransformersDetector,
    alphabetical,
    as_picture,
    to_corners,
)
from sgg_d2.utils.progress import progress

# A name's embedding is the mean of the normalised embeddings of these texts.
PROMPTS = ("a photo of a {name}",)
# A box's score is sigmoid(SCORE_SLOPE * logit + SCORE_OFFSET).
SCORE_SLOPE = 1.0
SCORE_OFFSET = 0.0

_TEXTS_PER_BATCH = 64
_NAMES_PER_COMPARISON = 2048


@DETECTOR_REGISTRY.register()
class OwlDetector(TransformersDetector):
    """Looks for any names. Each patch of the image gives one box, which takes its best name.

    A name is encoded once and then kept, in memory and on disk, so an image costs only the vision
    tower and the heads, however many names there are.
    """

    def __init__(self, files: ModelFiles, device: torch.device, precision: torch.dtype) -> None:
        super().__init__(files, device, precision)
        self._store = EmbeddingStore(self.weight_files)
        self._embedding_of: dict[str, Tensor] = {}

    @classmethod
    def fits(cls, model_type: str) -> bool:
        return model_type in ("owlvit", "owlv2")

    @torch.no_grad()
    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        order = alphabetical(classes)
        queries = self.embed([classes[index] for index in order])
        config = self.model.config
        is_v2 = config.model_type == "owlv2"
        # OWLv2's processor pads and blurs at full size, which is very slow for a large picture.
        picture = as_picture(rgb, 2 * config.vision_config.image_size) if is_v2 else as_picture(rgb)
        with self.computing():
            grid, _ = self.model.image_embedder(self.image_inputs(picture)["pixel_values"])
        # The heads are light, and 16 bits would move corners by whole pixels.
        grid = grid.float()
        patches = grid.flatten(1, 2)
        logits, best = self._best_names(patches, queries)

        height, width = map(float, rgb.shape[:2])
        if is_v2 and self.image_processor.do_pad:
            # Its boxes are fractions of a square, of which the picture fills the top left.
            width *= max(picture.size) / picture.width
            height *= max(picture.size) / picture.height
        corners = to_corners(self.model.box_predictor(patches, grid)[0], width, height)
        return (
            corners,
            best.new_tensor(order)[best],
            (SCORE_SLOPE * logits + SCORE_OFFSET).sigmoid(),
        )

    def embed(self, names: Sequence[str]) -> Tensor:
        """Returns the (C, D) unit embeddings of C names, in float32 and on the device."""
        with self.text_lock:
            if new := sorted(set(names) - self._embedding_of.keys()):
                prompts_of = {name: self._tokenize(name) for name in new}
                encoded = self._encode([text for texts in prompts_of.values() for text in texts])
                for name, texts in prompts_of.items():
                    mean = torch.stack([encoded[text] for text in texts]).mean(dim=0)
                    self._embedding_of[name] = normalize(mean, dim=0)
            return torch.stack([self._embedding_of[name] for name in names]).to(self.device)

    def _best_names(self, patches: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Compares (1, M, channels) with (C, D), and gives the (M,) best logits and their rows."""
        parts = [
            self.model.class_predictor(patches, part[None])[0][0].max(dim=1)
            for part in queries.split(_NAMES_PER_COMPARISON)
        ]
        logits, part = torch.stack([best.values for best in parts]).max(dim=0)
        within = torch.stack([best.indices for best in parts]).gather(0, part[None])[0]
        return logits, part * _NAMES_PER_COMPARISON + within

    def _tokenize(self, name: str) -> list[Tokens]:
        """Gives the tokens of those prompts that have room for the name."""
        prompts = [prompt.format(name=name.strip()) for prompt in PROMPTS]
        texts = self.tokenizer(prompts, verbose=False)["input_ids"]
        limit = self.model.config.text_config.max_position_embeddings
        if fitting := [tuple(tokens) for tokens in texts if len(tokens) <= limit]:
            return fitting
        raise InputError(
            f"the class name {name!r} is too long for {self.name}: with its prompt it has "
            f"{min(map(len, texts))} tokens, and the model reads {limit}; use fewer words"
        )

    @torch.no_grad()
    def _encode(self, texts: Sequence[Tokens]) -> dict[Tokens, Tensor]:
        """Gives the (D,) unit embedding of each text, on the CPU."""
        encoded = self._store.read(texts)
        new = sorted(set(texts) - encoded.keys(), key=lambda tokens: (len(tokens), tokens))
        with progress(None, "Encoding names", total=len(new), leave=False) as bar:
            # Texts of one length need no padding, which would double the work.
            for _, same_length in groupby(new, key=len):
                for batch in torch.tensor(list(same_length)).split(_TEXTS_PER_BATCH):
                    output = self.model.base_model.get_text_features(batch.to(self.device))
                    vectors = normalize(output.pooler_output.float(), dim=1).cpu()
                    made = dict(zip(map(tuple, batch.tolist()), vectors, strict=True))
                    self._store.write(made)
                    encoded |= made
                    bar.update(len(batch))
        return encoded
