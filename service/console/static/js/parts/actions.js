// Buttons that change something, and the ways in which the console asks first and reports afterwards.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { errorText } from "./errors.js";

export function toast(text, { bad = false } = {}) {
  const element = h(bad ? ".toast.bad" : ".toast", text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), bad ? 9000 : 4000);
}

export const toastError = (error) => toast(errorText(error), { bad: true });

/** A button that ignores further presses while `run` is under way, and reports its failure. */
export function action(label, run, { kind = "", ...attributes } = {}) {
  const button = h(`button${kind}`, { type: "button", ...attributes }, label);
  button.addEventListener("click", async () => {
    if (button.hasAttribute("aria-busy")) return;
    button.setAttribute("aria-busy", "true");
    try {
      await run();
    } catch (error) {
      toastError(error);
    }
    button.removeAttribute("aria-busy");
  });
  return button;
}

/** Resolves, once the dialog closes, to whether its `yes` button was pressed. */
export function dialog(title, content, { yes, wide = false } = {}) {
  const element = h(
    wide ? "dialog.wide" : "dialog",
    { "aria-label": title },
    h("h2", title),
    h(".dialog-body", content),
    h(
      ".row.end",
      h("button", { autofocus: true, onclick: () => element.close() }, yes ? t("Cancel") : t("Close")),
      yes && h("button.danger", { onclick: () => element.close("yes") }, yes),
    ),
  );
  const dismiss = () => element.close();
  addEventListener("hashchange", dismiss);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      removeEventListener("hashchange", dismiss);
      element.remove();
      resolve(element.returnValue === "yes");
    });
  });
}

export function copyButton(label, text) {
  // Browsers offer the clipboard only on HTTPS and localhost.
  const copy = () =>
    navigator.clipboard
      ? navigator.clipboard.writeText(text).then(() => toast(t("Copied")))
      : dialog(label, h("textarea.mono", { "readonly": true, "rows": 12, "aria-label": label }, text), { wide: true });
  return action(label, copy, { kind: ".quiet" });
}
