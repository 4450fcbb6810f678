"""Shows an audit as JSON, as a summary for a terminal, and as a page with pictures."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.audit.corrections import CHANGES, describe_suspect, suspects_table
from sgg_d2.audit.labels import ImageRecord, Labels
from sgg_d2.audit.runs import Run
from sgg_d2.audit.suspects import Audit, Fix, Suspect
from sgg_d2.errors import InputError
from sgg_d2.utils.ownership import Inputs
from sgg_d2.utils.progress import progress
from sgg_d2.visualization.gallery import TEMPLATES, base64_jpeg
from sgg_d2.visualization.report import PAGE, page_folder

logger = logging.getLogger(__name__)

TITLE, TABLE = "Suspect labels", "suspects.csv"
_LINES_IN_TEXT = 5
_PICTURED_RUNS, _PICTURES_OF_A_RUN, _OTHER_PICTURES = 20, 6, 90


def as_dict(audit: Audit) -> dict[str, Any]:
    """Returns the whole audit as JSON values."""
    labels = audit.labels
    return {
        "images": len(labels.records),
        "relations": len(labels),
        "notes": audit.notes,
        "one_way_predicates": audit.one_way,
        "opposite_predicates": audit.opposites,
        "runs": [_describe_run(audit, run) for run in audit.runs],
        "contradictions": [
            {"kind": x.kind, "relations": [labels.describe(x.worse), labels.describe(x.better)]}
            for x in audit.contradictions
        ],
        "suspects": [describe_suspect(labels, suspect) for suspect in audit.suspects],
    }


def _describe_run(audit: Audit, run: Run) -> dict[str, Any]:
    labels, (first, last) = audit.labels, audit.ends_of(run)
    ranks = labels.orders[run.order]
    images = np.flatnonzero((run.first <= ranks) & (ranks <= run.last))
    return {
        "first": first,
        "last": last,
        "order": run.order,
        "images": len(images),
        "splits": list(dict.fromkeys(labels.records[image].split for image in images)),
        "predicates": [audit.names[number] for number in run.predicates],
        "relations": len(run.rows),
        "disagreeing": round(run.share * len(run.rows)),
    }


def as_text(audit: Audit) -> str:
    """Returns a summary, with every run and the first few other suspects."""
    labels = audit.labels
    lines = [f"{summary_of(audit)}."]
    if audit.runs:
        lines += ["", "Runs of images in which two predicates look exchanged:"]
    for run in (_describe_run(audit, run) for run in audit.runs):
        lines += [
            "  {first} to {last}: {predicates[0]!r} and {predicates[1]!r}".format_map(run),
            "      {images:,} images in {order} order; {disagreeing:,} of their {relations:,} such "
            "labels fit the other better".format_map(run),
        ]
    if others := [suspect for suspect in audit.suspects if suspect.kind != "run"]:
        lines += ["", f"The first suspects{' outside the runs' if audit.runs else ''}:"]
    for suspect in others[:_LINES_IN_TEXT]:
        entry = labels.describe(suspect.row)
        subject, object_ = (entry[f"{end}_label"] or "object" for end in ("subject", "object"))
        title = labels.records[labels.images[suspect.row]].title
        lines += [f"  {title}: {subject} {entry['predicate']} {object_}", f"      {suspect.reason}"]
    return "\n".join([*lines, "", *audit.notes]).rstrip()


def summary_of(audit: Audit) -> str:
    """Returns one line with the numbers of what was read and found."""
    labels, kinds = audit.labels, Counter(clash.kind for clash in audit.contradictions)
    read = f"{_counted(len(labels), 'relation')} on {_counted(len(labels.records), 'image')}"
    if not (audit.is_judged or audit.suspects):
        return read
    return (
        f"{read}: {_counted(len(audit.suspects), 'suspect')}, {_counted(len(audit.runs), 'run')}, "
        f"{_counted(kinds['both ways'], 'pair')} labelled both ways, "
        f"{kinds['opposites']:,} with opposite predicates"
    )


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def count_changes(labels: Labels, fixes: Mapping[int, Fix]) -> list[dict[str, Any]]:
    """Returns how often each change is made to each predicate, as JSON values."""
    counts = Counter((labels.predicates[row], fix) for row, fix in sorted(fixes.items()))
    return [
        {
            "predicate": labels.predicate_names[predicate],
            "fix": fix.action,
            "new_predicate": fix.predicate,
            "count": count,
        }
        for (predicate, fix), count in counts.most_common()
    ]


def changes_as_text(changes: list[dict[str, Any]], folder: Path) -> str:
    """Says what a corrected copy has changed, from the result of `count_changes`."""
    total = _counted(sum(change["count"] for change in changes), "relation")
    lines = [f"Wrote a copy to {folder} with {total} changed, as {folder / CHANGES} lists."]
    for change in changes:
        fix = Fix(change["fix"], change["new_predicate"])
        lines.append(f"{change['count']:9,}  {change['predicate']!r} {fix}")
    return "\n".join(lines)


class ReportFolder:
    """A folder for the page and the table of an audit.

    Constructing it writes nothing, but refuses a folder in which a file would be lost.
    """

    def __init__(self, folder: Path, inputs: Inputs) -> None:
        self._folder = page_folder(folder, TITLE, inputs)
        self._folder.check([PAGE, TABLE])

    def write(self, audit: Audit, source: str) -> str:
        """Writes both files for the data set named `source`, and returns a line about them."""
        page = _page(audit, source)
        with self._folder.held([PAGE, TABLE]) as folder:
            folder.write(PAGE, page)
            folder.write(TABLE, suspects_table(audit.labels, audit.suspects))
        return f"See {folder.path / PAGE}. All suspects are in {folder.path / TABLE}."


def _page(audit: Audit, source: str) -> str:
    labels = audit.labels
    rank_of = {suspect.row: rank for rank, suspect in enumerate(audit.suspects, start=1)}

    def cards(suspects: Iterable[Suspect]) -> list[dict[str, Any]]:
        return [_card(labels, x) | {"rank": rank_of[x.row]} for x in progress(suspects, "Drawing")]

    def examples(run: Run) -> list[Suspect]:
        """Returns the first suspect of each part of a run, as neighbouring images look alike."""
        rows = run.rows[
            np.argsort(labels.orders[run.order][labels.images[run.rows]], kind="stable")
        ]
        parts = np.array_split([rank_of[row] for row in rows], _PICTURES_OF_A_RUN)
        return [audit.suspects[ranks.min() - 1] for ranks in parts]

    runs = [
        _describe_run(audit, run) | {"cards": cards(examples(run) if at < _PICTURED_RUNS else [])}
        for at, run in enumerate(audit.runs)
    ]
    others = [suspect for suspect in audit.suspects if suspect.kind != "run"]
    return TEMPLATES.get_template("audit.html").render(
        page_title=TITLE,
        source=source,
        audit=audit,
        summary=summary_of(audit),
        runs=runs,
        others=cards(others[:_OTHER_PICTURES]),
        num_others=len(others),
    )


def _card(labels: Labels, suspect: Suspect) -> dict[str, Any]:
    """Returns what the template shows of one suspect. Boxes are in percent of the picture."""
    image = labels.images[suspect.row]
    record, pair = labels.records[image], labels.table.boxes[labels.pairs[suspect.row]]
    if (pixels := _pixels(record)) is not None:
        corner, size = _view(pair, np.array(pixels.shape[1::-1]))
        left, top, right, bottom = map(int, (*corner, *(corner + size)))
        pixels = pixels[top:bottom, left:right]
    else:
        reach = labels.table.boxes[labels.table.rows_of(image)[0], 2:].max(axis=0)
        corner, size = np.zeros(2), np.array(record.size or np.maximum(1.05 * reach, 1e-3))
    return describe_suspect(labels, suspect) | {
        "title": record.title,
        "jpeg": None if pixels is None else base64_jpeg(pixels),
        "aspect_ratio": size[0] / size[1],
        "boxes": (100 * (pair - np.tile(corner, 2)) / np.tile(size, 2)).clip(0, 100).tolist(),
        "upper": "subject" if pair[0, 1::2].sum() <= pair[1, 1::2].sum() else "object",
    }


def _view(boxes: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the corner and size of the part of an image that shows (N, 4) boxes in context."""
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    part = np.ceil(size * np.clip(2 * ((high - low) / size).max(), 1 / 3, 1))
    return ((low + high - part) // 2).clip(0, size - part), part


def _pixels(record: ImageRecord) -> np.ndarray | None:
    if not os.path.isfile(record.path):
        return None
    try:
        return record.pixels()
    except InputError as error:
        logger.warning("Boxes are drawn without their image: %s", error)
        return None
