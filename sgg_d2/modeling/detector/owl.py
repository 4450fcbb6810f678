"""OWL-ViT and OWLv2, which compare each box with names that are encoded apart from the image."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import use_prepared_layers
from sgg_d2.modeling.detector.embedding_store import EmbeddingStore, Tokens
from sgg_d2.modeling.detector.model_files import ModelFiles
from sgg_d2.modeling.detector.pretrained import (
    TransformersDetector,
    alphabetical,
    as_picture,
    to_corners,
)
from sgg_d2.registry import DETECTOR_REGISTRY
from sgg_d2.structures.instances import constant, upload
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils.progress import progress

_DOUBT_WEIGHT, _LEVEL_WEIGHT = 0.7, 0.7
# An image with nothing in it has a very low level, which must not make objects of its noise.
_USUAL_LEVEL, _LOWEST_LEVEL = -3.0, -2.0
# OWL-ViT is far less sure of people than of other things that it finds as reliably.
_PEOPLE = {"person", "people", "human", "man", "woman", "boy", "girl", "child"}
_PEOPLE_OFFSET = 0.7
_TEXTS_PER_BATCH = 64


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
        self._is_v2 = self.model.config.model_type == "owlv2"
        use_prepared_layers(self.model.base_model.vision_model.encoder)

    @classmethod
    def fits(cls, model_type: str) -> bool:
        return model_type in ("owlvit", "owlv2")

    def resize_ahead(self, rgb: np.ndarray) -> np.ndarray:
        has_own_inputs = type(self).image_inputs is not TransformersDetector.image_inputs
        if self._is_v2 or has_own_inputs or self.image_processor.do_center_crop:
            return rgb  # Only a plain resizing changes nothing when it is done again.
        resized = self.image_processor(
            images=as_picture(rgb), do_rescale=False, do_normalize=False, return_tensors="pt"
        )
        return resized["pixel_values"][0].byte().permute(1, 2, 0).contiguous().numpy()

    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        return self.candidates_of_batch([rgb], classes)[0]

    @torch.no_grad()
    def candidates_of_batch(
        self, rgbs: Sequence[np.ndarray], classes: tuple[str, ...]
    ) -> list[tuple[Tensor, ...]]:
        order = alphabetical(classes)
        names = [classes[index] for index in order]
        queries = self.embed(names)
        pixels, extents = zip(*map(self._pixels, rgbs), strict=True)
        with self.computing():
            grids, _ = self.model.image_embedder(torch.cat(pixels))
        found: list[tuple[Tensor, ...]] = []
        # The heads are light, and 16 bits would move corners by whole pixels.
        for grid, extent in zip(grids.float().split(1), extents, strict=True):
            patches = grid.flatten(1, 2)
            by_name = self._logits(patches, queries)
            logits, best = (
                by_name.max(dim=1) if self._is_v2 else self._rescored(by_name, names, patches)
            )
            corners = to_corners(self.model.box_predictor(patches, grid)[0], *extent)
            found.append((corners, constant(order, best)[best], logits.sigmoid()))
        return found

    def _pixels(self, rgb: np.ndarray) -> tuple[Tensor, tuple[float, float]]:
        """Gives the (1, 3, S, S) input, and the width and height that it spans in `rgb`."""
        height, width = map(float, rgb.shape[:2])
        if not self._is_v2:
            return self.image_inputs(as_picture(rgb))["pixel_values"], (width, height)
        # OWLv2's processor pads and blurs at full size, which is very slow for a large picture.
        picture = as_picture(rgb, 2 * self.model.config.vision_config.image_size)
        if self.image_processor.do_pad:
            # Its boxes are fractions of a square, of which the picture fills the top left.
            width *= max(picture.size) / picture.width
            height *= max(picture.size) / picture.height
        return self.image_inputs(picture)["pixel_values"], (width, height)

    def embed(self, names: Sequence[str]) -> Tensor:
        """Returns the (C, D) unit embeddings of C names, in float32 and on the device."""
        with self.text_lock:
            if new := sorted(set(names) - self._embedding_of.keys()):
                texts = {name: self._tokenize(name) for name in new}
                encoded = self._encode(list(texts.values()))
                self._embedding_of |= {name: encoded[tokens] for name, tokens in texts.items()}
            return upload(torch.stack([self._embedding_of[name] for name in names]), self.device)

    def _logits(self, patches: Tensor, queries: Tensor) -> Tensor:
        """Compares (1, M, channels) with the (C, D) names, and gives (M, C)."""
        return self.model.class_predictor(patches, queries[None])[0][0]

    def _rescored(
        self, by_name: Tensor, names: Sequence[str], patches: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Makes OWL-ViT's (M, C) logits comparable between names and between photographs.

        A box counts for less if another name fits it nearly as well, or if its name fits another
        box better. All logits of a photograph also rise and fall together, which shows in those of
        its ten best boxes for the word "object".

        Returns:
            The (M,) logit of each box's best name, and that name's (M,) column.
        """
        by_name = by_name + constant(
            [_PEOPLE_OFFSET * (fold(x) in _PEOPLE) for x in names], by_name
        )
        logits, best = by_name.max(dim=1)
        doubt, lag = by_name.logsumexp(dim=1) - logits, by_name.amax(dim=0)[best] - logits
        of_any_object = self._logits(patches, self.embed(["object"]))[:, 0]
        level = of_any_object.topk(min(10, len(logits))).values.mean() - _USUAL_LEVEL
        level = level.clamp(min=_LOWEST_LEVEL)
        return logits - _DOUBT_WEIGHT * doubt - lag - _LEVEL_WEIGHT * level, best

    def _tokenize(self, name: str) -> Tokens:
        """Gives the tokens of the bare name, which finds far more than "a photo of a ..." does."""
        tokens = self.tokenizer(name.replace("_", " ").strip(), verbose=False)["input_ids"]
        limit = self.model.config.text_config.max_position_embeddings
        if len(tokens) > limit:
            raise InputError(
                f"the class name {name!r} is too long for {self.name}: it has {len(tokens)} "
                f"tokens, and the model reads {limit}; use fewer words"
            )
        return tuple(tokens)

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
