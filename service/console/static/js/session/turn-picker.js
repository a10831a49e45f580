// Names the chosen turn, and steps to its neighbours.

import { fill, h } from "../core/dom.js";
import { withDraft } from "../core/drafts.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { action, toast } from "../parts/actions.js";
import { form } from "../parts/controls.js";

export function turnPicker(chosen) {
  const element = h(".stepper");
  const earlier = async () => (await chosen.earlier()) || toast(t("There is no earlier turn."));
  const later = () => chosen.isPreview || chosen.later();

  function asking() {
    const label = t("What if the user asks…");
    const input = h("input.grow", {
      "value": chosen.question,
      "placeholder": label,
      "aria-label": label,
      "data-key": "ask",
    });
    withDraft(`ask:${chosen.sessionId}`, input);
    return form(
      ".row.asking",
      () => chosen.next(input.value.trim()),
      input,
      h("button", { "data-key": "preview" }, t("Preview")),
    );
  }

  function draw() {
    const { turn, isPreview } = chosen;
    const title = isPreview ? t("Next turn") : t("Turn ending at #{seq}", { seq: turn.id });
    const detail = isPreview
      ? t("A preview: nothing is sent or stored")
      : `${dateTime(turn.created_at)} · ${turn.model}`;
    fill(
      element,
      h(
        ".row",
        action("‹", earlier, { "kind": ".step", "aria-label": t("Earlier turn"), "data-key": "earlier" }),
        action("›", later, {
          "kind": ".step",
          "aria-label": t("Later turn"),
          "data-key": "later",
          "aria-disabled": String(isPreview),
        }),
        h(".grow", { "aria-live": "polite" }, h("h2", title), h("p.hint", detail)),
        !isPreview && action(t("Preview next"), () => chosen.next(), { "data-key": "ask" }),
      ),
      isPreview && asking(),
    );
  }

  chosen.watch(draw);
  draw();
  return element;
}
