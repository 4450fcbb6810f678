"""Defines every config key that this package adds. The model's defaults are the published sizes."""

import torch
from detectron2.config import CfgNode, get_cfg

from sgg_d2.config.extension_keys import EXTENSION_KEYS, add_extension_keys
from sgg_d2.config.text import flatten
from sgg_d2.registry import register_everything


def add_sgg_config(cfg: CfgNode) -> None:
    """Adds this package's keys to `cfg`, and registers its models, data set names and extensions.

    It adds the extensions' keys too, and reads no data. Without a GPU, it also sets MODEL.DEVICE
    to "cpu".
    """
    register_everything()
    _add_own_keys(cfg)
    if EXTENSION_KEYS:
        _add_own_keys(plain := get_cfg())  # `cfg` may have them from an earlier call.
        add_extension_keys(cfg, taken=dict(flatten(plain)))


def _add_own_keys(cfg: CfgNode) -> None:
    _add_detector_keys(cfg.MODEL)
    _add_box_classifier_keys(cfg.MODEL)
    _add_relation_keys(cfg.MODEL)
    _add_predictor_keys(cfg.MODEL.RELATION_HEAD)
    _add_open_prior_keys(cfg.MODEL)
    _add_debiasing_keys(cfg.MODEL)
    _add_data_keys(cfg)
    _add_solver_keys(cfg.SOLVER)
    _add_test_keys(cfg.TEST)
    _add_prediction_keys(cfg)
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"


def _add_detector_keys(model: CfgNode) -> None:
    # False builds no RPN and no box head. Boxes must then be given.
    model.DETECTOR_ON = True
    # The classes of MODEL.WEIGHTS in its own order, if another project trained it.
    # Empty means COCO's for 80 classes that include the data's, and otherwise the data's.
    model.DETECTOR_CLASSES = []
    # How corners are read: a name in BOX_CONVENTION_REGISTRY.
    model.BOX_CONVENTION = "ContinuousBoxes"
    # How proposals become objects in SGDet: a name in DETECTION_FILTER_REGISTRY.
    model.ROI_HEADS.DETECTION_FILTER = "OnePerProposalFilter"

    # For build_timm_backbone and build_timm_fpn_backbone.
    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet18.a1_in1k"
    # Download the model's pretrained weights, unless MODEL.WEIGHTS is set.
    model.TIMM.PRETRAINED = True
    # Stages are named by stride: res2 has stride 4, res5 stride 32. A ViT has only last_feat.
    model.TIMM.OUT_FEATURES = ["res2", "res3", "res4", "res5"]

    # For build_tiny_backbone: the channels of res1, res2 and so on, each at half the size.
    model.TINY_BACKBONE = CfgNode()
    model.TINY_BACKBONE.CHANNELS = [16, 32, 64]


def _add_box_classifier_keys(model: CfgNode) -> None:
    # SGCls without a detector: labels boxes from the backbone's ROI_HEADS.IN_FEATURES, their shape
    # and the boxes around them. It is fitted before the first training step, and then frozen.
    classifier = model.BOX_CLASSIFIER = CfgNode()
    classifier.ENABLED = False
    # False leaves out the backbone's maps, which shows what they add.
    classifier.PIXELS = True
    # How much pooling prefers patches that resemble the box to those that resemble its
    # surroundings. 0 takes the plain mean.
    classifier.FOREGROUND_SHARPNESS = 8.0
    # The regression's penalty on its squared weights, against the summed loss of all boxes.
    classifier.REGULARIZATION = 15.0
    # Of more training images than this, the regression sees a sample that SEED draws. -1 is all.
    classifier.MAX_IMAGES = 10000
    # How much the other objects of an image count for a box's label. 0 leaves them out.
    classifier.CONTEXT_WEIGHT = 0.7


