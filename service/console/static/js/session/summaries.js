// The summary that the chosen turn used, and the session's other versions: read, compare, correct and rebuild.

import { sessionApi } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { action, dialog } from "../parts/actions.js";
import { backgroundStatus } from "../parts/background.js";
import { empty, notice, region } from "../parts/states.js";
import { diff } from "./diff.js";
import { isEditing, startEditing, summaryEditor } from "./summary-editor.js";

const range = (first, last) => `#${first}–${last}`;

export function summaries(session, chosen, showMessage) {
  const api = sessionApi(session);
  /** The version that the operator has stepped to. While null, the tab follows the chosen turn. */
  let wanted = null;
  let comparing = false;

  async function load(signal) {
    const { turn, isPreview } = chosen;
    const [current, used] = await Promise.all([
      api.admin("GET", "/summary", { signal }),
      isPreview ? null : api.admin("GET", `/turns/${turn.seq}/summary`, { signal }),
    ]);
    const number = wanted ?? (isPreview ? Infinity : (used.version ?? 0));
    const query = { order: "desc", limit: 2, after: Math.min(number, current.version) + 1 };
    const [own, previous] = (await api.admin("GET", "/summaries", { query, signal })).data;
    // A fork or an erase gives a version's number to other text, so the number alone does not say which was used.
    const isUsed = isPreview
      ? own?.version === turn.context?.summary_version
      : own?.version === used.version && own?.text === used.text;
    if (wanted !== null || isPreview || isUsed) return { current, shown: own, previous, isUsed };
    return { current, inherited: used.text && used };
  }

  function open(version, { compare = comparing } = {}) {
    [wanted, comparing] = [version, compare];
    return versions.reload();
  }

  async function rebuild() {
    const warning = t(
      "The model reads the whole history again, which costs tokens. Corrections made by hand are not carried over.",
    );
    if (!(await dialog(t("Rebuild the summary?"), h("p", warning), { yes: t("Rebuild") }))) return;
    await api.admin("POST", "/summary/rebuild");
    await Promise.all([open(Infinity), status.check(session)]);
  }

  async function closeEditor(saved) {
    if (saved) await chosen.sessionChanged();
    await (saved ? open(Infinity, { compare: true }) : versions.reload());
    show();
  }

  function edit(current) {
    startEditing(session, current);
    show();
    body.querySelector("textarea").focus();
  }

  function chapter({ after_seq, through_seq, text, tokens, by_hand, left_out }) {
    const missed = left_out.map(([first, last]) => range(first, last)).join(", ");
    return h(
      ".summary-text",
      h(
        ".row",
        h("button.link", { onclick: () => showMessage(after_seq + 1) }, range(after_seq + 1, through_seq)),
        h("span.hint.grow", t("{n} token|{n} tokens", { n: tokens })),
        by_hand && h("span.chip", t("Corrected by hand")),
      ),
      h(".text", { dir: "auto" }, text),
      missed && h("p.hint", t("The summariser could not read {messages}.", { messages: missed })),
    );
  }

  function version({ current, shown, previous, isUsed }) {
    const sources = {
      rolling: t("Rolling"),
      rebuild: t("Rebuilt"),
      manual: t("Corrected by hand"),
      erasure: t("After an erase"),
    };
    const isCurrent = shown.version === current.version;
    const step = (label, name, target, enabled) =>
      action(label, () => enabled && open(target), {
        "kind": ".step",
        "aria-label": name,
        "data-key": label,
        "aria-disabled": String(!enabled),
      });
    const text = h(".chapters");
    const write = () =>
      fill(
        text,
        comparing && previous
          ? h(".text.summary-text", { dir: "auto" }, diff(previous.text, shown.text))
          : shown.chapters.map(chapter),
      );
    const compare = (event) => {
      comparing = event.target.checked;
      write();
    };
    const facts = [
      sources[shown.source],
      t("{n} chapter|{n} chapters", { n: shown.chapters.length }),
      t("{n} token|{n} tokens", { n: shown.tokens }),
      dateTime(shown.created_at),
    ];
    const toggle = h("input", { "type": "checkbox", "checked": comparing, "data-key": "compare", "onchange": compare });
    return [
      h(
        ".row",
        step("‹", t("Earlier version"), previous?.version, Boolean(previous)),
        step("›", t("Later version"), shown.version + 1, !isCurrent),
        h(
          ".grow",
          h("h2", t("Version {version} of {latest}", { version: shown.version, latest: current.version })),
          h("p.hint", facts.join(" · ")),
        ),
        h(
          "span.badge",
          { "data-tone": isUsed ? "summarised" : "later" },
          isUsed ? t("Used by this turn") : t("Not used by this turn"),
        ),
      ),
      isUsed &&
        chosen.turn.context.summary_clipped_to !== null &&
        h(".notice.warn", t("The summary was clipped to fit.")),
      write(),
      h(
        ".row",
        h(".grow", previous && h("label.row", toggle, t("Show changes"))),
        action(t("Rebuild"), rebuild, { "data-key": "rebuild" }),
        action(isCurrent ? t("Edit") : t("Edit the latest"), () => edit(current), { "data-key": "edit" }),
      ),
    ];
  }

  function draw(state) {
    const { current, shown, inherited } = state;
    const latest = current.text ? [action(t("Show the latest"), () => open(Infinity))] : [];
    if (shown) return h(".sections", version(state));
    if (inherited) {
      const origin = t("This turn used version {version} of the session that this one was forked from.", inherited);
      return h(".sections", notice(origin), h(".chapters", inherited.chapters.map(chapter)), h(".row.end", latest));
    }
    if (chosen.turn.context?.summary_version)
      return empty(t("The summary that it used has been erased."), null, ...latest);
    if (current.text) return empty(t("This turn used no summary"), null, ...latest);
    return empty(
      t("No summary yet"),
      t("Under “summary” and “memory”, one is written when the history nears its budget."),
    );
  }

  const versions = region(load, draw);
  const body = h("div");
  const show = () => fill(body, isEditing(session) ? summaryEditor(session, closeEditor) : versions);
  const status = backgroundStatus(() => chosen.sessionChanged().then(versions.reload));
  let followed = chosen.turn.seq;
  chosen.watch(() => {
    if (followed !== chosen.turn.seq) open(null);
    followed = chosen.turn.seq;
  });
  show();

  /** The tab's content, brought up to date. */
  return () => {
    status.check(session);
    if (!versions.hasAttribute("aria-busy")) versions.reload();
    return h(".sections", status, body);
  };
}
