"""Ranks a scene graph's triplets by importance, with nothing trained for it.

This is not the importance head of Wang, Wang and Chen (ICCV 2021). A triplet starts from its
likelihood and the size of its objects. Captions, or else an image-text model, then say which
matter. The constants were chosen on 50 photographs of COCO's training set.

Three other uses of SigLIP did worse there: its order of the sentences without their likelihood,
subtracting a sentence's fit to the mean image, and comparing class names in place of sentences.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from detectron2.utils.logger import log_first_n

from sgg_d2.structures import GraphRelation, SceneGraph
from sgg_d2.structures.short_graph import repeated_objects
from sgg_d2.topic.text.grammar import readable_name, write_sentence
from sgg_d2.topic.text.mentions import find_mentions

# An object matters more the larger it is, up to this share of the scene.
_FULL_SIZE = 0.5
# These are large in any photograph and seldom its topic, so they weigh less.
_BACKDROPS, _BACKDROP_WEIGHT = ("sky", "floor", "ground", "ceiling", "wall"), 0.2
# A detector's "picture" that fills this share of the scene is the photograph itself.
_PICTURES, _WHOLE_SCENE = ("picture", "photo", "photograph"), 0.7
# So many triplets are put to the image-text model, whose logits count so much.
_NUM_COMPARED, _LOGIT_WEIGHT = 10, 0.3
# A weight is multiplied by the first for every better triplet with the same two labels, and by the
# second if its two objects are related already or one of them has a better box.
_SAME_LABELS, _SAME_OBJECTS = 0.1, 0.01
# Factors for an object that no caption names, and for a direction that none takes.
_UNNAMED, _TURNED = 0.1, 0.3
# A short graph asks for this share of its best score, this likelihood, and this score of a box.
_LEAST_SHARE, _LEAST_LIKELIHOOD, _LEAST_BOX_SCORE = 0.1, 0.01, 0.4
# A caption vouches for what the models doubt, so these are enough for a mentioned triplet.
_MENTIONED_LIKELIHOOD, _MENTIONED_BOX_SCORE = 0.002, 0.2
# A room is all around its things, so "mirror on bathroom" is not worth saying.
_ROOMS = ("room", "kitchen", "bathroom", "bedroom", "living room", "office")
_PLACES = ("on", "under", "above", "behind", "in front of", "next to")
# It has at most so many relations, and so many that end alike, as in "is in a kitchen".
_MOST_RELATIONS, _MOST_ALIKE = 8, 3
_TINY = 1e-12  # Keeps triplets in order when a box has no area or a score is 0.
_NOTHING_NAMED = (
    "An image's captions name none of its objects, so likelihood and size rank it, and any others "
    "like it. Captions are read as English; --ranking image-text does without them."
)


def sentence_of(graph: SceneGraph, relation: GraphRelation) -> str:
    """Writes one of a graph's relations as a sentence."""
    subject, object_ = (graph.objects[end].label for end in (relation.subject, relation.object))
    return write_sentence(subject or "", relation.predicate, object_ or "")


