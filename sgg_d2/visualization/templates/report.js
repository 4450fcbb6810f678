// Numbers sort with the largest first and names from A, and a second press turns the order round.
addEventListener("click", ({ target }) => {
  const heading = target.closest("button")?.parentElement;
  if (!heading) return;
  const isName = heading.cellIndex === 0;
  const ascends = heading.ariaSort ? heading.ariaSort === "descending" : isName;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = ascends ? "ascending" : "descending";

  const sign = ascends ? 1 : -1;
  const compare = (first, second) => {
    if (isName) return sign * first.textContent.localeCompare(second.textContent);
    const [a, b] = [first, second].map((cell) => Number(cell.dataset.value));
    return isNaN(a) - isNaN(b) || sign * (a - b); // Undefined figures come last either way.
  };
  const body = heading.closest("table").tBodies[0];
  const cell = (row) => row.cells[heading.cellIndex];
  body.append(...[...body.rows].sort((first, second) => compare(cell(first), cell(second))));
});
