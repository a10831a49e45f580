// The service's errors, worded by their code in the reader's language and in terms of what is on the screen.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { language } from "../core/preferences.js";

const wordings = () => ({
  context_length_exceeded: t(
    "The system prompt, the pins and the new message do not fit the prompt. Shorten or unpin one, or allow a larger prompt.",
  ),
  pin_too_large: t(
    "This message cannot be pinned: it would leave no room for the next turn. Unpin another, or put its gist in the summary.",
  ),
  summary_too_long: t("This summary is too long for the prompt, and would be cut. Shorten it."),
  summary_changed: t("A newer summary has been written meanwhile."),
  session_changed: t("The session changed meanwhile. Try again."),
  conversation_locked: t("Another turn of this session is under way. Try again when it has ended."),
  session_not_found: t("The session no longer exists."),
  session_paused: t("The session is paused, so the model does not answer."),
  profile_entry_not_found: t("The entry no longer exists."),
  message_not_found: t("The message no longer exists."),
  job_not_found: t("The job has already ended or been started again."),
  model_not_found: t("The provider has no such model. Check its name."),
  model_unavailable: t("The model is not available. Check its name, and that its provider is up."),
  upstream_error: t("The provider failed."),
  upstream_billing: t("The provider's account has no credit left."),
  upstream_account: t("The provider does not allow this account to make the call."),
  upstream_key_refused: t("The provider refused the service's key."),
  upstream_timeout: t("The provider did not answer in time."),
  upstream_rate_limit: t("The provider is limiting requests, or its quota is used up."),
  unusable_reply: t("The model's reply could not be used."),
  rate_limit_exceeded: t("Too many requests. Try again shortly."),
  quota_exceeded: t("The key's daily quota is used up."),
  database_unavailable: t("The database is not available. Try again shortly."),
  service_unavailable: t("The service is busy or unwell. Try again shortly."),
  misconfigured: t("The service's configuration has a fault. The command longtalk doctor names it."),
  request_too_large: t("That is too large."),
  turn_lost: t("The turn was interrupted, and nothing was stored."),
  worker_lost: t("The worker stopped in mid-job."),
  internal_error: t("The service failed. Its log says why."),
});

/** Codes whose own message holds the provider's reason, which the operator needs at once. */
const FROM_PROVIDER = /^(upstream_|unusable_reply|model_)/;

/** One sentence. The console's own errors have no code, and are in the reader's language already. */
export function headline({ code, message }) {
  if (code === undefined) return message;
  return wordings()[code] ?? (language() === "en" ? message : t("The request was refused."));
}

/** The sentence, and the service's own words if they say more. */
export function errorText(error) {
  const [text, hasWording] = [headline(error), error.code in wordings()];
  if (text === error.message) return text;
  const open = !hasWording || FROM_PROVIDER.test(error.code);
  const original = h("span", { lang: "en" }, error.message);
  return [text, h("details.original", { open }, h("summary", t("The service's own words")), original)];
}
