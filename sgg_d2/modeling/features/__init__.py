"""The features that a relation head computes for objects and pairs, from pixels or from boxes."""
