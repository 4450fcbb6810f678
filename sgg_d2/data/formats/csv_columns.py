"""Tells from the header of a plain CSV which column has what.

A column has a *field*, such as "x1" or "label". In a table of triplets it may belong to one *end*
of the relation, as "subject_x1" does. The columns of the row as a whole have the end "".
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from sgg_d2.data.formats.csv_rows import Table, decimal_marks, read_number
from sgg_d2.errors import InputError, abridged

ROW, SUBJECT, OBJECT = "", "subject", "object"

# The simplified names of each field. A bar precedes those that count only if no earlier is there.
_COORDINATES = {
    "x0": "x0",
    "y0": "y0",
    "x1": "x1 xmin minx left xleft leftx xtl topleftx",
    "y1": "y1 ymin miny top ytop topy ytl toplefty",
    "x2": "x2 xmax maxx right xright rightx xbr bottomrightx",
    "y2": "y2 ymax maxy bottom ybottom bottomy ybr bottomrighty",
    "cx": "cx xc xcenter xcentre centerx centrex xmid midx",
    "cy": "cy yc ycenter ycentre centery centrey ymid midy",
    "x": "x",
    "y": "y",
}
_OF_AN_OBJECT = {
    "w": "w bw boxw boxwidth bboxw bboxwidth bbw bbwidth",
    "h": "h bh boxh boxheight bboxh bboxheight bbh bbheight",
    "width": "width",
    "height": "height",
    "box": "box bbox boundingbox xyxy xywh",
    "label": "label labelname class classname classlabel category categoryname cls | name type"
    " | classid categoryid labelid classindex",
    "score": "score confidence conf probability prob",
    "track_id": "trackid track trackerid trackingid",
    "index": "index idx",
    "id": "id",
    "crowd": "iscrowd crowd",
}
_OF_A_ROW = {
    "file_name": "path filepath imagepath imgpath | filename imagefile imagefilename imagename"
    " imgname imgfile file | image img photo picture | video videoname videofile videopath"
    " | imageurl url | imageid imgid",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "frame": "frame frameid frameindex frameidx framenumber framenum frameno",
    "split": "split subset set",
    "predicate": "predicate predicatename predicatelabel relation relationname relationlabel"
    " relationship relationshiplabel rel verb",
    "sentence": "sentence",
    "rank": "rank",
}
_ENDS = {SUBJECT: "subject subj sub s source", OBJECT: "object obj o target"}
_BOX_FIELDS = frozenset((*_COORDINATES, "w", "h", "width", "height"))
_FILE_NAME = re.compile(r"\.[a-z]\w{2,3}$", re.IGNORECASE)
_USUAL_TITLES = ("file_name", "label", "score", "frame", "track_id", "split", "predicate")


def _spellings() -> Iterator[tuple[str, tuple[str, str, int]]]:
    """Yields each simplified title with its end, its field and its rank among the field's names."""
    for name, listed in (_COORDINATES | _OF_AN_OBJECT | _OF_A_ROW).items():
        prefixes = ("", "box", "bbox", "bb", "bndbox") if name in _COORDINATES else ("",)
        for rank, words in enumerate(listed.split("|")):
            for word in map("".join, product(prefixes, words.split())):
                for end, end_words in () if name in _OF_A_ROW else _ENDS.items():
                    for end_word in end_words.split():
                        yield end_word + word, (end, name, rank)
                        if len(end_word) > 1:
                            yield word + end_word, (end, name, rank)
                yield word, (ROW, name, rank)
    yield from ((word, (end, "label", 0)) for end in _ENDS for word in _ENDS[end].split()[:2])
    yield from ((f"{word}score", (ROW, "score", 0)) for word in ("predicate", "relation", "rel"))


_MEANINGS = dict(_spellings())


def is_header(columns: list[str]) -> bool:
    """Returns whether a row of simplified cells heads a table of boxes or triplets."""
    found = {_MEANINGS[column][:2] for column in columns if column in _MEANINGS}
    fields = {name for _, name in found}
    return (
        (len(fields & _BOX_FIELDS) >= 3 and len(fields & _COORDINATES.keys()) >= 2)
        or fields >= {"file_name", "box"}
        or (found >= {(SUBJECT, "label"), (ROW, "predicate")} and "file_name" in fields)
    )


