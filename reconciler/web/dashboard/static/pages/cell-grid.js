// Thousands of small links that are one stop for the Tab key. The arrow keys move among them.

import { h } from "../lib/dom.js";

const lastFocused = new Map();

/** A cell has a `key`, a `look` (its classes), a `label`, and may have an `href` and `content`. */
export function cellGrid(label, cells, size) {
  const stop = cells[lastFocused.get(label)] ?? cells[0];
  const describe = (cell) =>
    h(
      "a.cell",
      {
        key: cell.key,
        class: cell.look,
        href: cell.href,
        role: !cell.href && "img",
        "aria-label": cell.label,
        tabindex: cell === stop ? 0 : -1,
        onfocus: becomeStop,
      },
      cell.content,
    );
  const props = {
    class: size,
    role: "group",
    "aria-label": label,
    onkeydown: move,
    onmouseover: showLabel,
  };
  return h("div.cells", props, cells.map(describe));
}

function becomeStop({ target }) {
  const grid = target.parentNode;
  lastFocused.set(grid.ariaLabel, [...grid.children].indexOf(target));
  for (const other of grid.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
  target.tabIndex = 0;
  showLabel({ target });
}

/** The style sheet shows the label on the side of the cell that has room for it. */
function showLabel({ target }) {
  const cell = target.closest(".cell");
  if (cell)
    cell.dataset.side = cell.getBoundingClientRect().left > innerWidth / 2 ? "left" : "right";
}

function move(event) {
  if (event.altKey || event.metaKey) return;
  const cells = [...event.currentTarget.children];
  const index = cells.indexOf(event.target);
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const to = {
    ArrowLeft: index - 1,
    ArrowRight: index + 1,
    ArrowUp: index - columns,
    ArrowDown: index + columns,
    Home: 0,
    End: cells.length - 1,
  }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  cells[to]?.focus();
}
