// A column for each day: what was spent, and above it what each cause saved.

import { h, percent } from "../core/dom.js";
import { compact, money, number, utcDay } from "../core/format.js";
import { t } from "../core/i18n.js";
import { heading } from "../parts/controls.js";
import { plot, roundUp } from "../parts/plot.js";

export const causeNames = () => ({
  context: t("Shorter prompts"),
  cache: t("Response cache"),
  early_stop: t("Early stops"),
  embedding: t("Embeddings"),
});

// Embeddings only cost, so they are part of what was spent.
const STACKED = ["spent", "context", "cache", "early_stop"];

/** `unit` is "tokens" or "cost". A cause that cost more than it saved has no height; the tables give its figure. */
export function dailyChart(period, rows, unit) {
  const names = { spent: t("Spent"), ...causeNames() };
  const [brief, exact] = unit === "cost" ? [money, money] : [compact, number];
  const amounts = new Map(rows.map((row) => [row.id, STACKED.map((name) => (row.saved[name] ?? row.spent)[unit])]));
  const height = (values) => values.reduce((sum, value) => sum + Math.max(0, value), 0);
  const top = roundUp(Math.max(...Array.from(amounts.values(), height)));
  const column = (day) => {
    const values = amounts.get(day) ?? [];
    return h(
      ".column",
      { title: [utcDay(day), ...values.map((value, place) => `${names[STACKED[place]]} ${exact(value)}`)].join("\n") },
      values.map((value, place) =>
        h("i", { "data-tone": STACKED[place], "style": { height: percent(Math.max(0, value), top) } }),
      ),
    );
  };
  const legend = h(
    "ul.legend",
    STACKED.map((name) => h("li", h("i.swatch", { "data-tone": name }), h("span", names[name]))),
  );
  return h(
    "section.card.padded.daily",
    heading(t("Spent and saved each day"), legend),
    plot(
      { top, format: brief, ends: [period[0], period.at(-1)].map(utcDay) },
      h(".columns", { "aria-hidden": "true" }, period.map(column)),
    ),
  );
}
