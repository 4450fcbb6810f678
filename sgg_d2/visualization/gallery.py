"""One HTML file of many graphs, in which pointing at a triplet highlights its boxes."""

import base64
import io
from collections.abc import Iterable, Mapping
from html import escape
from itertools import cycle
from typing import NamedTuple

import numpy as np
from PIL import Image

from sgg_d2.errors import located
from sgg_d2.structures import GraphRelation, SceneGraph
from sgg_d2.utils.files import PathLike, atomic_path
from sgg_d2.visualization.canvas import Rectangle
from sgg_d2.visualization.content import FEW_OBJECTS, PALETTE, name_objects, one_line, title_of
from sgg_d2.visualization.overlay import project_box
from sgg_d2.visualization.picture import check_arguments, count_in_words

_STYLE = """
* { box-sizing: border-box; }
body { display: flex; flex-direction: column; gap: 16px; max-width: 1240px; margin: 0 auto;
  padding: 16px; background: #f3f4f6; color: #22262e; font: 15px/1.4 system-ui, sans-serif; }
header { order: -1; } /* It is written last, when the images have been counted. */
h1 { margin: 0; font-size: 22px; }
h2 { grid-column: 1 / -1; margin: 0; font-size: 15px; overflow-wrap: anywhere; }
p { margin: 4px 0; color: #59606d; }
section { --photo-height: min(76vh, 640px); --list-height: var(--photo-height);
  display: grid; grid-template-columns: minmax(0, 3fr) minmax(0, 2fr); gap: 0 16px;
  padding: 12px; border-radius: 8px; background: white;
  content-visibility: auto; contain-intrinsic-size: auto 560px; }
@media (max-width: 720px) { /* Stacked, the photograph and its list still share one screen. */
  body { padding: 8px; }
  section { --photo-height: 42vh; --list-height: 32vh; grid-template-columns: minmax(0, 1fr); }
}

figure { position: relative; align-self: start; margin: 26px auto;
  width: min(100%, var(--photo-height) * var(--ratio)); min-width: 2px; }
img { display: block; width: 100%; aspect-ratio: var(--ratio); min-height: 2px;
  max-height: var(--photo-height); }
.box { position: absolute; outline: 2px solid var(--color); }
.box b { position: absolute; z-index: 1; bottom: 100%; left: -2px; max-width: min(14em, 38vw);
  padding: 0 5px; overflow: hidden; background: var(--color); color: white; font-size: 13px;
  font-weight: 500; text-overflow: ellipsis; white-space: nowrap; }
.box.right b { left: auto; right: -2px; }
.crowded .box { outline-width: 1px; }
.crowded .box b, .pointed .box { visibility: hidden; }
.pointed img { filter: brightness(0.8); }
.pointed .box.subject, .pointed .box.object { visibility: visible; outline-width: 4px;
  box-shadow: 0 0 0 6px white; }
.pointed .box.subject b, .pointed .box.object b { visibility: visible; }
.box.object b { top: 100%; bottom: auto; } /* The two tags stay apart on equal boxes. */

ol { max-height: var(--list-height); margin: 8px 0 0; padding: 0 0 0 2.8em; overflow-y: auto; }
li { position: relative; padding: 3px 44px 3px 6px; border-radius: 4px; overflow-wrap: anywhere;
  cursor: default; outline-offset: -2px; }
li::marker, small { color: #6b7280; font-size: 13px; }
li.current { background: #e3e9f5; }
li b { color: var(--color); font-weight: 600; }
small { position: absolute; top: 5px; right: 6px; }
"""

_SCRIPT = """
const MARKS = ["current", "pointed", "subject", "object"];
let marked = [];

function highlight(element) {
  marked.forEach((each) => each.classList.remove(...MARKS));
  marked = [];
  const triplet = element?.closest("li");
  if (!triplet) return;
  const figure = triplet.closest("section").querySelector("figure");
  const box = (end) => figure.querySelector(`[data-position="${triplet.dataset[end]}"]`);
  marked = [triplet, figure, box("subject"), box("object")];
  marked.forEach((each, number) => each.classList.add(MARKS[number]));
}

// Moves, not entries: a list that the keyboard scrolls passes under a resting mouse.
addEventListener("mousemove", ({ target }) =>
  highlight(target.closest("li") ?? document.activeElement));
addEventListener("mouseout", (event) => event.relatedTarget || highlight(document.activeElement));
addEventListener("focusin", ({ target }) => highlight(target));
addEventListener("focusout", () => highlight(null));
"""

