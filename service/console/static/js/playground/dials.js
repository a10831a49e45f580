// The settings that the playground's turns and previews use.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { note } from "../core/router.js";
import { field, select } from "../parts/controls.js";
import { STRATEGIES } from "./bench.js";

export function dials(bench, onchange) {
  const set = (name, value) => {
    bench[name] = value;
    note({ strategy: bench.strategy, budget: bench.budget });
    onchange();
  };
  const label = h("span");
  const slide = (event) => {
    set("budget", bench.budgets[event.target.value]);
    describe();
  };
  const slider = h("input", {
    type: "range",
    max: bench.budgets.length - 1,
    value: bench.budgets.indexOf(bench.budget),
    oninput: slide,
  });
  function describe() {
    const text = t("Budget: {n} tokens", { n: bench.budget });
    fill(label, text);
    slider.setAttribute("aria-valuetext", text);
  }
  describe();
  return h(
    ".dials",
    h(".whole", field(label, slider)),
    field(
      t("Strategy"),
      select(
        STRATEGIES.map((name) => [name, name]),
        bench.strategy,
        (value) => set("strategy", value),
      ),
    ),
    field(
      t("Model"),
      h("input", {
        value: bench.model,
        placeholder: t("The default"),
        onchange: (event) => set("model", event.target.value.trim()),
      }),
    ),
    h(
      ".whole",
      field(
        t("System prompt"),
        h("textarea", { rows: 2, onchange: (event) => set("system", event.target.value) }, bench.system),
      ),
    ),
  );
}
