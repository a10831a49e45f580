// Spending against resending the whole history, by day and by cause.

import { get } from "../core/api.js";
import { debounced, h } from "../core/dom.js";
import { compact, money, number, share, utcDay } from "../core/format.js";
import { t } from "../core/i18n.js";
import { currentRoute, filterSetter, link } from "../core/router.js";
import { heading, searchField, select, spentStat, stat, userLink } from "../parts/controls.js";
import { empty, notice, region } from "../parts/states.js";
import { table } from "../parts/table.js";
import { causeNames, dailyChart } from "./daily.js";

const PERIODS = [7, 30, 90];
const TOP_USERS = 10;
const DAY = 86_400_000;

const lastDays = (count) =>
  Array.from({ length: count }, (_, place) =>
    new Date(Date.now() - (count - 1 - place) * DAY).toISOString().slice(0, 10),
  );

function figures({ spent, baseline, saved, cache_hits }, cache, jobs) {
  const to = (tab, text) => h("a", { href: link("savings", { tab }) }, text);
  return h(
    ".stats",
    stat(
      t("Tokens saved"),
      compact(saved.tokens),
      t("{share} of resending everything", { share: share(saved.tokens / (baseline.tokens || 1)) }),
    ),
    stat(
      t("Money saved"),
      money(saved.cost),
      t("{amount} without prefix caching", { amount: money(saved.cost_without_prefix_cache) }),
    ),
    spentStat(spent),
    stat(
      t("Provider's prefix cache"),
      share(spent.cached_tokens / (spent.input_tokens || 1)),
      t("{read} tokens read · {written} written", {
        read: compact(spent.cached_tokens),
        written: compact(spent.cache_write_tokens),
      }),
    ),
    stat(t("Cache hits"), number(cache_hits), to("cache", t("{n} entry|{n} entries", { n: cache.entries }))),
    stat(t("Jobs waiting"), number(jobs.owed), to("jobs", t("{n} failed", { n: jobs.failed }))),
  );
}

function byCause({ saved }) {
  const columns = [
    [t("Cause"), (cause) => h("span.row", h("i.swatch", { "data-tone": cause }), causeNames()[cause])],
    [t("Own calls"), (cause) => money(saved[cause].own_cost), ".num.muted.extra"],
    [t("Net tokens"), (cause) => number(saved[cause].tokens), ".num"],
    [t("Net money"), (cause) => money(saved[cause].cost), ".num"],
  ];
  const explanation = t(
    "Net of Longtalk's own calls, such as summaries. The baseline resends the whole history on every turn, at the price of the provider's prefix cache. Early stops are estimates.",
  );
  return h(
    "section.card",
    heading(t("By cause")),
    table(columns, Object.keys(causeNames())),
    h("p.hint.footnote", explanation),
  );
}

function byDay(rows) {
  const columns = [
    [t("Day (UTC)"), (row) => utcDay(row.id)],
    [t("Calls"), (row) => number(row.spent.calls), ".num.extra"],
    [t("Spent"), (row) => money(row.spent.cost), ".num"],
    [t("Tokens saved"), (row) => number(row.saved.tokens), ".num"],
    [t("Money saved"), (row) => money(row.saved.cost), ".num"],
  ];
  return h("section.card.days", heading(t("By day")), table(columns, rows));
}

/** A name may be used in several tenants, so without one it leads to the sessions of all. */
function byUser(rows) {
  const user = ({ id, tenant }) => userLink({ tenant, user: id });
  const columns = [
    [t("User"), user, ".clip"],
    [t("Calls"), (row) => number(row.spent.calls), ".num.extra"],
    [t("Tokens"), (row) => number(row.spent.tokens), ".num"],
    [t("Spent"), (row) => money(row.spent.cost), ".num"],
  ];
  return h("section.card", heading(t("Users who spent most")), table(columns, rows));
}

export function usageView() {
  const { days, unit, tenant } = currentRoute().query;
  const choices = { days: PERIODS.includes(Number(days)) ? days : 30, unit, tenant };

  async function load(signal) {
    const period = lastDays(Number(choices.days));
    const answers = await Promise.all([
      get("admin/usage", { since: period[0], tenant: choices.tenant }, { signal }),
      get("admin/cache", { limit: 1, tenant: choices.tenant }, { signal }),
      get("admin/jobs", { limit: 1 }, { signal }),
      get(
        "admin/usage",
        { since: period[0], tenant: choices.tenant, group_by: "user", sort: "tokens", limit: TOP_USERS },
        { signal },
      ),
    ]);
    return [period, ...answers];
  }

  function draw([period, { data, totals }, cache, jobs, users]) {
    const unpriced = totals.spent.unpriced_calls;
    return h(
      ".sections",
      figures(totals, cache, jobs),
      unpriced > 0 &&
        notice(
          t("Calls with no known price: {n}. They count in tokens, but not in money. Set prices in longtalk.toml.", {
            n: unpriced,
          }),
        ),
      data.length
        ? [
            dailyChart(period, data, choices.unit === "cost" ? "cost" : "tokens"),
            h(
              ".pair",
              h(".sections", byCause(totals), users.data.length > 0 && byUser(users.data)),
              byDay(data),
            ),
          ]
        : h(".card", empty(t("No model was called in this period"))),
    );
  }

  const report = region(load, draw);
  const set = filterSetter(choices, debounced(report.reload));
  return h(
    ".sections",
    h(
      ".row",
      select(
        PERIODS.map((n) => [n, t("Last {n} days", { n })]),
        choices.days,
        set("days"),
        { "aria-label": t("Period") },
      ),
      select(
        [
          ["", t("Chart tokens")],
          ["cost", t("Chart money")],
        ],
        unit,
        set("unit"),
        { "aria-label": t("Unit") },
      ),
      searchField(t("All tenants"), tenant, set("tenant")),
    ),
    report,
  );
}
