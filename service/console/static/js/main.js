// Draws the frame, and in it the page that the address names.

import { fill, h } from "./core/dom.js";
import { drafts } from "./core/drafts.js";
import { locale, t } from "./core/i18n.js";
import { adminKey, forgetKey, language, setLanguage, setTheme, theme } from "./core/preferences.js";
import { currentRoute, link, redraw, rememberAddress } from "./core/router.js";
import { sessionsPage } from "./pages/sessions.js";
import { signInPage } from "./pages/sign-in.js";
import { empty } from "./parts/states.js";
import { playgroundPage } from "./playground/page.js";
import { closePlayground } from "./playground/state.js";
import { savingsPage } from "./savings/page.js";
import { sessionPage } from "./session/page.js";
import { userPage } from "./user/page.js";

const sections = () => ({ sessions: t("Sessions"), playground: t("Playground"), savings: t("Savings") });

function page(section, id, query) {
  if (!adminKey()) return signInPage();
  if (section === "sessions") return id ? sessionPage(id, query) : sessionsPage(query);
  if (section === "user" && query.user) return userPage(query);
  if (section === "playground") return playgroundPage(query);
  if (section === "savings") return savingsPage(query);
  return empty(t("There is no such page"), null, h("a.button", { href: link("sessions") }, t("Sessions")));
}

function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function themeButton() {
  const label = () => (theme() === "dark" ? t("Light") : t("Dark"));
  const toggle = () => {
    setTheme(theme() === "dark" ? "light" : "dark");
    applyTheme();
    fill(button, label());
  };
  const button = h("button.quiet", { onclick: toggle }, label());
  return button;
}

function languageButton() {
  const [other, label] = language() === "zh" ? ["en", "English"] : ["zh", "中文"];
  const toggle = () => {
    setLanguage(other);
    redraw();
  };
  return h("button.quiet", { "lang": other, "data-key": "language", "onclick": toggle }, label);
}

function signOut() {
  forgetKey();
  drafts.clear();
  closePlayground();
  redraw();
}

function bar(section) {
  const tab = ([name, label]) => h("a", { "href": link(name), "aria-current": name === section && "page" }, label);
  return h(
    "header.bar",
    h("a.brand", { href: link("sessions") }, h("img", { src: "icon.svg", alt: "" }), "Longtalk"),
    adminKey() && h("nav", Object.entries(sections()).map(tab)),
    h(".row", languageButton(), themeButton(), adminKey() && h("button.quiet", { onclick: signOut }, t("Sign out"))),
  );
}

function draw() {
  const { path, query } = currentRoute();
  rememberAddress();
  const [section = "sessions", id] = path;
  const main = h("main", { tabindex: -1 }, page(section, id, query));
  document.documentElement.lang = locale();
  document.title = [adminKey() && sections()[section], "Longtalk"].filter(Boolean).join(" · ");
  fill(document.getElementById("app"), bar(section), main);
  scrollTo(0, 0);
  if (document.activeElement === document.body)
    (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", applyTheme);
applyTheme();
draw();
