"""Counts what a reader leaves out of a data set, and what it keeps but a user should know of."""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import Enum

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
    IMAGE_WITHOUT_SIZE = "absent images whose boxes are fractions of an unknown size"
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
    REPEATED_IMAGE = "images that an earlier record has too"
    IMAGE_WITHOUT_OBJECTS = "images without objects"
    IMAGE_WITHOUT_RELATIONS = "images without relations"
    UNLABELED_OBJECT = "objects without a label"
    UNLISTED_OBJECT = "objects known only from their relations"
    CROWD_BOX = "crowd boxes"
    ENCLOSED_SHAPE = "polygons, masks and turned boxes, read as the boxes that enclose them"
    EMPTY_BOX = "boxes without area"
    BOX_OUTSIDE_IMAGE = "boxes that reach over a pixel past the image"
    FRACTIONAL_BOX = "boxes within the first pixel, which may be fractions of the image"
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
    SIMILAR_NAMES = "names that differ from another only in case"


Finding = DroppedKind | SuspiciousKind


class Findings:
    """Collects what was dropped or looked suspicious while a data set was read.

    Attributes:
        counts: how often each kind was found.
        examples: where each kind was first found.
        unknown_keys: how often each key that no reader knows was met, under what holds it, as in
            ("object", "track_id").
        key_examples: where each of those was first met.
    """

    def __init__(self) -> None:
        self.counts: Counter[Finding] = Counter()
        self.examples: dict[Finding, str] = {}
        self.unknown_keys: Counter[tuple[str, str]] = Counter()
        self.key_examples: dict[tuple[str, str], str] = {}

    def note(self, kind: Finding, place: object, count: int = 1) -> None:
        """Records `count` findings of a kind at `place`. A count of 0 records nothing."""
        if count:
            self.counts[kind] += count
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
        for key in keys:
            if key not in known and (
                (holder, key) in self.unknown_keys or len(self.unknown_keys) < _MOST_KEYS
            ):
                self.unknown_keys[holder, key] += 1
                self.key_examples.setdefault((holder, key), str(place))

    def among(self, group: type[Dropped] | type[Suspicious]) -> list[Finding]:
        """Returns the kinds of one group that were found, and then a format's own of that sort."""
        base = DroppedKind if group is Dropped else SuspiciousKind
        kinds = dict.fromkeys((*group, *self.counts))
        return [kind for kind in kinds if kind in self.counts and isinstance(kind, base)]

    def describe(self, kind: Finding) -> str:
        """Returns a line with the description, the count and the first place of a kind."""
        return f"{kind.value}: {self.counts[kind]:,} (first: {self.examples[kind]})"
