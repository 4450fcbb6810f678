# The baseline that only counts, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: FREQ
    SCORING: biased
    FREQUENCY_BIAS:
      OVERLAP_ONLY: False
