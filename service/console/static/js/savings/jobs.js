// Background work that is owed or failing.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { heading, stat, timeAgo } from "../parts/controls.js";
import { empty, reloadSoon } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

const TONES = { queued: "later", running: "verbatim", failed: "left_out" };

function columns() {
  const states = { queued: t("Queued"), running: t("Running"), failed: t("Failed") };
  return [
    [
      t("Session"),
      (job) =>
        h(
          "a.mono",
          { "href": link(`sessions/${job.session_id}`, { tab: "summary" }), "data-key": job.id },
          shortId(job.session_id),
        ),
    ],
    [t("Job"), (job) => h("span.chip", job.kind)],
    [t("State"), (job) => h("span.badge", { "data-tone": TONES[job.state] }, states[job.state])],
    [t("Last error"), (job) => job.error, ".wrap.muted"],
    [t("Failures"), (job) => number(job.failures), ".num.extra"],
    [t("Owed since"), (job) => timeAgo(job.owed_at), ".num.muted.extra"],
    [t("Next try"), (job) => job.state === "failed" && timeAgo(job.due_at), ".num.muted.extra"],
  ];
}

export function jobsView() {
  let failed = false;
  const filter = (event) => {
    failed = event.target.checked;
    list.restart();
  };

  function draw(page) {
    reloadSoon(list, 5000);
    const onlyFailed = h(
      "label.row",
      h("input", { "type": "checkbox", "checked": failed, "data-key": "failed", "onchange": filter }),
      t("Only failed"),
    );
    return h(
      ".sections",
      h(
        ".stats",
        stat(t("Jobs owed"), number(page.owed), t("Summaries, indexes and cache audits")),
        stat(t("Failed"), number(page.failed), t("Retried until they succeed")),
      ),
      h(
        "section.card",
        heading(t("Jobs"), onlyFailed),
        page.data.length
          ? table(columns(), page.data)
          : empty(t("Nothing is waiting"), t("A job leaves this list when it succeeds.")),
      ),
    );
  }

  const list = paged((after, signal) => get("admin/jobs", { after, failed, limit: 50 }, { signal }), draw);
  return list;
}