def _add_relation_keys(model: CfgNode) -> None:
    head = model.RELATION_HEAD = CfgNode()
    # predcls, sgcls or sgdet.
    head.TASK = "sgdet"
    # A predictor of docs/published.md, LayoutNet, or another name in RELATION_PREDICTOR_REGISTRY.
    # A paper's spelling, such as PE-Net or REACT++, works too.
    head.PREDICTOR = "MOTIFS"
    # The predictor whose context model Causal uses: MOTIFS or VCTree.
    head.CAUSAL_CONTEXT = "MOTIFS"
    # How Causal and VTransE join their branches: sum or gate.
    head.CAUSAL_FUSION = "sum"
    # Without background. Our trainer sets this and ROI_HEADS.NUM_CLASSES from the data.
    head.NUM_PREDICATES = 50
    # What ranks predictions: a scoring of docs/debiasing.md. Evaluation reports the others too.
    head.SCORING = "dlfe"
    # Of that scoring's correction: 0 is none, 1 is all, and the most is 3. None is 1, or what
    # "auto" chose.
    head.STRENGTH = None

    # The backbone outputs to pool from. Empty means ROI_HEADS.IN_FEATURES.
    head.IN_FEATURES = []
    head.POOLER_RESOLUTION = 7
    # Width of object and union features.
    head.FEATURE_DIM = 4096
    # Channels of the union map, and of the first convolution on the two box masks.
    head.UNION_CHANNELS = 256
    head.MASK_CHANNELS = 128
    # Width of label embeddings, of the position embedding's two layers, and of contexts.
    head.EMBEDDING_DIM = 200
    head.POSITION_DIMS = [32, 128]
    head.HIDDEN_DIM = 512
    # VCTree: the width of each of the four inputs of its score net.
    head.TREE_INPUT_DIM = 128
    head.DECODER_DROPOUT = 0.2
    # A GloVe text file, EMBEDDING_DIM wide, that label embeddings start from. Empty means random.
    head.WORD_VECTORS = ""

    # A trainable table of logits for each pair of labels, which starts from training counts.
    head.FREQUENCY_BIAS = CfgNode()
    head.FREQUENCY_BIAS.ENABLED = True
    # Count only pairs whose boxes overlap, as the published models do.
    head.FREQUENCY_BIAS.OVERLAP_ONLY = True

    # Pairs sampled from a training image, and the largest share of them that may be annotated.
    head.PAIRS_PER_IMAGE = 1024
    head.POSITIVE_FRACTION = 0.25
    # Learn all annotated predicates of a pair, each with a sigmoid, and not a softmax over one of
    # them. It is for data in which every true predicate is labelled. All scorings apply, but of our
    # training methods only resample.
    head.MULTI_LABEL = False
    # SGDet: how many pairs of detections may stand for one annotated relation.
    head.PAIRS_PER_RELATION = 4
    # Relate only boxes that overlap, unless none in the image do. This holds for training too.
    head.OVERLAPPING_PAIRS_ONLY = False
    # SGDet: boxes that overlap this much do not get the same label.
    head.LATE_NMS_THRESH = 0.5
    # Pairs scored at once in inference. Changes memory use, not results.
    head.PAIRS_PER_CHUNK = 512

    # For small data sets; the published models have none of these.
    # Adds the relative position and size of the two boxes to the union feature or, in REACT++,
    # which has none, to the pair's vector.
    head.PAIR_GEOMETRY = False
    # The share of objects and unions whose pixels are hidden in training. 1 hides all, always.
    head.VISUAL_DROPOUT = 0.0
    # Ordinary dropout on object and union features.
    head.FEATURE_DROPOUT = 0.0
    # Logits from two labels and two boxes, fitted before training. The predictor adds to them.
    head.LAYOUT_PRIOR = CfgNode()
    head.LAYOUT_PRIOR.ENABLED = False
    # It is the mean of this many networks.
    head.LAYOUT_PRIOR.NETWORKS = 5
    head.LAYOUT_PRIOR.EMBEDDING_DIM = 64
    head.LAYOUT_PRIOR.HIDDEN_DIM = 256
    head.LAYOUT_PRIOR.STEPS = 1000
    head.LAYOUT_PRIOR.WEIGHT_DECAY = 0.5
    # The standard deviation of what is added to label embeddings while they are fitted.
    head.LAYOUT_PRIOR.LABEL_NOISE = 0.7


