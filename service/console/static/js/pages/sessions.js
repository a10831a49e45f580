// Every tenant's sessions, newest first.

import { get } from "../core/api.js";
import { debounced, h } from "../core/dom.js";
import { number, shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { go, link, updateQuery } from "../core/router.js";
import { select, timeAgo } from "../parts/controls.js";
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

const columns = () => [
  [
    t("Session"),
    (session) => [
      h("a.cover.mono", { href: link(`sessions/${session.id}`), title: session.id }, shortId(session.id)),
      session.parent_id && h("span.chip", t("Fork")),
    ],
  ],
  [t("User"), (session) => session.user ?? h("span.muted", "—"), ".clip"],
  [t("Metadata"), (session) => metadataLine(session.metadata), ".clip.roomy.muted.extra"],
  [t("Tenant"), (session) => session.tenant, ".clip.extra"],
  [t("Model"), (session) => session.model, ".clip.extra"],
  [t("Strategy"), (session) => h("span.chip", session.context.strategy), ".extra"],
  [t("Messages"), (session) => number(session.last_seq), ".num"],
  [t("Tokens"), (session) => number(session.history_tokens), ".num.extra"],
  [t("Last active"), (session) => timeAgo(session.updated_at), ".num.muted"],
];

export function sessionsPage({ q, tenant, user, model, surface, order, after }) {
  const filters = { q, tenant, user, model, surface, order };

  function draw(page) {
    if (page.data.length) return table(columns(), page.data);
    if (Object.entries(filters).some(([name, value]) => value && name !== "order")) {
      const clear = h("button", { onclick: () => go("sessions") }, t("Clear filters"));
      return empty(
        t("No session matches"),
        t("Search looks in ids, users and metadata. The filters match whole names."),
        clear,
      );
    }
    const start = h("a.button.primary", { href: link("playground") }, t("Open the playground"));
    return empty(t("No sessions yet"), t("They appear here as soon as a client creates one."), start);
  }

  const list = paged((after, signal) => get("admin/sessions", { ...filters, after, limit: PAGE }, { signal }), draw, {
    after,
    onmove: (after) => {
      updateQuery({ after });
      scrollTo(0, 0);
    },
  });
  const restart = debounced(() => list.isConnected && list.restart());
  const set = (name) => (value) => {
    filters[name] = value.trim();
    updateQuery(filters);
    restart();
  };
  const text = (name, label, classes = "") =>
    h(`input${classes}`, {
      "type": "search",
      "value": filters[name],
      "maxlength": 256,
      "placeholder": label,
      "aria-label": label,
      "oninput": (event) => set(name)(event.target.value),
    });

  return [
    h(".page-head", h("h1", t("Sessions"))),
    h(
      ".card",
      h(
        ".filters",
        { role: "search" },
        text("q", t("Search ids, users and metadata"), ".grow"),
        text("tenant", t("Tenant")),
        text("user", t("User")),
        text("model", t("Model")),
        select([["", t("Any API")], ...Object.entries(surfaceNames())], surface, set("surface"), {
          "aria-label": "API",
        }),
        select(
          [
            ["", t("Newest first")],
            ["asc", t("Oldest first")],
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
