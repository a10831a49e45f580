import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { drafts, withDraft } from "../core/drafts.js";
import { t } from "../core/i18n.js";
import { keepKey } from "../core/preferences.js";
import { redraw } from "../core/router.js";
import { field, form } from "../parts/controls.js";
import { errorNotice } from "../parts/states.js";

export function signInPage() {
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const stay = h("input", { type: "checkbox" });
  const outcome = h(".outcome");

  async function signIn() {
    const key = input.value.trim();
    const wrong = t("That is not this service's admin key.");
    // No key has other characters, and a header cannot carry them.
    if (!/^[ -~]+$/.test(key)) return fill(outcome, errorNotice({ message: wrong }));
    try {
      await get("admin/sessions", { limit: 1 }, { key });
      keepKey(key, { persist: stay.checked });
      drafts.delete("key");
      redraw();
    } catch (error) {
      const reasons = { 401: wrong, 403: t("That is a tenant's key. The console needs the admin key.") };
      fill(outcome, errorNotice(reasons[error.status] ? { message: reasons[error.status] } : error));
    }
  }

  return form(
    ".card.sign-in",
    signIn,
    h("h1", t("Sign in")),
    h("p.muted", t("See what each prompt kept, what it left out, and why.")),
    // Password managers file a secret under a user name.
    h("input", { hidden: true, autocomplete: "username", value: "admin" }),
    field(t("Admin key"), withDraft("key", input)),
    h("label.row", stay, t("Stay signed in on this device")),
    outcome,
    h("button.primary", t("Sign in")),
    h(
      "p.hint",
      t(
        "The key is LONGTALK_ADMIN_KEY. If that is not set, the service showed one at its first start and keeps it in its data folder.",
      ),
    ),
  );
}
