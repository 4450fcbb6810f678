"""The names of VG150, for checkpoints that come without any."""

from sgg_d2.structures import Vocabulary

# fmt: off
_CLASSES = (
    "airplane", "animal", "arm", "bag", "banana", "basket", "beach", "bear", "bed", "bench",
    "bike", "bird", "board", "boat", "book", "boot", "bottle", "bowl", "box", "boy", "branch",
    "building", "bus", "cabinet", "cap", "car", "cat", "chair", "child", "clock", "coat",
    "counter", "cow", "cup", "curtain", "desk", "dog", "door", "drawer", "ear", "elephant",
    "engine", "eye", "face", "fence", "finger", "flag", "flower", "food", "fork", "fruit",
    "giraffe", "girl", "glass", "glove", "guy", "hair", "hand", "handle", "hat", "head", "helmet",
    "hill", "horse", "house", "jacket", "jean", "kid", "kite", "lady", "lamp", "laptop", "leaf",
    "leg", "letter", "light", "logo", "man", "men", "motorcycle", "mountain", "mouth", "neck",
    "nose", "number", "orange", "pant", "paper", "paw", "people", "person", "phone", "pillow",
    "pizza", "plane", "plant", "plate", "player", "pole", "post", "pot", "racket", "railing",
    "rock", "roof", "room", "screen", "seat", "sheep", "shelf", "shirt", "shoe", "short",
    "sidewalk", "sign", "sink", "skateboard", "ski", "skier", "sneaker", "snow", "sock", "stand",
    "street", "surfboard", "table", "tail", "tie", "tile", "tire", "toilet", "towel", "tower",
    "track", "train", "tree", "truck", "trunk", "umbrella", "vase", "vegetable", "vehicle", "wave",
    "wheel", "window", "windshield", "wing", "wire", "woman", "zebra",
)

# The order behind the head, middle and tail of the DLFE paper. The counts in VG150's dictionary
# file describe all of Visual Genome, and would give other groups.
PREDICATES_BY_FREQUENCY = (
    "on", "has", "wearing", "of", "in", "near", "behind", "with", "holding", "above", "sitting on",
    "wears", "under", "riding", "in front of", "standing on", "at", "attached to", "carrying",
    "walking on", "over", "for", "looking at", "watching", "hanging from", "parked on",
    "laying on", "belonging to", "eating", "and", "using", "covering", "between", "along",
    "covered in", "part of", "lying on", "on back of", "to", "walking in", "mounted on", "across",
    "against", "from", "growing on", "painted on", "playing", "made of", "flying in", "says",
)
# fmt: on

VG150 = Vocabulary(_CLASSES, tuple(sorted(PREDICATES_BY_FREQUENCY)))
