# All three stages of STL. The solver here is the student's, and the teacher is a published baseline.
# For STL's other rows, change MODEL.RELATION_HEAD.PREDICTOR and TASK.
_BASE_: motifs_predcls_X_101_FPN.yaml
MODEL:
  RELATION_HEAD:
    SCORING: biased
  DEBIAS:
    TRAINING: [stl]
    STL:
      TEACHER_OPTS: [SOLVER.IMS_PER_BATCH, 48, SOLVER.BASE_LR, 0.48]
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.012
OUTPUT_DIR: output/vg150/stl_motifs_predcls_X_101_FPN
