// Tables, and cursor paging for them.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { currentRoute, updateQuery } from "../core/router.js";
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

/**
 * Shows one page at a time of the list that `load(after, signal)` gives. `restart()` returns to the first.
 * With `inAddress`, the cursors of the pages so far stand in the address, so that Back and a reload find the page.
 */
export function paged(load, draw, { inAddress = false } = {}) {
  let cursors = (inAddress && currentRoute().query.after?.split(",")) || [];
  const move = (next, step = true) => {
    cursors = next;
    if (inAddress) updateQuery({ after: cursors.join(",") }, { step });
    if (step) (inAddress ? window : element.parentElement).scrollTo(0, 0);
    return element.reload();
  };
  const button = (key, label, enabled, next) =>
    h(
      "button",
      { "type": "button", "data-key": key, "aria-disabled": String(!enabled), "onclick": () => enabled && move(next) },
      label,
    );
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
  return Object.assign(element, { restart: () => move([], false) });
}
