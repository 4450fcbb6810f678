"""Counts what a reader leaves out of a data set, and what it keeps but a user should know of."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from enum import Enum

from sgg_d2.errors import abridged
from sgg_d2.utils.checks import meant_key

logger = logging.getLogger(__name__)

_MOST_KEYS = 1_000  # A file that has ids for keys would otherwise fill the report.


class DroppedKind(Enum):
    """A kind of thing that is left out. A format subclasses this for kinds that only it has.

    Each value is the text of its report, as a plural: "tags, which describe a whole image".
    """


class SuspiciousKind(Enum):
    """A kind of thing that is kept but may be a mistake. It is subclassed as `DroppedKind` is."""


class Dropped(DroppedKind):
    """The kinds of things that readers of several formats leave out."""

    RECORD_WITHOUT_ID = "records without an image id"
    CORRUPT_IMAGE = "images that Visual Genome is known to ship corrupt"
    ANNOTATION_WITHOUT_IMAGE = "annotations of an image that is not listed"
    IMAGE_WITHOUT_SIZE = "absent or damaged images whose boxes are fractions of an unknown size"
    NAMELESS_OBJECT = "objects with no name, or the background's"
    NAMELESS_RELATION = "relations with no predicate, or the background's"
    DANGLING_RELATION = "relations to an object that the image lacks"
    ATTRIBUTE_ROW = "rows whose predicate 'is' states an attribute"
    NOT_A_BOX = "points, lines and other shapes that enclose nothing"
    IMAGE_TAG = "tags and other labels of a whole image"
    OTHER_FILE = "files of the folder that look like annotations, but not in this format"


class Suspicious(SuspiciousKind):
    """The kinds of things, in any format, that are kept but may be mistakes."""

    MISSING_IMAGE = "images that were not found"
    UNREADABLE_IMAGE = "images that cannot be read"
    WRONG_SIZE = "images whose size is not the stated one"
    SIDEWAYS_SIZE = "stated sizes from before the EXIF rotation, for boxes that fit only after it"
    BOXES_OF_STORED_PIXELS = (
        "images whose boxes fit only before EXIF rotation; see data convert --orientation stored"
    )
    IMAGE_FOUND_BY_ENDING = "images that were found by the end of their path"
    IMAGE_IN_WORKING_FOLDER = "images that were found from the working folder, not from the file's"
    REPEATED_IMAGE = "images that an earlier record has too"
    IMAGE_WITHOUT_OBJECTS = "images without objects"
    IMAGE_WITHOUT_RELATIONS = "images without relations"
    UNLABELED_OBJECT = "objects without a label"
    UNLISTED_OBJECT = "objects known only from their relations"
    CROWD_BOX = "crowd boxes ('iscrowd'), which a model is not shown"
    ENCLOSED_SHAPE = "polygons, masks and turned boxes, read as the boxes that enclose them"
    EMPTY_BOX = "boxes without area"
    BOX_OUTSIDE_IMAGE = "boxes that reach over a pixel past the image"
    FRACTIONAL_BOX = "boxes within the first pixel, which may be fractions of the image"
    BOX_IN_CORNER = "boxes that all lie in the top left, as percentages or on a smaller copy would"
    BOX_WITH_SEVERAL_CLASSES = "boxes with several classes"
    REPEATED_OBJECT = "objects that repeat another's box and class"
    SELF_RELATION = "relations whose subject is their own object"
    REPEATED_RELATION = "relations that repeat another"
    PAIR_WITH_SEVERAL_PREDICATES = "pairs with several predicates"
    BLANK_CAPTION = "blank captions"
    IMPORTANCE_ABOVE_CAPTIONS = "relations whose importance exceeds their image's captions"
    MISSING_NAMES = "name files that were not found, so that ids stand in"
    UNDESCRIBED_CLASS = "class ids that no description file names"
    REPEATED_NAME = "names that are listed again, and are read as one"
    NORMALIZED_NAME = "names whose case or spacing was evened out"
    ALIASED_NAME = "names that an alias file replaced"
    NAMES_KEPT_APART = "listed names that differ only in case or the like, and stay apart"
    SIMILAR_NAMES = "names that differ only in case or the like, and are read as one"


Finding = DroppedKind | SuspiciousKind

# Most sound data sets have these, so only `data check` lists them.
ORDINARY = (
    Suspicious.IMAGE_WITHOUT_OBJECTS,
    Suspicious.IMAGE_WITHOUT_RELATIONS,
    Suspicious.BOX_WITH_SEVERAL_CLASSES,
    Suspicious.PAIR_WITH_SEVERAL_PREDICATES,
)


def converting(options: str = "") -> str:
    """Returns the command that writes a corrected copy with these options, for a message."""
    return "`" + f"sgg-d2 data convert PATH --output NEW.jsonl {options}".rstrip() + "`"


class Findings:
    """Collects what was dropped or looked suspicious while a data set was read.

    Attributes:
        counts: how often each kind was found.
        examples: where each kind was first found.
        unknown_keys: how often each key that no reader knows was met, under what holds it, as in
            ("object", "track_id").
        key_examples: where each of those was first met.
        near_misses: for those that seem to stand in for a known key, that key.
    """

    def __init__(self) -> None:
        self.counts: Counter[Finding] = Counter()
        self.examples: dict[Finding, str] = {}
        self.unknown_keys: Counter[tuple[str, str]] = Counter()
        self.key_examples: dict[tuple[str, str], str] = {}
        self.near_misses: dict[tuple[str, str], str] = {}

    def note(self, kind: Finding, place: object, count: int = 1) -> None:
        """Records `count` findings of a kind at `place`. A count of 0 records nothing."""
        if count:
            self.counts[kind] += int(count)
            self.examples.setdefault(kind, str(place))

    def note_keys(
        self, holder: str, keys: Iterable[str], known: Collection[str], place: object
    ) -> None:
        """Records those of `keys` that are not `known`.

        Args:
            holder: what has the keys, such as "record", "object" or "column".
            keys: its keys, attributes or columns.
            known: those that the format defines, whether or not they are read.
            place: where it is.
        """
        keys = keys if isinstance(keys, Collection) else list(keys)
        for key in keys:
            if key in known:
                continue
            if (holder, key) not in self.unknown_keys:
                if len(self.unknown_keys) == _MOST_KEYS:
                    continue
                self.key_examples[holder, key] = str(place)
                if meant := meant_key(key, [name for name in known if name not in keys]):
                    self.near_misses[holder, key] = meant
            self.unknown_keys[holder, key] += 1

    def note_names(self, kind: Finding, pairs: Collection[tuple[str, str]], link: str) -> None:
        """Records pairs of names, and lists them all in place of a first one."""
        listed = abridged((f"{first!r} {link} {second!r}" for first, second in pairs), 50)
        self.note(kind, listed, len(pairs))

    def among(self, group: type[Dropped] | type[Suspicious]) -> list[Finding]:
        """Returns the kinds of one group that were found, and then a format's own of that sort."""
        base = DroppedKind if group is Dropped else SuspiciousKind
        kinds = dict.fromkeys((*group, *self.counts))
        return [kind for kind in kinds if kind in self.counts and isinstance(kind, base)]

    def describe(self, kind: Finding) -> str:
        """Returns a line with the description, the count and the first place of a kind."""
        return f"{kind.value}: {self.counts[kind]:,} (first: {self.examples[kind]})"

    def describe_key(self, holder: str, key: str) -> str:
        """Returns a line on an unknown key, which asks whether a known one was meant."""
        meant = self.near_misses.get((holder, key))
        return f"{key!r} ({holder})" + (f": is {meant!r} meant?" if meant else "")

    def log(self, quiet_about: Collection[Finding] = ()) -> None:
        """Warns once of each kind of finding that is not ordinary, and of each near miss."""
        for kind in self.among(Dropped):
            logger.warning("Left out %s", self.describe(kind))
        for kind in self.among(Suspicious):
            if kind not in (*ORDINARY, *quiet_about):
                logger.warning("Found %s", self.describe(kind))
        for holder, key in self.near_misses:
            count, place = self.unknown_keys[holder, key], self.key_examples[holder, key]
            message = "Did not read the key %s It stands %s times (first: %s)"
            logger.warning(message, self.describe_key(holder, key), f"{count:,}", place)
