// Loading, empty and failed: the three ways in which a region has nothing to show.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { errorText } from "./errors.js";

export const empty = (title, hint, ...actions) =>
  h(".state", h("strong", title), hint && h("p", hint), actions.length > 0 && h(".row", actions));

export const notice = (...content) => h(".notice", ...content);

export const errorNotice = (error) => h(".notice.bad", { role: "alert" }, errorText(error));

const failed = (error, retry) =>
  h(
    ".state",
    { role: "alert" },
    h("strong", t("This could not be loaded")),
    h("div", errorText(error)),
    h("button", { onclick: retry }, t("Try again")),
  );

/**
 * A region that shows what `draw` makes of the result of `load`. On `reload()`, the old content stays until the new
 * is ready, and an answer that a later one has overtaken is dropped.
 */
export function region(load, draw = (content) => content) {
  const element = h(".region", h(".skeleton", { "role": "img", "aria-label": t("Loading") }, h("i"), h("i"), h("i")));
  let running;
  element.reload = async () => {
    running?.abort();
    const { signal } = (running = new AbortController());
    element.setAttribute("aria-busy", "true");
    try {
      const result = await load(signal);
      if (!signal.aborted) fill(element, draw(result));
    } catch (error) {
      if (!signal.aborted) fill(element, failed(error, element.reload));
    }
    if (!signal.aborted) element.removeAttribute("aria-busy");
  };
  element.reload();
  return element;
}

/** Reloads in a while, unless the reader has left. Calls in between share that one reload. */
export function reloadSoon(element, milliseconds = 1500) {
  clearTimeout(element.timer);
  element.timer = setTimeout(() => element.isConnected && element.reload(), milliseconds);
}
