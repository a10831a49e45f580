// A user's profile: each entry with its source and what replaced it, and the means to add, correct and remove them.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { drafts, withDraft } from "../core/drafts.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { action, dialog, toast } from "../parts/actions.js";
import { heading, select } from "../parts/controls.js";
import { empty, region } from "../parts/states.js";

const MAX_CHARACTERS = 500;

const topicNames = () => ({
  name: t("Name"),
  home: t("Home"),
  contact: t("Contact"),
  family: t("Family"),
  work: t("Work"),
  health: t("Health"),
  diet: t("Diet"),
  instruction: t("Instruction"),
  preference: t("Preference"),
  possession: t("Possession"),
  plan: t("Plan"),
  other: t("Other"),
});

export function profileCard(userPath, tenant) {
  const api = (method, path, options) => call(method, `${userPath}/profile${path}`, { tenant, ...options });
  const draftKey = (id) => `profile:${tenant}:${userPath}:${id}`;

  async function load(signal) {
    const entries = [];
    for (let page = { has_more: true }; page.has_more; entries.push(...page.data))
      page = await api("GET", "", { query: { history: true, limit: 100, after: page.last_id }, signal });
    return entries.reverse();
  }

  /** The fields of a new entry, or of one that is being corrected. */
  function editor({ id = "", text = "", topic = "other" } = {}) {
    const label = id ? t("Entry") : t("Add an entry");
    const input = h("input.grow", {
      "value": text,
      "maxlength": MAX_CHARACTERS,
      "placeholder": label,
      "aria-label": label,
    });
    const topics = select(Object.entries(topicNames()), topic, () => {}, { "aria-label": t("Topic") });
    const close = () => drafts.delete(draftKey(id)) && list.reload();
    async function save() {
      if (!input.value.trim()) return input.focus();
      await api(id ? "PATCH" : "POST", id && `/${id}`, { body: { text: input.value, topic: topics.value } });
      return close();
    }
    const button = action(id ? t("Save") : t("Add"), save, { kind: ".primary" });
    input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && button.click());
    return h("li.row", withDraft(draftKey(id), input), topics, id ? action(t("Cancel"), close) : null, button);
  }

  async function remove({ id, text }) {
    const warning = t("The entry leaves the profile. The message that it quotes stays, and can still be recalled.");
    if (!(await dialog(t("Remove this entry?"), [h("blockquote", text), h("p", warning)], { yes: t("Remove") })))
      return;
    await api("DELETE", `/${id}`);
    toast(t("Done"));
    await list.reload();
  }

  function row(entry, entries) {
    const { id, text, source, replaced_by } = entry;
    if (drafts.has(draftKey(id))) return editor(entry);
    const edit = () => drafts.set(draftKey(id), text) && list.reload();
    const restore = () => api("PATCH", `/${id}`, { body: {} }).then(list.reload);
    const successor = entries.find((each) => each.id === replaced_by);
    return h(
      replaced_by ? "li.replaced" : "li",
      h(".text", { dir: "auto" }, text),
      replaced_by &&
        h("p.hint", successor ? t("Replaced by: {text}", successor) : t("Its replacement has been removed.")),
      h(
        ".row",
        h("span.chip", topicNames()[entry.topic] ?? entry.topic),
        entry.by_hand && h("span.chip", t("By hand")),
        h("span.hint", dateTime(entry.said_at)),
        h(
          ".grow",
          source && h("a.hint", { href: link(`sessions/${source.session_id}`, { message: source.seq }) }, t("Source")),
        ),
        replaced_by ? action(t("Restore"), restore, { kind: ".quiet" }) : action(t("Edit"), edit, { kind: ".quiet" }),
        action(t("Remove"), () => remove(entry), { kind: ".quiet.risky" }),
      ),
    );
  }

  function draw(entries) {
    const rows = (replaced) =>
      entries.filter((each) => Boolean(each.replaced_by) === replaced).map((each) => row(each, entries));
    const [standing, history] = [rows(false), rows(true)];
    const hint = t("Under user-wide recall, lasting facts are quoted here from the user's own words.");
    return [
      h("ul.profile", editor(), standing),
      !standing.length && empty(t("No entries yet"), hint),
      history.length > 0 && [h("h3.footnote", t("History")), h("ul.profile", history)],
    ];
  }

  const list = region(load, draw);
  return h("section.card", heading(t("Profile")), list);
}
