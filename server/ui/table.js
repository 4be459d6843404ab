// A table that sorts by any column.
import { html, link, show } from "./dom.js";

const ROWS_AT_A_TIME = 300;

// A column has a `title`, a `value` of a row to sort by, and maybe a `cell` to show in its place.
// `picked`, if given, gets a row that is clicked.
export function sortableTable(columns, rows, picked) {
  const table = html("table");
  let sortedBy = columns[0];
  let direction = 1;
  let shown = ROWS_AT_A_TIME;

  function compare(first, second) {
    const [a, b] = [first, second].map((row) => sortedBy.value(row) ?? -Infinity);
    return direction * (a < b ? -1 : a > b ? 1 : 0);
  }

  function heading(column) {
    const order = direction > 0 ? "ascending" : "descending";
    const sort = () => {
      direction =
        column === sortedBy ? -direction : column.numeric && column !== columns[0] ? -1 : 1;
      sortedBy = column;
      render();
    };
    return html(
      "th",
      { class: column.numeric && "numeric", "aria-sort": column === sortedBy && order },
      html("button", { onclick: sort }, column.title),
    );
  }

  function line(row) {
    const cells = columns.map(({ numeric, cell, value }) =>
      html("td", { class: numeric && "numeric" }, (cell ?? value)(row)),
    );
    if (!picked) return html("tr", {}, cells);
    const onkeydown = (event) => event.key === "Enter" && picked(row);
    return html("tr", { tabindex: 0, onclick: () => picked(row), onkeydown }, cells);
  }

  function render() {
    const more = link(`Show more of the ${rows.length} rows`, () => {
      shown *= 2;
      render();
    });
    show(
      table,
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, rows.toSorted(compare).slice(0, shown).map(line)),
      rows.length > shown && html("caption", {}, more),
    );
  }

  render();
  return table;
}
