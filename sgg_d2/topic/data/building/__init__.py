"""Builds the topic data set from Visual Genome and COCO's captions, and writes data sets."""
