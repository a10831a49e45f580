// A chat beside its live budget, and the five strategies on the same history.

import { readSession } from "../core/api.js";
import { debounced, fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { link, redraw } from "../core/router.js";
import { action } from "../parts/actions.js";
import { budgetBar } from "../parts/budget.js";
import { heading } from "../parts/controls.js";
import { historyMap } from "../parts/history-map.js";
import { notice, errorNotice, region, reloadSoon } from "../parts/states.js";
import { PlaygroundState } from "./state.js";
import { chat } from "./chat.js";
import { comparison } from "./comparison.js";
import { settingsPanel } from "./settings.js";
import { sampleHistory } from "./sample.js";

export function playgroundPage(query) {
  return region(async () => {
    const state = new PlaygroundState(query.session ? await readSession(query.session) : null, query);
    return layout(state, await state.latestMessages());
  });
}

function layout(state, messages) {
  const previews = region((signal) => state.previews(signal), draw);
  const live = h(".sections.live");
  const refresh = debounced(() => previews.isConnected && previews.reload(), 120);
  const inspect = h("a.button", { hidden: true }, t("Inspect this session"));
  const borrowed = notice(
    t(
      "This is a real session. Comparing changes nothing, and your first message forks it. The fork belongs to the same user.",
    ),
  );

  function draw(result) {
    const own = result?.previews[state.strategy];
    const report = own?.context;
    if (result?.pending) reloadSoon(previews);
    inspect.hidden = !state.session;
    inspect.href = link(`sessions/${state.session?.id}`);
    borrowed.hidden = !state.isForeign;
    if (report) fill(live, budgetBar(report), historyMap(report));
    else fill(live, own ? errorNotice(own.error) : h("p.hint", t("The budget appears with the first message.")));
    return comparison(result, state.strategy);
  }

  async function loadSample() {
    await state.startWith(sampleHistory());
    redraw();
  }

  borrowed.hidden = !state.isForeign;
  const sample = action(t("Load a sample history"), loadSample, { kind: ".primary" });
  return [
    h(
      ".page-head",
      h("h1.grow", t("Playground")),
      h(".row", inspect, h("a.button", { href: link("playground") }, t("New chat"))),
    ),
    borrowed,
    h(
      ".bench",
      chat(state, messages, { onchange: refresh, suggestion: sample }),
      h("section.card.padded.sections", heading(t("Next prompt")), live, settingsPanel(state, refresh)),
    ),
    h("section.compare", heading(t("Five strategies, one history")), previews),
  ];
}
