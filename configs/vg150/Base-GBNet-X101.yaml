# GB-Net-beta, which has KERN's optimiser. The authors' detector is a VGG-16, and their graph has
# edges from WordNet and ConceptNet, so do not expect their figures. Give it word vectors and your
# own edges with MODEL.RELATION_HEAD.WORD_VECTORS glove.6B.300d.txt and GBNET.KNOWLEDGE.
# Train PredCls first: SGCls goes on from it, and SGDet only evaluates its weights.
_BASE_: Base-KERN-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: GBNet
    EMBEDDING_DIM: 300
    HIDDEN_DIM: 1024
  DEBIAS:
    TRAINING: [class-balanced]  # The "beta". Without it, this is plain GB-Net.
SOLVER:
  IMS_PER_BATCH: 4
  CHECKPOINT_PERIOD: 14431  # An epoch of 57,723 images
  PLATEAU:
    ENABLED: False
TEST:
  EVAL_PERIOD: 14431
