// The state of background jobs: their names, and a notice that follows one session's.

import { call, get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { action } from "./actions.js";
import { errorText } from "./errors.js";
import { notice } from "./states.js";

const POLL_MS = 1500;
const POLL_FAILING_MS = 10_000;

export function jobName({ kind }) {
  const names = {
    summary: t("Summary"),
    rebuild: t("Summary rebuild"),
    index: t("Search index"),
    recount: t("Token recount"),
    cache: t("Cache audit"),
    profile: t("Profile"),
  };
  return names[kind] ?? kind;
}

export const jobError = (job) => job.error && errorText({ code: job.error_code ?? null, message: job.error });

export function retryButton(job, onretried) {
  const retry = () => call("POST", `admin/jobs/${encodeURIComponent(job.id)}/retry`).then(onretried);
  return ["failed", "gave_up"].includes(job.state) && action(t("Retry"), retry, { "data-key": `retry-${job.id}` });
}

/** Shows a session's jobs while it has any, and calls `onprogress` when one ends. `check(session)` looks at once. */
export function backgroundStatus(onprogress) {
  const element = h(".sections.background");
  let [timer, shown, waiting] = [null, "", []];

  async function check(session) {
    clearTimeout(timer);
    const page = await get("admin/jobs", { session: session.id }).catch(() => null);
    // A profile job waits, by design, until its session has gone quiet.
    const jobs = page?.data.filter((job) => job.error || job.kind !== "profile");
    if (jobs) show(session, jobs);
    const isStuck = !jobs || jobs.every((job) => job.error);
    clearTimeout(timer);
    if (!jobs || jobs.some((job) => job.state !== "gave_up"))
      timer = setTimeout(() => element.isConnected && check(session), isStuck ? POLL_FAILING_MS : POLL_MS);
  }

  function show(session, jobs) {
    const hasEnded = waiting.some((id) => !jobs.some((job) => job.id === id));
    const state = JSON.stringify(jobs.map((job) => [job.id, job.error, job.state === "gave_up"]));
    const failing = jobs.filter((job) => job.error).map((job) => failure(job, () => check(session)));
    if (state !== shown)
      fill(element, failing.length ? failing : jobs.length > 0 && notice(t("Background work is under way.")));
    [shown, waiting] = [state, jobs.map((job) => job.id)];
    if (hasEnded) onprogress();
  }

  return Object.assign(element, { check });
}

function failure(job, onretried) {
  const values = { job: jobName(job) };
  const titles = {
    gave_up: t("Background work has given up: {job}.", values),
    postponed: t("Background work is waiting for quota: {job}.", values),
  };
  const title = titles[job.state] ?? t("Background work is failing, and will be retried: {job}.", values);
  return h(".notice.bad.row", h(".grow", h("strong", title), h("div", jobError(job))), retryButton(job, onretried));
}