def _add_predictor_keys(head: CfgNode) -> None:
    # Transformer and IMP: the width that union features are first projected to. 0 leaves them.
    head.UNION_PROJECTION_DIM = 0
    # IMP, KERN and GB-Net: how often their nodes, which are HIDDEN_DIM wide, exchange messages.
    head.MESSAGE_ROUNDS = 3
    # Transformer and REACT++, which are HIDDEN_DIM wide. The published REACT++ has 4.
    head.ATTENTION_HEADS = 8

    transformer = head.TRANSFORMER = CfgNode()
    transformer.OBJECT_LAYERS = 4
    transformer.EDGE_LAYERS = 2
    # The widths of the keys and values of all heads together, and inside a feed-forward block.
    transformer.KEY_DIM = 512
    transformer.VALUE_DIM = 512
    transformer.INNER_DIM = 2048
    transformer.DROPOUT = 0.1

    layout = head.LAYOUT_NET = CfgNode()
    # It is the mean of this many networks, with EMBEDDING_DIM, HIDDEN_DIM and FEATURE_DROPOUT.
    layout.NETWORKS = 3
    # Training adds noise to its inputs: this over the root of the number of relations, up to 1.2.
    layout.NOISE = 50.0
    # The penalty on its squared weights, against the summed loss of all training pairs.
    layout.REGULARIZATION = 2.0

    head.VTRANSE = CfgNode()
    # As published, classify also objects whose labels are given, and go on with that result.
    head.VTRANSE.RELABEL_GIVEN = True

    head.PROTOTYPES = CfgNode()
    # PE-Net and REACT: the width of an object's vector, and of REACT's union feature.
    # 0 is half of FEATURE_DIM, as in the published PE-Net.
    head.PROTOTYPES.DIM = 0
    # Those two and REACT++.
    head.PROTOTYPES.DROPOUT = 0.2

    head.REACT = CfgNode()
    # What its union feature is made of: the two boxes' "masks", their "pixels" too, or "none".
    head.REACT.UNIONS = "masks"

    head.KERN = CfgNode()
    # The width of what each node gives the classifier.
    head.KERN.READOUT_DIM = 512

    head.GPSNET = CfgNode()
    # Train the labels with the node priority loss, and not with cross-entropy.
    head.GPSNET.NODE_PRIORITY = True

    head.GBNET = CfgNode()
    # A table of source, relation and target, with what is known beyond the training data.
    head.GBNET.KNOWLEDGE = ""
    # For how many types of edge there is room: class to class, class to predicate, predicate to
    # class, and predicate to predicate. The training data fills [4, 2, 2, 2] of them.
    head.GBNET.EDGE_TYPES = [9, 3, 3, 4]


def _add_open_prior_keys(model: CfgNode) -> None:
    prior = model.OPEN_PRIOR = CfgNode()
    # How firmly training is held to the weights that it starts from. Less trusts your data more.
    prior.REGULARIZATION = 2.0
    # Of the built-in tables. Our trainer takes them from MODEL.WEIGHTS.
    prior.SIZES = CfgNode(
        dict.fromkeys(("TEXT_BYTES", "ANCHORS", "WORDS", "KINDS", "CONCEPTS", "RATES"), 0)
    )


