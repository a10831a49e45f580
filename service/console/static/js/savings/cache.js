// The response cache's entries, and the means to be rid of a bad one.

import { call, get } from "../core/api.js";
import { debounced, h } from "../core/dom.js";
import { dateTime, number, share, shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { currentRoute, filterSetter, link } from "../core/router.js";
import { action, dialog, toast } from "../parts/actions.js";
import { facts, searchField, stat, timeAgo, userLink } from "../parts/controls.js";
import { empty } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

const EXCERPT_CHARACTERS = 600;

const scopeName = ({ scope }) => ({ tenant: t("Whole tenant"), user: t("One user"), session: t("One session") })[scope];

function showWhole(entry) {
  const origin = [
    [t("Session"), h("a.mono", { href: link(`sessions/${entry.session_id}`) }, shortId(entry.session_id))],
    [t("User"), userLink(entry)],
    [t("Shared with"), scopeName(entry)],
    [t("Model"), entry.model],
    [t("Created"), dateTime(entry.created_at)],
  ];
  const texts = [h("blockquote.text", { dir: "auto" }, entry.question), h(".text", { dir: "auto" }, entry.answer)];
  return dialog(t("Question and answer"), [texts, facts(origin)], { wide: true });
}

export function cacheView() {
  const { q, user, tenant } = currentRoute().query;
  const filters = { q, user, tenant };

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
      t("These words are never served for this question again, nor a like answer for a near one."),
      t("Mark wrong"),
    );
  const erase = ({ id, wrong }) =>
    change(
      "DELETE",
      `/${id}`,
      t("Erase this entry?"),
      wrong
        ? t("This also lifts its mark, so the same words can be cached again.")
        : t("The next such question goes to the model."),
      t("Erase"),
    );
  const purge = () =>
    change(
      "DELETE",
      "",
      t("Empty the cache?"),
      t("Every entry of every tenant is erased, and with them the marks on wrong answers."),
      t("Erase"),
    );

  const columns = [
    [
      t("Question and answer"),
      (entry) => [
        h(
          "button.link.question",
          { onclick: () => showWhole(entry) },
          h("span.excerpt", entry.question.slice(0, EXCERPT_CHARACTERS)),
        ),
        h("span.excerpt.muted", entry.answer.slice(0, EXCERPT_CHARACTERS)),
      ],
      ".wrap",
    ],
    [t("Tenant"), (entry) => entry.tenant, ".clip.extra"],
    [t("User"), userLink, ".clip.extra"],
    [t("Shared with"), scopeName, ".extra"],
    [t("Match"), (entry) => h("span.chip", entry.semantic ? "semantic" : "exact"), ".extra"],
    [t("Hits"), (entry) => number(entry.hits), ".num"],
    [t("Expires"), (entry) => !entry.wrong && timeAgo(entry.expires_at), ".num.muted.extra"],
    [
      t("Actions"),
      (entry) =>
        h(
          ".row.end.actions",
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
      h("section.card", data.length ? table(columns, data) : nothing()),
    );
  }

  const nothing = () =>
    Object.values(filters).some(Boolean)
      ? empty(t("Nothing matches"))
      : empty(t("The cache is empty"), t("It is off until a session turns it on."));
  const list = paged((after, signal) => get("admin/cache", { ...filters, after }, { signal }), draw, {
    inAddress: true,
  });
  const restart = debounced(() => list.isConnected && list.restart());
  const set = filterSetter(filters, restart);
  const filter = (name, label, classes) => searchField(label, filters[name], set(name), classes);
  return h(
    ".sections",
    h(
      ".row",
      { role: "search" },
      filter("q", t("Search questions and answers"), ".grow"),
      filter("user", t("User")),
      filter("tenant", t("Tenant")),
      action(t("Empty the cache"), purge, { kind: ".risky" }),
    ),
    list,
  );
}
