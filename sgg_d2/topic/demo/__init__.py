"""Runs the topic demo on a drawn world, and makes that world's version of the published tables."""
