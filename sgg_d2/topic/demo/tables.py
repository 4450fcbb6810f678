"""The drawn world's version of each table of Wang et al. (2021), and one for both methods."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from tabulate import tabulate

from sgg_d2.errors import unknown_name
from sgg_d2.topic.demo.applications import Applications
from sgg_d2.topic.demo.figures import CUTOFFS
from sgg_d2.topic.demo.systems import ALL_PAIRS, CAPTIONERS, SHARED, Row, Systems
from sgg_d2.topic.demo.workshop import Workshop
from sgg_d2.topic.modeling.importance import INPUTS, POOLINGS
from sgg_d2.utils.files import nan_to_none, read_json, write_json, write_text

logger = logging.getLogger(__name__)

Tables = dict[str, list[Row]]

_OF_CAPTIONS = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D")
_RECALLS = tuple(f"{name}@{k}" for k in CUTOFFS for name in ("R", "R-ns"))
# The title of each table, and the columns that are printed. tables.json has the others too.
_LAYOUTS = {
    "captions": ("Image captions", ("model", *_OF_CAPTIONS)),
    "relations": (
        "Relational captions, ranked by likelihood",
        ("model", "exact", "mAP", "METEOR", "image-recall", *_RECALLS),
    ),
    "order": ("Random order against likelihood", ("model", "order", *_RECALLS)),
    "importance": (
        "Importance heads",
        ("model", "input", "pooling", "nouns only", *_RECALLS, "mean"),
    ),
    "retrieval": ("Retrieval", ("model", "query", "R@1", "R@3", "R@5", "R@10", "median-rank")),
    "downstream": ("Captions from the top k relations", ("k", "source", *_OF_CAPTIONS)),
    "triplets": (
        "MOTIFS' triplets, ranked with importance",
        ("scoring", "weight", *(f"{name}@{k}" for name in ("R-ns", "triplet-R") for k in CUTOFFS)),
    ),
}


def make_tables(
    shop: Workshop, sizes: Mapping[str, int], meteor: bool = True, names: Sequence[str] = ()
) -> Tables:
    """Trains the systems of the named tables, or of all.

    Writes tables.json and tables.md as each table is finished. A resumed run keeps the others.
    """
    for name in names:
        if name not in _LAYOUTS:
            raise unknown_name("table", name, _LAYOUTS)
    shop.lay_foundations(sizes)
    systems = Systems(shop, meteor)
    applications = Applications(systems)
    makers = {
        "captions": _captions(systems),
        "relations": _relations(systems),
        "order": _order(systems),
        "importance": _importance(systems),
        "retrieval": applications.retrieval(),
        "downstream": applications.downstream(),
        "triplets": applications.triplets(),
    }
    file = shop.folder / "tables.json"
    tables: Tables = read_json(file) if shop.resume and file.exists() else {}
    for number, name in enumerate(wanted := dict.fromkeys(names or makers), start=1):
        logger.info("Table %d/%d: %s", number, len(wanted), _LAYOUTS[name][0])
        tables[name] = list(map(nan_to_none, makers[name]))
        write_json(file, tables)
        write_text(shop.folder / "tables.md", format_tables(tables) + "\n")
    return tables


def format_tables(tables: Tables) -> str:
    """As Markdown."""
    parts = []
    for name, rows in tables.items():
        title, columns = _LAYOUTS[name]
        cells = [[_cell(row.get(column, "")) for column in columns] for row in rows]
        parts.append(f"## {title}\n\n{tabulate(cells, columns, 'github', disable_numparse=True)}")
    return "\n\n".join(parts)


def _cell(value: object) -> str:
    if value is None:
        return "n/a"
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _captions(systems: Systems) -> Iterator[Row]:
    for name, captioner in CAPTIONERS.items():
        if captioner.image_weight:
            yield {"model": name} | systems.captions(name)


def _relations(systems: Systems) -> Iterator[Row]:
    for name, captioner in CAPTIONERS.items():
        if captioner.relation_weight:
            yield {"model": name} | systems.relations(name)


def _order(systems: Systems) -> Iterator[Row]:
    for name in ("TriLSTM", "UD-RC"):
        yield {"model": name, "order": "random"} | systems.best(systems.captioner(name), "random")
        yield {"model": name, "order": "likelihood"} | systems.relations(name)


def _importance(systems: Systems) -> Iterator[Row]:
    for name in ("TriLSTM", SHARED):
        yield {"model": name} | systems.relations(name)
    for inputs, pooling, nouns_only in product(INPUTS, POOLINGS, (True, False)):
        head = systems.head("attention", inputs, pooling, nouns_only)
        settings = {
            "input": inputs,
            "pooling": pooling,
            "nouns only": "yes" if nouns_only else "no",
        }
        yield {"model": "UD-ICRC-attn"} | settings | systems.best(head)
    for inputs in INPUTS:
        head = systems.head("labels", inputs)
        yield {"model": "UD-ICRC-label", "input": inputs} | systems.best(head)
    settings = {"input": "SOUS", "pooling": "max", "nouns only": "no"}
    head = systems.head("attention", captioner="Transformer-ICRC 0.7")
    yield {"model": "Transformer-ICRC-attn"} | settings | systems.best(head)
    yield {"model": ALL_PAIRS} | settings | systems.best(systems.head("attention", all_pairs=True))