@dataclass(frozen=True)
class BoxColumns:
    """Where a row has a box.

    Attributes:
        positions: the columns of its four numbers, or the one column that has all of them.
        box_format: what the numbers are, as one of `BOX_FORMATS`.
        is_bare: whether they start with a mere "x" and "y", which some tools give to the centre.
    """

    positions: tuple[int, ...]
    box_format: str
    is_bare: bool = False


@dataclass
class Columns:
    """The meaning of a table's columns.

    Attributes:
        positions: the column of each end and field that the table has, besides the boxes.
        boxes: those of each end; in a table of boxes, that is `ROW`.
        unknown: the titles that mean nothing here.
    """

    positions: dict[tuple[str, str], int] = field(default_factory=dict)
    boxes: dict[str, BoxColumns] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)

    def cell(self, cells: list[str], name: str, end: str = ROW) -> str:
        """Returns a row's text in a field, which is empty if the table lacks that."""
        position = self.positions.get((end, name))
        return "" if position is None else cells[position]

    @property
    def absent(self) -> list[str]:
        """The usual titles that the table lacks, for which an unknown one may be a slip."""
        return [name for name in _USUAL_TITLES if (ROW, name) not in self.positions]


def read_columns(table: Table, sample: Sequence[list[str]], box_format: str | None) -> Columns:
    """Works out what a table's columns are.

    Args:
        table: the file.
        sample: its first rows, with a cell for each column. They settle what titles cannot.
        box_format: what the user says that a box's numbers are, whatever their titles.
    """
    columns, claims = Columns(), defaultdict(list)
    meanings = [_MEANINGS.get(column) for column in table.columns]
    of_subject = {meaning[1] for meaning in meanings if meaning and meaning[0] == SUBJECT}
    has_predicate = any(meaning and meaning[1] == "predicate" for meaning in meanings)
    is_triplets = bool(of_subject if has_predicate else of_subject & _BOX_FIELDS)
    for position, meaning in enumerate(meanings):
        if meaning is None or (not is_triplets and {SUBJECT, "predicate"} & {*meaning}):
            columns.unknown.append(table.titles[position] or "(no title)")
            continue
        end, name, rank = meaning
        if end == OBJECT and not is_triplets:
            end, name = ROW, {"width": "w", "height": "h"}.get(name, name)
        # Where "class" is a number and "name" is text, the latter is wanted.
        is_poor = not any(cells[position] for cells in sample) or (
            name in ("label", "file_name") and _has_numbers(sample, position)
        )
        claims[end, name].append((is_poor, rank, position))
    positions = columns.positions
    for key, rivals in claims.items():
        positions[key] = _choose(table, sample, sorted(rivals))
    _find_file_name(table, sample, positions)
    if is_triplets and (ROW, "predicate") not in positions:
        raise InputError("has columns of a subject, but none called predicate")
    for end in (SUBJECT, OBJECT) if is_triplets else (ROW,):
        columns.boxes[end] = _take_box(table, positions, end, box_format)
    _find_image_size(sample, columns)
    if (ROW, "frame") in positions:  # Trackers number their objects so.
        for end in columns.boxes:
            if (end, "id") in positions:
                positions.setdefault((end, "track_id"), positions[end, "id"])
    return columns


def _has_numbers(sample: Sequence[list[str]], position: int) -> bool:
    texts = [cells[position] for cells in sample if cells[position]]
    return bool(texts) and all(text.lstrip("-").replace(".", "", 1).isdecimal() for text in texts)


def _choose(table: Table, sample: Sequence[list[str]], rivals: list[tuple[bool, int, int]]) -> int:
    """Returns the best of the columns that claim one field, unless an equal says otherwise."""
    best = rivals[0][2]
    for *merit, position in rivals[1:]:
        if tuple(merit) == rivals[0][:2] and any(row[position] != row[best] for row in sample):
            raise InputError(
                f"the columns {table.titles[best]!r} and {table.titles[position]!r} mean the same "
                "but differ; delete or rename one"
            )
    return best


