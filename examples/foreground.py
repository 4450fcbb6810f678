"""A scoring: it ranks by a predicate's probability, given that the pair is related at all.

A `Scoring` changes how pairs are ranked, and keeps any state in buffers.
    sgg-d2 predict photo.jpg --import foreground.py --scoring foreground \\
        --weights model_final.pth --output out
"""

from sgg_d2.debias import DEBIASING_REGISTRY, Scoring


@DEBIASING_REGISTRY.register()
class Foreground(Scoring):
    name = "foreground"

    def forward(self, pairs):
        probabilities = pairs.probabilities  # (P, K + 1), with background last.
        return probabilities / (1 - probabilities[:, -1:]).clamp(min=1e-6)
