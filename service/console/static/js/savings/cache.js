// The response cache's entries, and the means to be rid of a bad one.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, share } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { action, dialog, toast } from "../parts/actions.js";
import { heading, stat, timeAgo } from "../parts/controls.js";
import { empty } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

export function cacheView() {
  async function change(method, path, title, warning, yes) {
    if (!(await dialog(title, h("p", warning), { yes }))) return;
    await call(method, `admin/cache${path}`);
    toast(t("Done"));
    await (path ? list.reload() : list.restart());
  }
  const markWrong = ({ id }) =>
    change(
      "POST",
      `/${id}/wrong`,
      t("Mark this answer wrong?"),
      t("It is never served again, and similar answers are kept from similar questions."),
      t("Mark wrong"),
    );
  const erase = ({ id }) =>
    change("DELETE", `/${id}`, t("Erase this entry?"), t("The next such question goes to the model."), t("Erase"));
  const purge = () =>
    change("DELETE", "", t("Empty the cache?"), t("Every entry of every tenant is erased."), t("Erase"));

  const columns = [
    [
      t("Question and answer"),
      (entry) => [
        h("a.excerpt", { href: link(`sessions/${entry.session_id}`) }, entry.question.slice(0, 600)),
        h("span.excerpt.muted", entry.answer.slice(0, 600)),
      ],
      ".wrap",
    ],
    [t("Tenant"), (entry) => entry.tenant, ".clip.extra"],
    [t("Match"), (entry) => h("span.chip", entry.semantic ? "semantic" : "exact"), ".extra"],
    [t("Hits"), (entry) => number(entry.hits), ".num"],
    [t("Expires"), (entry) => timeAgo(entry.expires_at), ".num.muted.extra"],
    [
      t("Actions"),
      (entry) =>
        h(
          ".row.end",
          entry.wrong
            ? h("span.badge", { "data-tone": "left_out" }, t("Wrong"))
            : action(t("Mark wrong"), () => markWrong(entry)),
          action(t("Erase"), () => erase(entry), { kind: ".risky" }),
        ),
      ".num",
    ],
  ];

  function draw({ data, entries, hits, audits }) {
    const checked = audits.agreed + audits.disagreed;
    return h(
      ".sections",
      h(
        ".stats",
        stat(t("Entries"), number(entries), t("Stored now")),
        stat(t("Hits"), number(hits), t("On these entries")),
        stat(
          t("Audited hits that differed"),
          audits.error_rate === null ? "—" : share(audits.error_rate),
          t("{n} asked again in seven days", { n: checked }),
        ),
      ),
      h(
        "section.card",
        data.length
          ? [heading(t("Entries"), action(t("Empty the cache"), purge, { kind: ".risky" })), table(columns, data)]
          : empty(t("The cache is empty"), t("It is off until a session sets cache.mode to exact or semantic.")),
      ),
    );
  }

  const list = paged((after, signal) => get("admin/cache", { after }, { signal }), draw);
  return list;
}
