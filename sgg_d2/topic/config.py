"""Adds the config keys under TOPIC. Their defaults are those of the published Up-Down model.

A run trains the captioner, or with IMPORTANCE.SUPERVISION only an importance head on top of it.
With DATASETS.VAL and TEST.EVAL_PERIOD it also keeps model_best.pth. With MODEL.RELATION_HEAD.TASK
sgdet it trains on detections, which inherit the relations that they overlap.

Where the paper's supplement and its authors' code differ, a key gives the other choice. For their
code, set LSTM.HIDDEN_DIM 1024, TRANSFORMER.ENCODE_EACH_PAIR True and IMPORTANCE.KEEP_DROPOUT True.
LOSS_PER_TOKEN follows it by default. Unlike in that code, boxes that are apart never overlap, and
TriLSTM's dropout comes before its output layer.
"""

import importlib

from detectron2.config import CfgNode

from sgg_d2.config import add_sgg_config


def add_topic_config(cfg: CfgNode) -> None:
    """Adds the keys of `add_sgg_config` and those under TOPIC, and registers the topic models."""
    add_sgg_config(cfg)
    importlib.import_module("sgg_d2.topic.modeling")

    topic = cfg.TOPIC = CfgNode()
    # TopicGraphHead, SCAN, TopRelationsCaptioner, or another name in TOPIC_HEAD_REGISTRY.
    topic.HEAD = "TopicGraphHead"

    # The vocabulary. If it is empty, our trainer takes that of MODEL.WEIGHTS or builds one.
    topic.WORDS = []
    # A word that the training data has less often becomes <UNK>.
    topic.MIN_WORD_COUNT = 6
    # Longer training sentences are left out, and decoding stops one step later.
    topic.MAX_WORDS = 17

    # UpDown, Transformer, TriLSTM, or another name in CAPTIONER_REGISTRY.
    topic.CAPTIONER = "UpDown"
    # The weights of the two losses; the second is the paper's lambda. 0 leaves a task out.
    topic.IMAGE_WEIGHT = 1.0
    topic.RELATION_WEIGHT = 0.7
    topic.DROPOUT = 0.5

    # Regions are pooled as MODEL.RELATION_HEAD.IN_FEATURES and POOLER_RESOLUTION say.
    topic.FEATURES = CfgNode()
    topic.FEATURES.OBJECT_DIM = 4096
    topic.FEATURES.UNION_DIM = 512
    topic.FEATURES.GEOMETRY_DIM = 64
    # What both are projected to, which is also the Transformer's width. TriLSTM has no use for it.
    topic.FEATURES.WIDTH = 1024

    # For UpDown, TriLSTM and TopRelationsCaptioner.
    topic.LSTM = CfgNode()
    topic.LSTM.HIDDEN_DIM = 512
    topic.LSTM.ATTENTION_DIM = 1024
    topic.LSTM.WORD_DIM = 1024

    topic.TRANSFORMER = CfgNode()
    topic.TRANSFORMER.NUM_LAYERS = 6
    topic.TRANSFORMER.NUM_HEADS = 1
    topic.TRANSFORMER.FEEDFORWARD_DIM = 512
    topic.TRANSFORMER.DROPOUT = 0.1
    # Encode subject, object and union alone, as the authors' code does, and not the whole image.
    topic.TRANSFORMER.ENCODE_EACH_PAIR = False

    importance = topic.IMPORTANCE = CfgNode()
    # none trains the captioner. attention or labels trains only this head, on MODEL.WEIGHTS.
    importance.SUPERVISION = "none"
    # U, SO, SOU or SOUS: union, subject and object, and their classes.
    importance.INPUT = "SOUS"
    importance.KEY_DIM = 512
    importance.CLASS_DIM = 200
    # How attention is pooled over words: max or mean.
    importance.POOLING = "max"
    # Pools over nouns only, as this tagger finds them: spacy, nltk or classes. Empty is no mask.
    importance.NOUN_TAGGER = ""
    # Align all pairs with the attention, and not only the annotated ones. Needs no relations.
    importance.ALL_PAIRS = False
    # Also train the union features, for a captioner that has seen only image captions.
    importance.TRAIN_UNION = False
    # Leave dropout on in the frozen captioner, as the authors' code does.
    importance.KEEP_DROPOUT = False

    # graphs.jsonl files from `topic predict` or `predict`. TopRelationsCaptioner reads the first
    # TOP_K relations of each image in them, and SCAN is also tested on queries made of those.
    topic.GRAPHS = []
    topic.TOP_K = 5
    # Both describe an object by the detector's box head. If this is False, or there is none, they
    # pool the backbone as MODEL.RELATION_HEAD.IN_FEATURES and POOLER_RESOLUTION say.
    topic.USE_BOX_HEAD = True

    topic.SCAN = CfgNode()
    topic.SCAN.JOINT_DIM = 1024
    topic.SCAN.WORD_DIM = 300
    # How the words' similarities are pooled: mean or logsumexp.
    topic.SCAN.POOLING = "mean"
    topic.SCAN.MARGIN = 0.2
    # Training steps that sum over all negatives, before only the hardest count.
    topic.SCAN.ALL_NEGATIVES_ITERS = 0
    # Figures are means over this many random galleries of test images.
    topic.SCAN.GALLERY_SIZE = 1000
    topic.SCAN.NUM_DRAWS = 3

    # Sampled from each training image.
    topic.CAPTIONS_PER_IMAGE = 5
    topic.PAIRS_PER_IMAGE = 64
    # Divide the cross-entropy by the number of real tokens, not by that of padded ones.
    topic.LOSS_PER_TOKEN = False
    # Above 0, the rate is SOLVER.BASE_LR times the Noam schedule for this width and WARMUP_ITERS.
    topic.NOAM_WIDTH = 0
    topic.ADAM_BETAS = (0.9, 0.98)
    topic.ADAM_EPS = 1e-9
    # Use only the first so many images of each training, validation and test set. Empty is all.
    topic.FIRST_IMAGES = []

    topic.BEAM_WIDTH = 3
    # importance, likelihood, product or random. Empty is the first of these that the model has.
    topic.RANKING = ""

    topic.TEST = CfgNode()
    # A random part of an image's pairs is ranked if it has more. 0 is no limit.
    topic.TEST.MAX_PAIRS = 900
    # How many of the best pairs get a sentence. -1 is all, which mAP and METEOR need.
    topic.TEST.DECODED_PAIRS = -1
    topic.TEST.CUTOFFS = (20, 50, 100)
    # False does not start Java, and so reports METEOR and all that rests on it as unavailable.
    topic.TEST.METEOR = True
