"""Builds the topic data set from Visual Genome and COCO's captions, and writes data sets.

`visual_genome` has the rules of that build, and `topic.data.preparation` the rule for importance.
"""
