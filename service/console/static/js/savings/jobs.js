// Background work that is waiting, failing or has given up.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, shortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { action } from "../parts/actions.js";
import { jobError, jobName, retryButton } from "../parts/background.js";
import { heading, stat, timeAgo } from "../parts/controls.js";
import { empty, reloadSoon } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

const TONES = { queued: "later", running: "verbatim", postponed: "pinned", failed: "pinned", gave_up: "left_out" };

function columns(reload) {
  const states = {
    queued: t("Queued"),
    running: t("Running"),
    postponed: t("Waiting for quota"),
    failed: t("Failed"),
    gave_up: t("Gave up"),
  };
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
    [t("Job"), (job) => h("span.chip", jobName(job))],
    [t("State"), (job) => h("span.badge", { "data-tone": TONES[job.state] }, states[job.state])],
    [t("Last error"), jobError, ".wrap"],
    [t("Failures"), (job) => number(job.failures), ".num.extra"],
    [t("Waiting since"), (job) => timeAgo(job.owed_at), ".num.muted.extra"],
    [t("Next try"), (job) => job.error && job.due_at && timeAgo(job.due_at), ".num.muted.extra"],
    [t("Actions"), (job) => retryButton(job, reload), ".num"],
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
        stat(t("Jobs waiting"), number(page.owed), t("Summaries, indexes, profiles and cache audits")),
        stat(t("Failed"), number(page.failed), t("Those that gave up among them")),
        stat(t("Gave up"), number(page.gave_up), t("They wait for a retry")),
      ),
      h(
        "section.card",
        heading(
          t("Jobs"),
          onlyFailed,
          page.failed > 0 && action(t("Retry all"), () => call("POST", "admin/jobs/retry").then(list.reload)),
        ),
        page.data.length
          ? table(columns(list.reload), page.data)
          : empty(t("Nothing is waiting"), t("A job leaves this list when it succeeds.")),
      ),
    );
  }

  const list = paged((after, signal) => get("admin/jobs", { after, failed, limit: 50 }, { signal }), draw);
  return list;
}
