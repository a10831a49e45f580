// A prompt's tokens by part, against the cap that bound it.

import { h, percent } from "../core/dom.js";
import { number } from "../core/format.js";
import { t } from "../core/i18n.js";

export const partNames = () => ({
  system: t("System prompt"),
  profile: t("Profile"),
  pinned: t("Pinned"),
  kept: t("Kept words"),
  summary: t("Summary"),
  recent: t("Recent turns"),
  recalled: t("Recalled"),
  background: t("Background"),
  new: t("New turn"),
  overhead: t("Tools and framing"),
});

/** With a large window it is the cap on history that binds, and a bar as long as the window would look empty. */
function limitOf({ budget, tokens, prompt_tokens }) {
  const beside = tokens.system + tokens.background + tokens.new + tokens.overhead;
  return Math.max(prompt_tokens, Math.min(budget.prompt, budget.history + beside));
}

export function budgetBar(report, { legend = true } = {}) {
  const [names, limit] = [partNames(), limitOf(report)];
  const parts = Object.keys(names).filter((part) => report.tokens[part]);
  const segment = (part) => {
    const title = `${names[part]} ${number(report.tokens[part])}`;
    return h("i", { "data-tone": part, title, "style": { width: percent(report.tokens[part], limit) } });
  };
  const entry = (part) =>
    h("li", h("i.swatch", { "data-tone": part }), h("span", names[part]), h("b", number(report.tokens[part])));
  return h(
    ".budget",
    h(
      "p.total",
      h("strong", (report.exact === false ? "≈" : "") + number(report.prompt_tokens)),
      t("of {limit} tokens", { limit }),
    ),
    h(".stack", { "aria-hidden": "true" }, parts.map(segment)),
    legend && [
      h("ul.legend", parts.map(entry)),
      h(
        "p.hint",
        t(
          "Caps: prompt {prompt} · history {history} · window {window}, with {reserve} kept for the reply",
          report.budget,
        ),
      ),
    ],
  );
}

/** What the provider reported, with the part of the prompt that its prefix cache served or stored. */
export function providerUsage({ prompt_tokens, completion_tokens, prompt_tokens_details: details }) {
  const values = {
    input: prompt_tokens,
    output: completion_tokens,
    read: details?.cached_tokens ?? 0,
    written: details?.cache_write_tokens ?? 0,
  };
  return h(
    "p.hint",
    t("Billed: {input} in · {output} out. The provider's prefix cache: {read} read · {written} written", values),
  );
}
