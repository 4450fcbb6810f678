"""Grounding DINO and OmDet-Turbo, which read all the names as one prompt beside the image."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.modeling.detector.pretrained import (
    TransformersDetector,
    alphabetical,
    as_picture,
    to_corners,
)
from sgg_d2.registry import DETECTOR_REGISTRY
from sgg_d2.utils.progress import progress


class PromptedDetector(TransformersDetector):
    """Looks for any names, as many at a time as fit in a prompt.

    The names steer the image's features, so every prompt costs a pass of the whole network, and a
    name's boxes depend a little on the other names. They do not depend on the order of the names.
    A subclass implements `room` and `detect`.
    """

    def room(self) -> int:
        """Returns how many tokens a prompt has for its names and the mark after each."""
        raise NotImplementedError

    def detect(self, image: dict[str, Tensor], names: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Runs the network on one prompt.

        Args:
            image: the result of `image_inputs`.
            names: C names that fit in a prompt.

        Returns:
            (M, 4) centres and sizes as fractions of the image, and (M, C) scores.
        """
        raise NotImplementedError

    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        prompts = list(self._prompts(classes))
        image = self.image_inputs(as_picture(rgb))
        found = []
        for indices in progress(prompts, "Prompts", leave=False, disable=len(prompts) < 10):
            with self.computing():
                boxes, scores = self.detect(image, [classes[index] for index in indices])
            scores, best = scores.max(dim=1)
            corners = to_corners(boxes, width=rgb.shape[1], height=rgb.shape[0])
            found.append((corners, best.new_tensor(indices)[best], scores))
        return tuple(torch.cat(column) for column in zip(*found, strict=True))

    def tokens_of(self, name: str) -> list[int]:
        """Returns the tokens of a name, without those that start and end a text."""
        with self.text_lock:
            return self.tokenizer.encode(name, add_special_tokens=False, verbose=False)

    def _prompts(self, classes: Sequence[str]) -> Iterator[list[int]]:
        """Divides the indices of the names into groups that each fit in a prompt."""
        group: list[int] = []
        used = 0
        for index in alphabetical(classes):
            length = len(self.tokens_of(classes[index]))
            if not 0 < length < self.room():
                raise InputError(
                    f"the class name {classes[index]!r} has {length} tokens, and {self.name} "
                    f"reads from 1 to {self.room() - 1}"
                )
            if used + length + 1 > self.room():
                yield group
                group, used = [], 0
            group.append(index)
            used += length + 1
        yield group


@DETECTOR_REGISTRY.register()
class GroundingDinoDetector(PromptedDetector):
    """Grounding DINO, MM Grounding DINO and LLMDet, whose prompt is "cat. traffic light."

    The network scores each box against each token. A name's score is the mean over its tokens, so
    a box must match all of "traffic light", and not only "light".
    """

    @classmethod
    def fits(cls, model_type: str) -> bool:
        return model_type in ("grounding-dino", "mm-grounding-dino")

    def room(self) -> int:
        return self.model.config.max_text_len - 2  # Less the start and the end.

    def tokens_of(self, name: str) -> list[int]:
        # The network takes these two marks for the end of a name.
        return super().tokens_of(name.lower().replace(".", " ").replace("?", " "))

    def detect(self, image: dict[str, Tensor], names: Sequence[str]) -> tuple[Tensor, Tensor]:
        tokens, spans = [self.tokenizer.cls_token_id], []
        for name in names:
            start = len(tokens)
            tokens += self.tokens_of(name)
            spans.append(slice(start, len(tokens)))
            tokens.append(self.tokenizer.convert_tokens_to_ids("."))
        prompt = torch.tensor([[*tokens, self.tokenizer.sep_token_id]], device=self.device)
        output = self.model(**image, input_ids=prompt)
        by_token = output.logits[0].float().sigmoid()
        return output.pred_boxes[0], torch.stack([by_token[:, span].mean(1) for span in spans], 1)


@DETECTOR_REGISTRY.register()
class OmDetTurboDetector(PromptedDetector):
    """OmDet-Turbo, which reads each name alone and also the prompt "Detect cat, traffic light." """

    @classmethod
    def fits(cls, model_type: str) -> bool:
        return model_type == "omdet-turbo"

    def room(self) -> int:
        limit = self.model.config.text_config.max_position_embeddings
        return limit - 2 - len(self.tokens_of("Detect"))

    def detect(self, image: dict[str, Tensor], names: Sequence[str]) -> tuple[Tensor, Tensor]:
        limit = self.model.config.text_config.max_position_embeddings
        # The lock also covers the network, which keeps encoded texts in a cache without one.
        with self.text_lock:
            texts = self.tokenizer(
                [f"Detect {', '.join(names)}.", *names],
                padding="max_length",
                truncation=True,
                max_length=limit,
                return_tensors="pt",
            ).to(self.device)
            output = self.model(
                pixel_values=image["pixel_values"],
                tasks_input_ids=texts.input_ids[:1],
                tasks_attention_mask=texts.attention_mask[:1],
                classes_input_ids=texts.input_ids[1:],
                classes_attention_mask=texts.attention_mask[1:],
                classes_structure=torch.tensor([len(names)], device=self.device),
            )
        return output.decoder_coord_logits[0], output.decoder_class_logits[0].float().sigmoid()
