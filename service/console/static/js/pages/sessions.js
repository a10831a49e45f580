// Every tenant's sessions, the latest active first.

import { get } from "../core/api.js";
import { debounced, h } from "../core/dom.js";
import { number, shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { filterSetter, go, link } from "../core/router.js";
import { searchField, select, timeAgo, userLink } from "../parts/controls.js";
import { empty } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

const PAGE = 50;

export const surfaceNames = () => ({
  sessions: t("Sessions API"),
  chat: "Chat Completions",
  responses: "Responses",
  conversations: "Conversations",
});

const metadataLine = (metadata) =>
  Object.entries(metadata)
    .map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(" · ")
    .slice(0, 200);

export const sessionColumns = () => ({
  title: [
    t("Session"),
    (session) => [
      h("span.mono.muted.id", shortId(session.id)),
      session.parent_id && h("span.chip", t("Fork")),
      h("a.cover", { href: link(`sessions/${session.id}`), title: session.id }, session.title ?? t("Untitled")),
    ],
    ".clip.roomy",
  ],
  user: [t("User"), userLink, ".clip"],
  metadata: [t("Metadata"), (session) => metadataLine(session.metadata), ".clip.muted.extra"],
  tenant: [t("Tenant"), (session) => session.tenant, ".clip.extra"],
  model: [t("Model"), (session) => session.model, ".clip.extra"],
  strategy: [t("Strategy"), (session) => h("span.chip", session.context.strategy), ".extra"],
  messages: [t("Messages"), (session) => number(session.last_seq), ".num"],
  tokens: [t("Tokens"), (session) => number(session.history_tokens), ".num.extra"],
  active: [t("Last active"), (session) => timeAgo(session.updated_at), ".num.muted"],
});

export function sessionsPage({ q, tenant, user, model, surface, order }) {
  const filters = { q, tenant, user, model, surface, order };

  function draw(page) {
    if (page.data.length) return table(Object.values(sessionColumns()), page.data);
    if (Object.entries(filters).some(([name, value]) => value && name !== "order")) {
      const clear = h("button", { onclick: () => go("sessions") }, t("Clear filters"));
      return empty(
        t("No session matches"),
        t("Search looks in ids, titles, users and metadata, but not in messages. The filters match whole names."),
        clear,
      );
    }
    const start = h("a.button.primary", { href: link("playground") }, t("Open the playground"));
    return empty(t("No sessions yet"), t("They appear here as soon as a client creates one."), start);
  }

  const query = (after) => ({ ...filters, sort: "updated_at", after, limit: PAGE });
  const list = paged((after, signal) => get("admin/sessions", query(after), { signal }), draw, { inAddress: true });
  const restart = debounced(() => list.isConnected && list.restart());
  const set = filterSetter(filters, restart);
  const text = (name, label, classes) => searchField(label, filters[name], set(name), classes);

  return [
    h(".page-head", h("h1", t("Sessions"))),
    h(
      ".card",
      h(
        ".filters",
        { role: "search" },
        text("q", t("Search ids, titles, users and metadata"), ".grow"),
        text("tenant", t("Tenant")),
        text("user", t("User")),
        text("model", t("Model")),
        select([["", t("Any API")], ...Object.entries(surfaceNames())], surface, set("surface"), {
          "aria-label": "API",
        }),
        select(
          [
            ["", t("Latest activity first")],
            ["asc", t("Oldest activity first")],
          ],
          order,
          set("order"),
          { "aria-label": t("Order") },
        ),
      ),
      list,
    ),
  ];
}