def _find_file_name(
    table: Table, sample: Sequence[list[str]], positions: dict[tuple[str, str], int]
) -> None:
    """Takes a column called "frame" or "name" for the image's, if it has file names."""
    frame = positions.get((ROW, "frame"))
    if frame is not None and any(_FILE_NAME.search(cells[frame]) for cells in sample):
        positions.setdefault((ROW, "file_name"), positions.pop((ROW, "frame")))
    if (ROW, "file_name") not in positions and "name" in table.columns:
        name = table.columns.index("name")
        if any(_FILE_NAME.search(cells[name]) for cells in sample):
            positions[ROW, "file_name"] = name
            if positions.get((ROW, "label")) == name:
                del positions[ROW, "label"]


def _take_box(
    table: Table, positions: dict[tuple[str, str], int], end: str, box_format: str | None
) -> BoxColumns:
    """Finds the columns of one end's box, and removes them from `positions`."""
    size = ("w", "h") if (end, "w") in positions else ("width", "height")
    forms = [
        (("x1", "y1", "x2", "y2"), "xyxy"),
        (("x0", "y0", "x1", "y1"), "xyxy"),
        (("x", "y", "x2", "y2"), "xyxy"),
        (("cx", "cy", *size), "cxcywh"),
        (("x1", "y1", *size), "xywh"),
        (("x0", "y0", *size), "xywh"),
        (("x", "y", *size), "xywh"),
    ]
    # Beside a lone "xmax", "width" is likelier to be the image's, and "ymax" to be mistyped.
    has_far_corner = (end, "x2") in positions or (end, "y2") in positions
    forms = forms[:3] if has_far_corner else forms
    for names, usual in forms:
        if all((end, name) in positions for name in names):
            found = tuple(positions.pop((end, name)) for name in names)
            is_bare = names == ("x", "y", *size) and box_format is None
            return BoxColumns(found, box_format or usual, is_bare)
    if (end, "box") in positions:
        position = positions.pop((end, "box"))
        named = [form for form in ("xyxy", "xywh") if table.columns[position].endswith(form)]
        if not (box_format or named):
            raise InputError(
                f"nothing says what the four numbers in {table.titles[position]!r} are; "
                "convert the file with `sgg-d2 data convert --box-format`"
            )
        return BoxColumns((position,), box_format or named[0])
    prefix = f"{end}_" if end else ""
    usual_titles = ", ".join(prefix + name for name in ("xmin", "ymin", "xmax", "ymax"))
    raise InputError(
        f"has no whole box{f' of the {end}' if end else ''} among the columns "
        f"{abridged(table.titles, 20)}; it needs {usual_titles}, or a corner and a size"
    )


def _find_image_size(sample: Sequence[list[str]], columns: Columns) -> None:
    """Takes a "width" and "height" that no box needed for the image's, unless they repeat one."""
    positions = columns.positions
    for names in (("width", "height"), ("w", "h")):
        if all((ROW, name) in positions for name in names):
            sides = [positions[ROW, name] for name in names]
            if not (ROW in columns.boxes and _is_box_size(sample, columns.boxes[ROW], sides)):
                positions.setdefault((ROW, "image_width"), sides[0])
                positions.setdefault((ROW, "image_height"), sides[1])


def _is_box_size(sample: Sequence[list[str]], box: BoxColumns, sides: list[int]) -> bool:
    agrees = []
    for cells in sample if len(box.positions) == 4 else ():
        texts = [cells[position] for position in (*box.positions, *sides)]
        mark = "," if "," in map(decimal_marks, texts) else "."
        try:
            x1, y1, x2, y2, width, height = (read_number(text, "", mark) for text in texts)
        except InputError:  # The row has no box, or gets its message when it is read.
            continue
        size = (x2 - x1, y2 - y1) if box.box_format == "xyxy" else (x2, y2)
        # Some tools count both of the edge pixels.
        agrees.append(abs(size[0] - width) <= 1.01 and abs(size[1] - height) <= 1.01)
    return 2 * sum(agrees) > len(agrees)
