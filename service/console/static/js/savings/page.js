// What was saved, and the state of the parts that save it.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { updateQuery } from "../core/router.js";
import { tabbed } from "../parts/controls.js";
import { cacheView } from "./cache.js";
import { jobsView } from "./jobs.js";
import { usageView } from "./usage.js";

export function savingsPage(query) {
  const tabs = {
    usage: [t("Tokens and money"), usageView],
    cache: [t("Cache"), cacheView],
    jobs: [t("Jobs"), jobsView],
  };
  return [
    h(".page-head", h("h1", t("Savings"))),
    h(
      ".savings",
      tabbed(tabs, query.tab, (tab) => updateQuery({ tab, after: null })),
    ),
  ];
}
