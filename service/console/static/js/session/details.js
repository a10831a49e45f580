// A session's settings, as they stand now.

import { h } from "../core/dom.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { surfaceNames } from "../pages/sessions.js";
import { facts, heading, userLink } from "../parts/controls.js";
import { collapsible } from "../parts/message.js";

const raw = (values, prefix = "") =>
  Object.entries(values).map(([key, value]) => [h("code", prefix + key), h("code", JSON.stringify(value))]);

export function details(session) {
  const sharing = (name) =>
    session[name] &&
    h("a", { href: link("sessions", { tenant: session.tenant, [name]: session[name] }) }, session[name]);
  const parent =
    session.parent_id &&
    h("a.mono", { href: link(`sessions/${session.parent_id}`, { message: session.fork_seq }) }, session.parent_id);
  const origin = [
    [t("Tenant"), sharing("tenant")],
    [t("User"), session.user && userLink(session)],
    [t("Model"), sharing("model")],
    ["API", surfaceNames()[session.surface]],
    ["ID", h("span.mono", session.id)],
    [t("External id"), session.external_id],
    [t("Created"), dateTime(session.created_at)],
    [t("Forked from"), parent],
  ];
  const settings = [
    ...raw(session.context, "context."),
    ...raw(session.cache, "cache."),
    ...raw({ early_stop: session.early_stop }),
  ];
  return h(
    ".sections",
    facts(origin.filter(([, value]) => value)),
    session.system ? h("section", heading(t("System prompt")), collapsible(session.system)) : null,
    Object.keys(session.metadata).length > 0 && h("section", heading(t("Metadata")), facts(raw(session.metadata))),
    h("section", heading(t("Settings")), facts(settings)),
  );
}
