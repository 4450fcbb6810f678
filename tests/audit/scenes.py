"""Scenes whose right labels follow from their boxes, and the ways of spoiling them."""

import json
import random

from sgg_d2.audit import audit_labels, read_labels
from sgg_d2.cli import main
from sgg_d2.data.formats import open_dataset
from tests.support import write_lines


def scenes(count=200, seed=0):
    """Each has three pairs, with the predicate of their longer offset, or else `near` both ways."""
    rng, records = random.Random(seed), []
    for number in range(count):
        objects, relations = [], []
        for first in (0, 2, 4):
            x, y, dx, dy = (rng.uniform(*span) for span in [(200, 400)] * 2 + [(-150, 150)] * 2)
            for cx, cy in ((x + dx, y + dy), (x, y)):
                w, h = rng.uniform(20, 40), rng.uniform(20, 40)
                box = [round(value, 1) for value in (cx - w, cy - h, cx + w, cy + h)]
                objects.append({"label": rng.choice(["cup", "book", "box"]), "box": box})
            if max(abs(dx), abs(dy)) < 50:
                name = "near"
                relations.append({"subject": first + 1, "predicate": name, "object": first})
            elif abs(dx) > abs(dy):
                name = "right of" if dx > 0 else "left of"
            else:
                name = "below" if dy > 0 else "above"
            relations.append({"subject": first, "predicate": name, "object": first + 1})
        records.append({"file_name": f"{number}.jpg", "objects": objects, "relations": relations})
    return records


def rename(records, names):
    """Renames predicates in place, and returns the file name and position of each that changed."""
    changed = set()
    for record in records:
        for position, relation in enumerate(record["relations"]):
            if relation["predicate"] in names:
                relation["predicate"] = names[relation["predicate"]]
                changed.add((record["file_name"], position))
    return changed


def exchange(records, first="above", second="below"):
    return rename(records, {first: second, second: first})


def write_splits(folder, records):
    """Deals the records out, so that every run crosses both splits."""
    folder.mkdir(exist_ok=True)
    write_lines(folder / "test.jsonl", records[::4])
    write_lines(folder / "train.jsonl", [x for at, x in enumerate(records) if at % 4])
    return folder


def labels_of(folder, records):
    write_lines(folder / "all.jsonl", records)
    return read_labels(open_dataset(folder / "all.jsonl"))


def audit_of(folder, records):
    return audit_labels(labels_of(folder, records))


def command(*arguments):
    return main(["data", "audit", *map(str, arguments)])


def as_json(capsys, *arguments):
    capsys.readouterr()
    assert command(*arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def places(suspects):
    return {(suspect["file_name"], suspect["relation"]) for suspect in suspects}
