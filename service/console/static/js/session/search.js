// Finds the words that were forgotten, and says what the chosen turn made of each match.

import { call } from "../core/api.js";
import { debounced, fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { form } from "../parts/controls.js";
import { badge, explain, markOf } from "../parts/marks.js";
import { speaker } from "../parts/message.js";
import { empty, region } from "../parts/states.js";

const MATCHES = 8;

export function searchBox(session, chosen, showMessage) {
  const label = t("What did it forget? Search, or go to #number");
  const results = h(".matches");
  const input = h("input.grow", {
    "type": "search",
    "placeholder": label,
    "aria-label": label,
    "oninput": debounced(search, 250),
  });
  const seqAsked = () => Number(/^#(\d{1,9})$/.exec(input.value.trim())?.[1]);

  function go(seq) {
    fill(results);
    showMessage(seq);
  }

  function match(found) {
    const { turn } = chosen;
    return h(
      "button.match",
      { type: "button", onclick: () => go(found.seq) },
      h(
        "span.row",
        speaker(found),
        h("span.hint.grow", `#${found.seq}`),
        turn.context && badge(markOf(turn, found.seq)),
      ),
      h("span.excerpt", found.passage.text),
      turn.context && h("span.hint", explain(turn, found.seq)),
    );
  }

  function search() {
    const query = input.value.trim();
    if (!query || /^#\d*$/.test(query)) return fill(results);
    const body = { query, session: session.id, limit: MATCHES };
    const list = region(
      (signal) => call("POST", "v1/search", { body, tenant: session.tenant, signal }),
      ({ data }) =>
        data.length
          ? data.map(match)
          : empty(t("Nothing matches"), t("Recall uses this same search, so it would not find these words either.")),
    );
    return fill(results, list);
  }

  chosen.watch(() => results.firstChild && search());
  const element = form(".finder", () => (seqAsked() ? go(seqAsked()) : search()), input, results);
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    fill(results);
    input.focus();
  });
  return element;
}
