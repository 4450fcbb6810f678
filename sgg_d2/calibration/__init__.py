"""Fits the scorings of a trained model, and chooses the best of them."""
