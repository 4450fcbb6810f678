const MARKS = ["current", "pointed", "subject", "object"];
let marked = [];

function highlight(element) {
  marked.forEach((node) => node.classList.remove(...MARKS));
  marked = [];
  const triplet = element?.closest("li");
  if (!triplet) return;
  const figure = triplet.closest("section").querySelector("figure");
  const box = (end) => figure.querySelector(`[data-position="${triplet.dataset[end]}"]`);
  marked = [triplet, figure, box("subject"), box("object")];
  marked.forEach((node, number) => node.classList.add(MARKS[number]));
}

// Moves, not entries: a list that the keyboard scrolls passes under a resting mouse.
addEventListener("mousemove", ({ target }) =>
  highlight(target.closest("li") ?? document.activeElement));
addEventListener("mouseout", (event) => event.relatedTarget || highlight(document.activeElement));
addEventListener("focusin", ({ target }) => highlight(target));
addEventListener("focusout", () => highlight(null));
