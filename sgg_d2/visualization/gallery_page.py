"""The part of a gallery that is the same whatever it shows: its head, style and script."""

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
