import numpy as np

from sgg_d2.calibration.choosing import choose

STRENGTHS = np.arange(13) / 10


def curve(gains, noise=0.0, seed=0):
    """The biased model has 10. Resamples differ in how much of the gain they show."""
    factors = np.append(1, 1 + noise * np.random.default_rng(seed).normal(size=400))
    return 10 + np.outer(gains, factors)


def hill(height, at):
    return height * (1 - ((STRENGTHS - at) / at) ** 2)


def chosen(curves, plain=()):
    choice, _ = choose(curves, STRENGTHS.tolist(), plain)
    return choice.method, choice.strength


def test_a_broad_peak_beats_a_lucky_spike():
    gains = hill(5, at=0.7)
    gains[2] = 6.5
    assert gains.argmax() == 2
    assert chosen({"a": curve(gains)}) == ("a", 0.7)


def test_a_gain_within_the_noise_leaves_the_model_as_it_is():
    assert chosen({"a": curve(hill(5, 0.7), noise=1.5)}) == ("biased", 0)
    assert chosen({"a": curve(hill(5, 0.7), noise=0.5)}) == ("a", 0.7)


def test_a_plain_method_wins_a_near_tie_but_not_a_clear_defeat():
    estimated = curve(hill(5, 0.7), noise=0.2)
    assert chosen({"a": estimated, "b": curve(hill(4.5, 0.6))}, ["b"]) == ("b", 0.6)
    assert chosen({"a": estimated, "b": curve(hill(4.5, 0.6))}) == ("a", 0.7)
    assert chosen({"a": estimated, "b": curve(hill(3, 0.6))}, ["b"]) == ("a", 0.7)
