// Small pieces that every page uses.

import { fill, h } from "../core/dom.js";
import { compact, dateTime, money, relative } from "../core/format.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";

export const field = (label, control) => h("label.field", h("span", label), control);

/** `options` are pairs of a value and its label. */
export function select(options, chosen, onchange, attributes = {}) {
  return h(
    "select",
    { onchange: (event) => onchange(event.target.value), ...attributes },
    options.map(([value, label]) => h("option", { value, selected: String(value) === String(chosen) }, label)),
  );
}

export function searchField(label, value, oninput, classes = "") {
  const attributes = { "type": "search", value, "maxlength": 256, "placeholder": label, "aria-label": label };
  return h(`input${classes}`, { ...attributes, oninput: (event) => oninput(event.target.value) });
}

export const userLink = ({ tenant, user }) =>
  user ? h("a.above", { href: link("user", { tenant, user }) }, user) : h("span.muted", "—");

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

export function form(selector, onsubmit, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return h(`form${selector}`, { onsubmit: submit }, children);
}

export const heading = (title, ...aside) => h(".heading", h("h2", title), h(".row", aside));

export const timeAgo = (iso) => h("time", { datetime: iso, title: dateTime(iso) }, relative(iso));

export const stat = (label, value, detail) => h(".stat", h("span", label), h("strong", value), h("small", detail));

export const spentStat = ({ cost, tokens, calls }) =>
  stat(t("Spent"), money(cost), t("{tokens} tokens in {calls} calls", { tokens: compact(tokens), calls }));

/** `tabs` maps a name to its label and to the function that draws its panel. */
export function tabbed(tabs, chosen, onchange) {
  const names = Object.keys(tabs);
  const list = h(".tabs", { role: "tablist" });
  const panel = h(".panel", { role: "tabpanel" });
  let current;
  const step = (event) => {
    const move = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!move) return;
    choose(names.at((names.indexOf(current) + move) % names.length));
    list.querySelector("[aria-selected=true]").focus();
  };
  const tab = (name) => {
    const state = { "aria-selected": String(name === current), "tabindex": name === current ? 0 : -1 };
    return h(
      "button",
      { "role": "tab", "data-key": name, ...state, "onclick": () => choose(name), "onkeydown": step },
      tabs[name][0],
    );
  };
  function show(name) {
    current = name;
    panel.setAttribute("aria-label", tabs[name][0]);
    fill(list, names.map(tab));
    fill(panel, tabs[name][1]());
  }
  function choose(name) {
    show(name);
    onchange(name);
  }
  show(names.includes(chosen) ? chosen : names[0]);
  return Object.assign(h(".tabbed", list, panel), { refresh: () => show(current), current: () => current });
}
