// Who and what a session is, and what can be done to all of it.

import { sessionApi } from "../core/api.js";
import { h } from "../core/dom.js";
import { shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { go, link, linkBack } from "../core/router.js";
import { action, copyButton, dialog, toast } from "../parts/actions.js";
import { userLink } from "../parts/controls.js";

export async function fork(session, through_seq) {
  const made = await sessionApi(session).own("POST", "/fork", { body: { through_seq } });
  toast(t("Forked. This is the new session."));
  go(`sessions/${made.id}`);
}

async function erase(session) {
  const warning = t(
    "Its messages, summaries and cache entries are erased for good. Messages that a fork shares stay with that fork.",
  );
  if (!(await dialog(t("Erase this session?"), h("p", warning), { yes: t("Erase") }))) return;
  await sessionApi(session).own("DELETE", "");
  toast(t("Erased"));
  go("sessions");
}

export function header(session) {
  const facts = [
    session.tenant,
    session.model,
    t("{n} message|{n} messages", { n: session.last_seq }),
    t("{n} token|{n} tokens", { n: session.history_tokens }),
    session.paused && t("paused"),
    session.parent_id && t("forked at #{seq}", { seq: String(session.fork_seq) }),
  ];
  return h(
    ".page-head",
    h(
      ".grow",
      h(
        "h1.one-line",
        h("a.muted", { href: linkBack("sessions") }, t("Sessions")),
        h("span.muted", " / "),
        session.title ?? shortId(session.id),
      ),
      h("p.muted", session.user && [userLink(session), " · "], facts.filter(Boolean).join(" · ")),
    ),
    h(
      ".row",
      copyButton(t("Copy id"), session.id),
      h("a.button", { href: link("playground", { session: session.id }) }, t("Compare strategies")),
      action(t("Fork"), () => fork(session)),
      action(t("Erase"), () => erase(session), { kind: ".risky" }),
    ),
  );
}
