// One end user: their sessions, profile and usage, and the means to export or erase all of it.

import { call, download, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { compact, number } from "../core/format.js";
import { t } from "../core/i18n.js";
import { go, linkBack } from "../core/router.js";
import { sessionColumns } from "../pages/sessions.js";
import { action, dialog, toast } from "../parts/actions.js";
import { heading, spentStat, stat } from "../parts/controls.js";
import { empty, region } from "../parts/states.js";
import { paged, table } from "../parts/table.js";
import { profileCard } from "./profile.js";

export function userPage({ tenant = "default", user }) {
  const path = `v1/users/${encodeURIComponent(user)}`;

  async function erase() {
    const warning = t(
      "Their sessions and all forks of them, their profile, summaries and cached answers are erased for good. Usage stays in the totals, under no name.",
    );
    if (!(await dialog(t("Erase {user}?", { user }), h("p", warning), { yes: t("Erase") }))) return;
    const { sessions } = await call("DELETE", path, { tenant });
    toast(t("Erased {n} session|Erased {n} sessions", { n: sessions }));
    go("sessions");
  }

  const exportAll = () => download("v1/export", `${user}.jsonl`, { tenant, query: { user } });
  const { title, messages, tokens, active } = sessionColumns();
  const sessions = paged(
    (after, signal) => get("admin/sessions", { tenant, user, after, sort: "updated_at" }, { signal }),
    ({ data }) =>
      data.length ? table([title, messages, tokens, active], data) : empty(t("This user has no sessions")),
    { inAddress: true },
  );
  return [
    h(
      ".page-head",
      h(
        ".grow",
        h("h1", h("a.muted", { href: linkBack("sessions") }, t("Sessions")), h("span.muted", " / "), user),
        h("p.muted", `${t("User")} · ${tenant}`),
      ),
      h(".row", action(t("Export"), exportAll), action(t("Erase this user"), erase, { kind: ".risky" })),
    ),
    h(
      ".sections",
      region((signal) => get("admin/usage", { tenant, user, limit: 1 }, { signal }), usage),
      h(".pair", h("section.card", heading(t("Sessions")), sessions), profileCard(path, tenant)),
    ),
  ];
}

function usage({ totals: { spent, saved, cache_hits } }) {
  return h(
    ".stats",
    spentStat(spent),
    stat(t("Tokens saved"), compact(saved.tokens), t("Against resending everything")),
    stat(t("Cache hits"), number(cache_hits), t("Since their first turn")),
  );
}
