// The whole history as one strip, oldest on the left, coloured by what a prompt made of it.

import { h, percent } from "../core/dom.js";
import { number } from "../core/format.js";
import { t } from "../core/i18n.js";
import { countOf, markNames, markRanges } from "./marks.js";

// Wide stretches are painted first, so that a single pin still shows among 20,000 messages.
const PAINT_ORDER = [
  "summarised",
  "left_out",
  "folded",
  "verbatim",
  "kept",
  "clipped",
  "recalled",
  "looked_up",
  "pinned",
];
const LISTED_EVEN_IF_NONE = ["verbatim", "summarised", "left_out"];

/** `onpick(seq)` makes the strip and its legend lead to the messages. */
export function historyMap(report, { onpick } = {}) {
  const [ranges, names] = [markRanges(report), markNames()];
  const length = report.reasons.at(-1)?.[1] ?? 0;
  const stretch = (mark, [first, last]) => {
    const width = `max(4px, ${percent(last - first + 1, length)})`;
    const left = `min(${percent(first - 1, length)}, 100% - ${width})`;
    const title = `${names[mark]} #${first}${last > first ? `–${last}` : ""}`;
    const pick = (event) => {
      const along = Math.floor((event.offsetX / event.target.offsetWidth) * (last - first + 1));
      onpick(Math.max(first, Math.min(last, first + along)));
    };
    return h("i", { "data-tone": mark, title, "style": { left, width }, "onclick": onpick && pick });
  };
  const entry = ([mark, held]) => {
    const content = [h("i.swatch", { "data-tone": mark }), h("span", names[mark]), h("b", number(countOf(held)))];
    if (!held.length) return LISTED_EVEN_IF_NONE.includes(mark) && h("li.none", content);
    return h("li", onpick ? h("button.plain", { onclick: () => onpick(held[0][0]) }, content) : content);
  };
  return h(
    ".map",
    h(
      onpick ? ".strip.pickable" : ".strip",
      { "aria-hidden": "true" },
      PAINT_ORDER.map((mark) => ranges[mark].map((range) => stretch(mark, range))),
    ),
    length > 0 && h(".axis", h("span", t("Oldest")), h("span", `#${length}`)),
    h("ul.legend", Object.entries(ranges).map(entry)),
  );
}