PAGE_START = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline';
  script-src 'unsafe-inline'">
<title>Scene graphs</title>
<style>{_STYLE}</style>
<script>{_SCRIPT}</script>
</head>
<body>
"""
PAGE_END = "</body>\n</html>\n"


MAX_TRIPLETS = 200  # For each image. Whole rankings would make a page that no browser opens.
PHOTO_SIZE = (800, 640)
_IN_PERCENT = Rectangle(0, 0, 100, 100)


class _Look(NamedTuple):
    """How an object appears. The name is escaped."""

    name: str
    color: str


def write_gallery(
    path: PathLike, items: Iterable[tuple[np.ndarray, SceneGraph]], total: int | None = None
) -> None:
    """Writes images (H, W, 3; RGB, uint8) and their graphs as they come.

    `total` is the number of images in the whole run, of which `items` may be only some.
    """
    with atomic_path(path) as partial, open(partial, "w", encoding="utf-8") as file:
        file.write(PAGE_START)
        count = 0
        for image, graph in items:
            count += 1
            file.write(_section(image, graph, title_of(graph) or f"Image {count}"))
        file.write(_header(count, max(count, total or 0)) + PAGE_END)


def _header(shown: int, total: int) -> str:
    return (
        f"<header><h1>Scene graphs</h1><p>Showing {count_in_words(shown, total, 'image')}. "
        "Point at a triplet, or tab to it, to see its boxes.</p></header>\n"
    )


def _section(image: np.ndarray, graph: SceneGraph, title: str) -> str:
    with located(title):
        check_arguments(image, MAX_TRIPLETS)
    relations = graph.relations[:MAX_TRIPLETS]
    looks = _choose_looks(graph)
    triplets = "".join(_triplet(relation, looks) for relation in relations)
    note = count_in_words(len(relations), len(graph.relations), "relation")
    captions = "".join(f"<p><q>{escape(one_line(each))}</q></p>" for each in graph.captions)
    return (
        f"<section><h2>{escape(title)}</h2>\n{_figure(image, graph, looks)}\n"
        f"<div>{captions}<ol>{triplets}</ol><p>{note}</p></div></section>\n"
    )


def _choose_looks(graph: SceneGraph) -> dict[int, _Look]:
    names = name_objects(graph.shortened(MAX_TRIPLETS))
    return {
        position: _Look(escape(name), color)
        for (position, name), color in zip(names.items(), cycle(PALETTE))
    }


def _figure(image: np.ndarray, graph: SceneGraph, looks: Mapping[int, _Look]) -> str:
    height, width = image.shape[:2]
    boxes = "".join(
        _box(position, look, project_box(graph.objects[position].box, image, _IN_PERCENT))
        for position, look in looks.items()
    )
    # Many tags at once would hide the photograph, but without triplets nothing else shows them.
    kind = "crowded" if graph.relations and len(looks) > FEW_OBJECTS else ""
    return (
        f'<figure class="{kind}" style="--ratio:{width / height:.6f}">'
        f'<img alt="" src="{_as_data_url(image)}">{boxes}</figure>'
    )


def _box(position: int, look: _Look, area: Rectangle) -> str:
    side = "right" if area.left > 50 else "left"  # Where the tag is tied, so that it runs inwards.
    return (
        f'<div class="box {side}" data-position="{position}" style="--color:{look.color};'
        f"inset:{area.top:.2f}% {100 - area.right:.2f}% {100 - area.bottom:.2f}% "
        f'{area.left:.2f}%"><b>{look.name}</b></div>'
    )


def _triplet(relation: GraphRelation, looks: Mapping[int, _Look]) -> str:
    subject, object_ = (
        f'<b dir="auto" style="--color:{look.color}">{look.name}</b>'
        for look in (looks[relation.subject], looks[relation.object])
    )
    score = "" if relation.score is None else f" <small>{relation.score:.2f}</small>"
    text = f"{subject} <bdi>{escape(one_line(relation.predicate))}</bdi> {object_}"
    if relation.sentence:
        text = f"<bdi>{escape(one_line(relation.sentence))}</bdi> ({subject}, {object_})"
    return (
        f'<li tabindex="0" data-subject="{relation.subject}" data-object="{relation.object}">'
        f"{text}{score}</li>\n"
    )


def _as_data_url(image: np.ndarray) -> str:
    photo = Image.fromarray(image)
    photo.thumbnail(PHOTO_SIZE)
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
