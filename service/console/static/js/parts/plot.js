// The frame of a chart: a scale from zero to `top`, and a label at each end of the other axis.

import { h } from "../core/dom.js";
import { compact } from "../core/format.js";

/** The next round number whose half is round too. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

export function plot({ top, ends, format = compact }, ...content) {
  return h(
    ".plot",
    h(
      ".scale",
      { "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", format(value))),
    ),
    h(".canvas", content),
    h(
      ".axis",
      ends.map((label) => h("span", label)),
    ),
  );
}