class Triplets:
    """The R relations of a graph, with ways to weigh them. Each way gives (R,) weights.

    Args:
        graph: has labelled objects, and at least one relation. Its scores are the likelihoods.

    Attributes:
        likelihoods: (R,).
    """

    def __init__(self, graph: SceneGraph) -> None:
        self.graph = graph
        self.likelihoods = np.array([x.score or 0 for x in graph.relations]).clip(min=0)
        self._ends = np.array([(x.subject, x.object) for x in graph.relations])
        self._labels = [item.label or "" for item in graph.objects]
        self._names = list(map(readable_name, self._labels))
        boxes = np.array([item.box for item in graph.objects], dtype=float)
        scene = (boxes[:, 2:].max(axis=0) - boxes[:, :2].min(axis=0)).prod()
        self._sizes = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (scene + _TINY) + _TINY
        self._box_scores = np.array([1 if x.score is None else x.score for x in graph.objects])
        is_photograph = np.isin(self._names, _PICTURES) & (self._sizes > _WHOLE_SCENE)
        is_spare = repeated_objects(graph.objects) | (is_photograph & (self._box_scores < 1))
        self._has_spare_box = is_spare[self._ends].any(axis=1)

    def by_size(self) -> np.ndarray:
        """Weighs each likelihood by the geometric mean of its boxes' areas. Backdrops get less."""
        weights = np.sqrt(self._sizes.clip(max=_FULL_SIZE))
        weights[np.isin(self._names, _BACKDROPS)] *= _BACKDROP_WEIGHT
        return (self.likelihoods + _TINY) * weights[self._ends].prod(axis=1)

    def by_image_text(self, logits_of: Callable[[list[str]], Sequence[float]]) -> np.ndarray:
        """Weighs the most promising triplets by how well their sentences fit the image.

        The others are taken to fit as badly as the worst of those.

        Args:
            logits_of: gives an image-text model's logit for each sentence.
        """
        weights = self.by_size()
        sentences = [sentence_of(self.graph, relation) for relation in self.graph.relations]
        promising = _best_first(self.without_repeats(weights))[:_NUM_COMPARED]
        compared = list(dict.fromkeys(sentences[position] for position in promising))
        if len(compared) < 2:
            return weights
        logit_of = dict(zip(compared, logits_of(compared), strict=True))
        worst = min(logit_of.values())
        logits = np.array([logit_of.get(sentence, worst) for sentence in sentences])
        return weights * np.exp(_LOGIT_WEIGHT * (logits - logits.max()))

    def by_captions(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Counts the captions that speak of a triplet's two labels together, in either order.

        Ties go to likely and large triplets, whose objects are named, in the captions' order.

        Returns:
            The weights, and the (R,) counts that are their whole parts.
        """
        mentions = [find_mentions(caption, set(self._labels)) for caption in captions]
        named = Counter(label for found in mentions for label in found.labels)
        if not named:
            log_first_n(logging.WARNING, _NOTHING_NAMED, name=__name__)
        in_order = {pair for found in mentions for pair in found.pairs}
        together = Counter(pair for found in mentions for pair in {*map(frozenset, found.pairs)})
        pairs = [(self._labels[first], self._labels[second]) for first, second in self._ends]
        counts = np.array([together[frozenset(pair)] for pair in pairs])
        shares = np.array([named[label] / len(captions) for label in self._labels])
        ties = self.by_size() * (_UNNAMED + shares)[self._ends].prod(axis=1)
        ties *= [
            _TURNED if pair[::-1] in in_order and pair not in in_order else 1 for pair in pairs
        ]
        return counts + 0.9 * ties / ties.max(), counts

    def without_repeats(self, weights: np.ndarray) -> np.ndarray:
        """Lowers the weight of each triplet that says much the same as a better one."""
        weights = weights * np.where(self._has_spare_box, _SAME_OBJECTS, 1)
        related: set[frozenset[int]] = set()
        said: Counter[frozenset[str]] = Counter()
        for position in _best_first(weights):
            pair, names = self._pair_and_names(position)
            weights[position] *= _SAME_LABELS ** min(said[names], 10)
            weights[position] *= _SAME_OBJECTS if pair in related else 1
            related.add(pair)
            said[names] += 1
        return weights

    def ranked(
        self, scores: np.ndarray, counts: np.ndarray | None = None, short: bool = False
    ) -> SceneGraph:
        """Returns the graph with these (R,) scores, best first.

        Args:
            counts: (R,) from `by_captions`, which become the relations' `importance`.
            short: keep only a few relations that are worth saying.
        """
        order = self._worth_saying(scores, counts) if short else _best_first(scores)
        relations = [
            replace(
                self.graph.relations[position],
                score=float(scores[position]),
                importance=None if counts is None else int(counts[position]),
            )
            for position in order
        ]
        return replace(self.graph, relations=relations)

    def _worth_saying(self, scores: np.ndarray, counts: np.ndarray | None) -> list[int]:
        """Picks a few triplets that are important, credible and new, or else the best alone."""
        is_mentioned = np.zeros(len(scores), bool) if counts is None else counts > 0
        order, is_credible = _best_first(scores), self._are_credible(is_mentioned)
        kept: list[int] = []
        said: set[frozenset[str]] = set()
        endings: Counter[tuple[str, int]] = Counter()
        for position in filter(is_credible.__getitem__, order):
            relation, (_, names) = self.graph.relations[position], self._pair_and_names(position)
            ending = relation.predicate, relation.object
            # A mentioned triplet outweighs all others by far, so it sets no bar for them.
            best = next((scores[earlier] for earlier in kept if not is_mentioned[earlier]), 0)
            is_dull = scores[position] < _LEAST_SHARE * best or endings[ending] >= _MOST_ALIKE
            if names not in said and (is_mentioned[position] or not is_dull):
                kept.append(position)
                said.add(names)
                endings[ending] += 1
        return kept[:_MOST_RELATIONS] or order[:1]

    def _are_credible(self, is_mentioned: np.ndarray) -> np.ndarray:
        """Returns (R,) whether a triplet is likely enough, given (R,) whether captions have it."""
        box_scores = self._box_scores[self._ends].min(axis=1)
        # Both bars come down where everything scores low, as unusual objects do.
        least_box_score = min(_LEAST_BOX_SCORE, box_scores.max() / 2)
        least_likelihood = min(_LEAST_LIKELIHOOD, _LEAST_SHARE * self.likelihoods.max())
        is_likely = (box_scores >= least_box_score) & (self.likelihoods >= least_likelihood)
        is_possible = (box_scores >= _MENTIONED_BOX_SCORE) & (
            (self.likelihoods >= _MENTIONED_LIKELIHOOD) | (box_scores == 1)
        )
        has_room = np.isin(self._names, _ROOMS)[self._ends].any(axis=1)
        places_room = has_room & np.isin([x.predicate for x in self.graph.relations], _PLACES)
        return (is_likely | is_mentioned & is_possible) & ~places_room & ~self._has_spare_box

    def _pair_and_names(self, position: int) -> tuple[frozenset[int], frozenset[str]]:
        ends = self._ends[position].tolist()
        return frozenset(ends), frozenset(self._names[end] for end in ends)


def _best_first(weights: np.ndarray) -> list[int]:
    return np.argsort(-weights, kind="stable").tolist()
