"""Writing topic data sets: from Visual Genome and COCO's captions, or from any other source."""