def _add_debiasing_keys(model: CfgNode) -> None:
    model.DLFE = CfgNode()
    # The weight of each new batch in the running label frequencies.
    model.DLFE.MOMENTUM = 0.1
    model.DLFE.INITIAL_FREQUENCY = 0.03

    debias = model.DEBIAS = CfgNode()
    # Methods of docs/debiasing.md that change training, such as reweight or resample. Those that
    # set different losses can be combined.
    debias.TRAINING = []
    # held-out and dlfe-first-sight: their prior counts as this many examples.
    debias.PRIOR_WEIGHT = 5.0

    debias.AUTO = CfgNode()
    # After training, fit the scorings on DATASETS.VAL and choose among them.
    debias.AUTO.ENABLED = True
    # What the choice maximises: any recall but A@K.
    debias.AUTO.OBJECTIVE = "F@50"
    # This share of DATASETS.TRAIN is not trained on, and joins DATASETS.VAL for that. It is taken
    # from the records without an image, if those are most and the model can be run on them.
    debias.AUTO.HELD_OUT = 0.0
    # The largest share of the biased model's R@50 that the choice may give up. 1 is no limit.
    debias.AUTO.MAX_RECALL_LOSS = 1.0

    debias.LOGIT_ADJUST = CfgNode()
    # Strengths below 1 blend the biased scores with the adjusted ones, and not their logarithms.
    # On held-out VRD annotations, that gave 2 to 3 points more F@50 at the same R@50.
    debias.LOGIT_ADJUST.LINEAR = False

    debias.TRAIN_EST = CfgNode()
    # How many training images it is measured on after training: -1 is all, and 0 skips it.
    debias.TRAIN_EST.MAX_IMAGES = -1
    # Two steps of the reference that its paper does not mention.
    debias.TRAIN_EST.LIFT_SMALLEST = True
    debias.TRAIN_EST.RENORMALIZE = True

    debias.FOCAL = CfgNode()
    debias.FOCAL.ALPHA = 0.25
    debias.FOCAL.GAMMA = 2.0

    debias.CLASS_BALANCED = CfgNode()
    # At 0.999, all labels with over 5,000 examples weigh the same. Lower is a milder correction.
    debias.CLASS_BALANCED.BETA = 0.999

    soft = debias.SOFT_BACKGROUND = CfgNode()
    # The logarithm of each label's frequency, times this, is added to its logit in the loss.
    soft.LOGIT_ADJUSTMENT = 0.5
    soft.FOREGROUND_WEIGHT = 1.5
    soft.BACKGROUND_WEIGHT = 0.25
    # A background pair whose labels have n annotations gives them SHARE * n / (n + HALF_COUNT).
    soft.SHARE = 0.4
    soft.HALF_COUNT = 10.0

    debias.STL = CfgNode()
    # A trained model on the same detector. Empty trains one first, in OUTPUT_DIR/teacher.
    debias.STL.TEACHER = ""
    # KEY VALUE pairs in which that training differs from the student's.
    debias.STL.TEACHER_OPTS = []

    debias.DISTILLATION = CfgNode()
    debias.DISTILLATION.TEMPERATURE = 1.5
    debias.DISTILLATION.WEIGHT = 0.1


def _add_data_keys(cfg: CfgNode) -> None:
    # Evaluated every TEST.EVAL_PERIOD iterations, in place of DATASETS.TEST.
    cfg.DATASETS.VAL = ()
    # Whether a model that reads pixels accepts training records without an image, and learns from
    # their annotations alone. A model that reads none never needs images.
    cfg.DATASETS.IMAGES_OPTIONAL = False
    # How images are resized and flipped: a name in AUGMENTATION_REGISTRY.
    cfg.INPUT.AUGMENTATIONS = "StandardAugmentations"
    # Pairs of names that a horizontal flip exchanges, beyond those with "left" and "right", as in
    # [[links von, rechts von]]. RANDOM_FLIP none turns flipping off.
    cfg.INPUT.MIRRORED_NAMES = []
    # For a ViT: resizes every image to about COUNT patches of SIZE pixels, in place of the
    # MIN_SIZE and MAX_SIZE keys. A COUNT of 0 turns that off.
    cfg.INPUT.PATCHES = CfgNode()
    cfg.INPUT.PATCHES.COUNT = 0
    cfg.INPUT.PATCHES.SIZE = 14

    # What the frozen detector computes for each training and validation image, kept on disk.
    # It pays if the data fits and images are seen at one size. The folder may be deleted at will.
    cfg.DETECTOR_CACHE = CfgNode()
    # 0 turns the cache off.
    cfg.DETECTOR_CACHE.MAX_GIB = 0.0
    # Empty means OUTPUT_DIR/detector_cache. Runs may share a folder.
    cfg.DETECTOR_CACHE.DIR = ""


