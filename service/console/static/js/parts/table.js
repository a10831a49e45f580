// Tables, and cursor paging for them.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { region } from "./states.js";

/** A column is `[title, cell, classes]`: `.num` aligns right, and `.extra` is hidden on a narrow screen. */
export function table(columns, rows) {
  const head = columns.map(([title, , classes = ""]) => h(`th${classes}`, { scope: "col" }, title));
  const line = (row) =>
    h(
      "tr",
      columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row))),
    );
  return h(".table", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** Shows one page at a time of the list that `load(after, signal)` gives. `restart()` returns to the first. */
export function paged(load, draw, { after, onmove = () => {} } = {}) {
  let cursors = after ? [after] : [];
  const move = (next) => {
    cursors = next;
    onmove(cursors.at(-1));
    return element.reload();
  };
  const button = (key, label, enabled, next) =>
    h("button", { "data-key": key, "aria-disabled": String(!enabled), "onclick": () => enabled && move(next) }, label);
  const pager = (page) =>
    h(
      ".row.end.pager",
      button("previous", t("Previous"), cursors.length > 0, cursors.slice(0, -1)),
      button("next", t("Next"), page.has_more, [...cursors, page.last_id]),
    );
  const element = region(
    (signal) => load(cursors.at(-1), signal),
    (page) => [draw(page), (page.has_more || cursors.length > 0) && pager(page)],
  );
  return Object.assign(element, { restart: () => move([]) });
}
