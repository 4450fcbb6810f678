# A narrow VCTree, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VCTree
OUTPUT_DIR: output/vrd_vctree