def _add_solver_keys(solver: CfgNode) -> None:
    # SGD, Adam or AdamW. Adam adds the weight decay to the gradient, and AdamW takes it off the
    # weight.
    solver.OPTIMIZER = "SGD"
    # Of Adam and AdamW.
    solver.EPSILON = 1e-8
    # Pairs of a part of a name and a factor for the learning rate of the weights that have it,
    # as in [[union_features.mlp, 0.1]]. The names are those of `model.named_parameters()`, and a
    # weight with several of the parts gets the product of their factors.
    solver.LR_FACTORS = []
    # Limits the norm of all gradients together, unlike CLIP_GRADIENTS. 0 is no limit.
    solver.MAX_GRADIENT_NORM = 0.0
    # float32, bfloat16 or float16. Empty is float16 on a GPU with AMP.ENABLED, or else float32.
    solver.PRECISION = ""
    # Each process takes its share of IMS_PER_BATCH in this many passes, which saves memory.
    solver.ACCUMULATION_STEPS = 1

    # Multiplies the learning rate by GAMMA when a figure on DATASETS.VAL stops improving.
    solver.PLATEAU = CfgNode()
    solver.PLATEAU.ENABLED = False
    # Taken under the model's own scoring. A gain counts if it is above THRESHOLD points.
    solver.PLATEAU.METRIC = "R@100"
    solver.PLATEAU.THRESHOLD = 0.1
    # This many validations in a row without a gain are a plateau.
    solver.PLATEAU.PATIENCE = 2
    # The plateau after this many decays ends training.
    solver.PLATEAU.MAX_DECAYS = 2


def _add_test_keys(test: CfgNode) -> None:
    # Of the detector and the visual features: float32, bfloat16, float16 or, on a CPU, int8.
    # Empty is float32 or, with FAST, the fastest that the hardware has.
    test.PRECISION = ""
    # Score only the FAST_PAIRS most promising pairs of an image, and list no others.
    test.FAST = False
    test.FAST_PAIRS = 640
    # Pairs of equally labelled boxes that overlap by at least RELATION_NMS_THRESH get different
    # predicates. AS_PUBLISHED also ranks by the subject's score squared, as PE-Net's code does.
    test.RELATION_NMS = False
    test.RELATION_NMS_THRESH = 0.6
    test.RELATION_NMS_AS_PUBLISHED = False
    # A JSON list of [subject, predicate, object] names for zR@K.
    # Empty means every triplet that the training data lacks.
    test.ZERO_SHOT_TRIPLETS = ""
    # Also score the model's objects by how often each pair of labels had each predicate in
    # DATASETS.TRAIN: the baseline that a model has to beat.
    test.COUNTING_BASELINE = False


def _add_prediction_keys(cfg: CfgNode) -> None:
    # What `sgg-d2 predict` and `SceneGraphPredictor` do unless they are told otherwise.
    predict = cfg.PREDICT = CfgNode()
    # Another detector, as for --detector, that finds the objects where no boxes are given.
    predict.DETECTOR = ""
    # The most objects that such a detector reports for an image.
    predict.MAX_BOXES = 40
    # Whether the scores of given boxes enter the triplets' scores: "rank" or "ignore".
    predict.BOX_SCORES = "ignore"
    # List a short graph without repeats, and not simply the best 20 triplets.
    predict.SHORT = False
