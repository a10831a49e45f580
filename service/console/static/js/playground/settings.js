// The settings that the playground's turns and previews use.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { updateQuery } from "../core/router.js";
import { field, select } from "../parts/controls.js";
import { STRATEGIES } from "./state.js";

export function settingsPanel(state, onchange) {
  const set = (name, value) => {
    state[name] = value;
    updateQuery({ strategy: state.strategy, budget: state.budget, cap: state.cap, model: state.model });
    onchange();
  };
  const label = h("span");
  const slide = (event) => {
    set("budget", state.budgets[event.target.value]);
    describe();
  };
  const slider = h("input", {
    type: "range",
    max: state.budgets.length - 1,
    value: state.budgets.indexOf(state.budget),
    oninput: slide,
  });
  function describe() {
    const text = t("History budget: {n} tokens", { n: state.budget });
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
        state.strategy,
        (value) => set("strategy", value),
      ),
    ),
    field(
      t("Prompt cap"),
      h("input", {
        type: "number",
        min: 1,
        value: state.cap,
        placeholder: t("None"),
        onchange: (event) => set("cap", event.target.value >= 1 ? Math.trunc(event.target.value) : null),
      }),
    ),
    field(
      t("Model"),
      h("input", {
        value: state.model,
        placeholder: state.session?.model ?? t("The default"),
        oninput: (event) => set("model", event.target.value.trim()),
      }),
    ),
    h(
      ".whole",
      field(
        t("System prompt"),
        h("textarea", { rows: 2, oninput: (event) => set("system", event.target.value) }, state.system),
      ),
    ),
  );
}
