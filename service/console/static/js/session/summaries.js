// The versions of a session's summary: read, compare, correct and rebuild.

import { sessionApi, get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { action, dialog, toast } from "../parts/actions.js";
import { empty, notice, region, reloadSoon } from "../parts/states.js";
import { diff } from "./diff.js";

export function summaries(session, chosen) {
  const api = sessionApi(session);
  let wanted = chosen.turn.context?.summary_version ?? Infinity;
  let comparing = true;
  let wasPending = false;

  async function load(signal) {
    const current = await api.admin("GET", "/summary", { signal });
    const query = { order: "desc", limit: 2, after: Math.min(wanted, current.version) + 1 };
    const [{ data }, jobs] = await Promise.all([
      api.admin("GET", "/summaries", { query, signal }),
      current.pending ? get("admin/jobs", { session: session.id, failed: true }, { signal }) : { data: [] },
    ]);
    if (wasPending && !current.pending) chosen.sessionChanged();
    wasPending = current.pending;
    return { current, shown: data[0], previous: data[1], failure: jobs.data[0] };
  }

  function open(version) {
    wanted = version;
    return element.reload();
  }

  async function rebuild() {
    const warning = t(
      "The model reads the whole history again, which costs tokens. Corrections made by hand are not carried over.",
    );
    if (!(await dialog(t("Rebuild the summary?"), h("p", warning), { yes: t("Rebuild") }))) return;
    await api.admin("POST", "/summary/rebuild");
    await open(Infinity);
  }

  function edit(current) {
    clearTimeout(element.timer);
    const text = h("textarea", { "rows": 14, "aria-label": t("Summary") }, current.text);
    async function save() {
      await api.admin("PUT", "/summary", { body: { text: text.value, version: current.version } });
      toast(t("Saved as a new version"));
      await Promise.all([open(Infinity), chosen.sessionChanged()]);
    }
    const buttons = h(".row.end", action(t("Cancel"), element.reload), action(t("Save"), save, { kind: ".primary" }));
    fill(
      element,
      h(".sections", h("p.hint", t("Your text becomes the next version. Later summaries build on it.")), text, buttons),
    );
    text.focus();
  }

  function version({ current, shown, previous }) {
    const sources = { rolling: t("Rolling"), rebuild: t("Rebuilt"), manual: t("Corrected by hand") };
    const isCurrent = shown.version === current.version;
    const step = (label, name, target, enabled) =>
      action(label, () => enabled && open(target), {
        "kind": ".step",
        "aria-label": name,
        "data-key": label,
        "aria-disabled": String(!enabled),
      });
    const text = h(".text.summary-text", { dir: "auto" });
    const write = () => fill(text, comparing && previous ? diff(previous.text, shown.text) : shown.text);
    const compare = (event) => {
      comparing = event.target.checked;
      write();
    };
    return [
      h(
        ".row",
        step("‹", t("Earlier version"), previous?.version, Boolean(previous)),
        step("›", t("Later version"), shown.version + 1, !isCurrent),
        h(
          ".grow",
          h("h2", t("Version {version} of {latest}", { version: shown.version, latest: current.version })),
          h(
            "p.hint",
            [
              sources[shown.source],
              `#1–${shown.through_seq}`,
              t("{n} token|{n} tokens", { n: shown.tokens }),
              dateTime(shown.created_at),
            ].join(" · "),
          ),
        ),
      ),
      write(),
      h(
        ".row",
        h(
          ".grow",
          previous &&
            h(
              "label.row",
              h("input", { "type": "checkbox", "checked": comparing, "data-key": "compare", "onchange": compare }),
              t("Show changes"),
            ),
        ),
        action(t("Rebuild"), rebuild, { "data-key": "rebuild" }),
        action(isCurrent ? t("Edit") : t("Edit the latest"), () => edit(current), { "data-key": "edit" }),
      ),
    ];
  }

  function draw(state) {
    const { current, shown, failure } = state;
    if (current.pending) reloadSoon(element);
    return h(
      ".sections",
      failure
        ? h(".notice.bad", t("Background work is failing and will be retried: {error}", failure))
        : current.pending && notice(t("Background work is under way.")),
      shown
        ? version(state)
        : empty(
            t("No summary yet"),
            t("Under “summary” and “memory”, one is written when the history nears its budget."),
          ),
    );
  }

  const element = region(load, draw);
  return element;
}
